"""The learned model: an ensemble over state change and reward, and a classifier of endings."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bellflow.config import Recipe
from bellflow.learning.networks import Network, forward, join, new_network, sigmoid, soft_step
from bellflow.learning.optimiser import Trainable, compiled, descend, trainable
from bellflow.learning.scaling import Statistics, Steps
from bellflow.types import Array

_LOG_STD_RANGE = -7.0, 1.0
_ENDING_WIDTH = 64
_ENDING_LEARNING_RATE = 3e-3


class Model(NamedTuple):
    members: Trainable[Network]
    """Every array has a leading axis over the ensemble."""
    ending: Trainable[Network]


class Batches(NamedTuple):
    """Standardised training data, [update, row, column]."""

    inputs: Array
    outcome: Array
    next_state: Array
    endings: Array


def new_model(rng: np.random.Generator, observation_size: int, action_size: int, recipe: Recipe) -> Model:
    sizes = [observation_size + action_size] + [recipe.model_width] * recipe.model_depth
    heads = [observation_size + 1] * (2 if recipe.model == "stochastic" else 1)
    members = [trainable(new_network(rng, sizes, heads)) for _ in range(recipe.model_members)]
    ending = new_network(rng, [observation_size, _ENDING_WIDTH], [2])
    return Model(jax.tree.map(lambda *arrays: np.stack(arrays), *members), trainable(ending))


def member(members: Network, index: Array) -> Network:
    return jax.tree.map(lambda stacked: stacked[index], members)


def predict_outcome(network: Network, inputs: Array) -> tuple[Array, Array]:
    """One member's mean and deviation of the standardised outcome. A deterministic one's deviation is 0."""
    xp = inputs.__array_namespace__()
    mean, *spread = forward(network, inputs, residual=True)
    if not spread:
        return mean, xp.zeros_like(mean)
    low, high = _LOG_STD_RANGE
    return mean, xp.exp(low + (high - low) * soft_step(spread[0] + 2))


def ensemble_means(members: Network, inputs: Array) -> Array:
    """Every member's mean outcome, [member, ..., column]."""
    count = len(members.heads[0].bias)
    return np.stack([predict_outcome(member(members, index), inputs)[0] for index in range(count)])


def ending_chances(ending: Network, next_state: Array, seen: Array) -> Array:
    """The chance of each kind of ending on reaching `next_state`; exactly 0 for a kind never `seen`."""
    return sigmoid(_ending_logits(ending, next_state)) * (seen > 0)


def _ending_logits(ending: Network, next_state: Array) -> Array:
    # Endings are rare and sharp: start low, and let small weights make a steep edge.
    return 4 * forward(ending, next_state)[0] - 3


def to_batches(steps: Steps, statistics: Statistics, batch_size: int) -> Batches:
    scale = statistics.observation.scale()
    columns = (
        join(scale.state(steps.observation), steps.action.astype(np.float32)),
        statistics.outcome.scale().standardise(steps.outcome),
        scale.state(steps.next_observation),
        steps.endings.astype(np.float32),
    )
    return Batches(*(column.reshape(-1, batch_size, column.shape[-1]) for column in columns))


def _outcome_loss(network: Network, inputs: Array, outcome: Array, recipe: Recipe) -> Array:
    mean, std = predict_outcome(network, inputs)
    squared_error = (mean - outcome) ** 2
    if recipe.model == "deterministic":
        return jnp.sqrt(squared_error.mean(-1) + 1e-8).mean()
    # The gradient is that of the Gaussian log-likelihood with each term weighted by its deviation
    # (beta-NLL at 1/2), which stops the model from giving up on hard columns. It needs no logarithm.
    fixed_std = jax.lax.stop_gradient(std)
    return (squared_error / (2 * fixed_std) + jax.lax.stop_gradient(squared_error) / std + std).mean()


@compiled
def fit_model(model: Model, batches: Batches, recipe: Recipe) -> tuple[Model, Array]:
    """One pass over `batches` by every member and by the classifier. Returns the model and its mean loss."""
    updates = len(batches.inputs)

    def fit_member(start: tuple[Trainable[Network], Array]) -> tuple[Trainable[Network], Array]:
        network, first_batch = start

        def update(network: Trainable[Network], step: Array) -> tuple[Trainable[Network], Array]:
            batch = (first_batch + step) % updates
            loss, gradient = jax.value_and_grad(_outcome_loss)(
                network.weights, batches.inputs[batch], batches.outcome[batch], recipe
            )
            rate = recipe.model_learning_rate * (1 - step / updates)  # a quiet finish averages out batch noise
            return descend(network, gradient, rate, recipe.model_weight_decay), loss

        return jax.lax.scan(update, network, jnp.arange(updates))

    def update_ending(ending: Trainable[Network], batch: Batches) -> tuple[Trainable[Network], None]:
        def loss(weights: Network) -> Array:
            logits = _ending_logits(weights, batch.next_state)
            return (jax.nn.softplus(logits) - batch.endings * logits).mean()  # cross-entropy

        return descend(ending, jax.grad(loss)(ending.weights), _ENDING_LEARNING_RATE), None

    # One member at a time keeps its weights and optimiser state in the processor's cache.
    first_batches = jnp.arange(recipe.model_members) * updates // recipe.model_members
    members, losses = jax.lax.map(fit_member, (model.members, first_batches))
    ending, _ = jax.lax.scan(update_ending, model.ending, batches)
    return Model(members, ending), losses.mean()
