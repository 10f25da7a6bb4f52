"""Fitting a model or a clone to fixed data, for as long as held-out rows show a gain."""

from collections.abc import Callable

import jax
import numpy as np

from bellflow.config import Recipe
from bellflow.io.actions import ActionCodec
from bellflow.io.labelling import Labeller
from bellflow.learning.cloning import CLONING_RATE, clone, cloning_loss
from bellflow.learning.model import Batches, Model, fit_model, to_batches
from bellflow.learning.networks import Network
from bellflow.learning.optimiser import trainable
from bellflow.learning.policy import agent_state, distribution
from bellflow.learning.scaling import Scale, Statistics
from bellflow.learning.trend import MOST_ANGLES, fit_trend
from bellflow.types import Array, Transitions

_MODEL_EPOCHS, _MODEL_UPDATES = 40, (1_500, 30_000)
_CLONE_EPOCHS, _CLONE_UPDATES = 30, (2_000, 12_000)
_CHECKS, _PATIENCE = 30, 12
_LEAST_CLONE_STD = 0.05
"""Before squashing. It gives the ball round a deterministic logging policy some room."""
_MOST_TREND_ROWS = 100_000


def batches_of(rows: Transitions, label: Labeller, statistics: Statistics, model: Model, size: int) -> Batches:
    """Where a row's next state is unknown, the model's guess stands in, so that the row still teaches endings."""
    steps = label(rows)
    if (unknown := np.isnan(steps.outcome[:, 0])).any():
        guessed = to_batches(label(rows[unknown]), statistics, 1).inputs[:, 0]
        observation, filled = steps.observation[unknown], steps.next_observation.copy()
        scale = statistics.outcome_scale().at(observation)
        outcome = scale.restore(model.predictor(0).outcomes(guessed)[0].mean(0))
        sensed = observation[:, : label.history.sensed] + outcome[:, :-1]
        filled[unknown] = label.history.push(observation, rows["action"][unknown], sensed)
        steps = steps._replace(next_observation=filled)
    return to_batches(steps, statistics, size)


def with_trend(
    model: Model, rows: Transitions, label: Labeller, statistics: Statistics, angles: Array = None
) -> Model:
    """By default, no input is an angle."""
    data = to_batches(label(rows[:: 1 + len(rows) // _MOST_TREND_ROWS]), statistics, 1)
    angles = np.zeros((data.inputs.shape[-1], MOST_ANGLES), np.float32) if angles is None else angles
    return model._replace(trend=fit_trend(data.inputs[:, 0], data.outcome[:, 0], angles))


def fit_until_best(
    model: Model,
    training: Transitions,
    stopping: Transitions,
    label: Labeller,
    statistics: Statistics,
    recipe: Recipe,
    rng: np.random.Generator,
    effort: float = 1.0,
) -> tuple[Model, float]:
    """The model, and its mean absolute error on `stopping`, in standard deviations of the outcome."""
    tests = to_batches(label(stopping), statistics, len(stopping))

    def one_pass(model: Model, rate: float) -> Model:
        rows = training.take(rng.integers(len(training), size=recipe.model_updates * recipe.batch_size))
        batches = batches_of(rows, label, statistics, model, recipe.batch_size)
        return jax.device_get(fit_model(model, batches, np.float32(rate * recipe.model_learning_rate), recipe))[0]

    def error(model: Model) -> float:
        misses = np.abs(model.predictor(0).outcomes(tests.inputs)[0].mean(0) - tests.outcome)
        return float(misses[~np.isnan(tests.outcome)].mean())

    updates = effort * np.clip(_MODEL_EPOCHS * len(training) / recipe.batch_size, *_MODEL_UPDATES)
    return _best_of_passes(model, one_pass, error, updates / recipe.model_updates)


def clone_until_best(
    actor: Network,
    training: Transitions,
    stopping: Transitions,
    actions: ActionCodec,
    scale: Scale,
    recipe: Recipe,
    rng: np.random.Generator,
) -> tuple[Network, float]:
    """The clone, and its negative log-likelihood on `stopping`."""
    states, commands = cloning_data(training, actions, scale)
    test_states, test_commands = cloning_data(stopping, actions, scale)

    def one_pass(actor: Array, rate: float) -> Array:
        rows = rng.integers(len(training), size=recipe.agent_updates * recipe.batch_size)
        settings = np.float32(rate * CLONING_RATE), np.float32(_LEAST_CLONE_STD)
        return jax.device_get(clone(actor, states[rows], commands[rows], *settings, recipe))

    def loss(actor: Array) -> float:
        return float(cloning_loss(distribution(actor.weights, test_states), test_commands, _LEAST_CLONE_STD))

    updates = np.clip(_CLONE_EPOCHS * len(training) / recipe.batch_size, *_CLONE_UPDATES)
    best, least = _best_of_passes(trainable(actor), one_pass, loss, updates / recipe.agent_updates)
    return best.weights, least


def cloning_data(rows: Transitions, actions: ActionCodec, scale: Scale) -> tuple[Array, Array]:
    states = agent_state(scale, rows["observation"], actions.memory(rows["previous_action"]))
    return states, actions.to_command(rows["action"], rows["previous_action"])


def _best_of_passes[Fitted](
    start: Fitted, one_pass: Callable[[Fitted, float], Fitted], loss: Callable[[Fitted], float], passes: float
) -> tuple[Fitted, float]:
    """The step size falls linearly to 0 over the passes."""
    each = max(round(passes / _CHECKS), 1)
    total = each * max(round(passes / each), 1)
    current, best, least, stale = start, start, np.inf, 0
    for index in range(total):
        current = one_pass(current, 1 - index / total)
        if (index + 1) % each == 0:
            if not (found := loss(current)) >= least:  # NaN wins, so that the caller sees it
                best, least, stale = current, found, 0
            elif (stale := stale + 1) == _PATIENCE:
                break
    return best, least
