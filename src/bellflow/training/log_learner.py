"""The steps of a round when all the data is a log: fit once and well, then improve with care."""

import numpy as np

from bellflow.deployment.world_model import WorldModel
from bellflow.io.interface import Interface
from bellflow.io.journal import with_next_state
from bellflow.io.metrics import Row
from bellflow.io.run_folder import Run
from bellflow.learning.dynamics import Dynamics, LearnedDynamics
from bellflow.learning.optimiser import trainable
from bellflow.learning.pessimism import Doubting, disagreement
from bellflow.learning.policy import Policy
from bellflow.learning.rollouts import Ball
from bellflow.learning.state import State
from bellflow.training.fitting import clone_until_best
from bellflow.training.holdout import split
from bellflow.training.identification import fit_to_log
from bellflow.training.learner import Learner, require_finite
from bellflow.training.sampling import Window, favouring_good_episodes
from bellflow.types import IMITATION, Array, Phase, Transitions, UserFunctions

_USUAL_DISAGREEMENT_SHARE, _USUAL_MISS_SHARE = 0.9, 0.99
_FIRST_MULTIPLIER = 1.0
"""High, so that the policy stays where it starts until the critics are worth following."""


class LogLearner(Learner):
    """The command `fit` is its first round, with the clone as the policy. Cloning alone leaves out the model."""

    def __init__(self, run: Run, functions: UserFunctions, start: State) -> None:
        super().__init__(run, functions, int(start.rounds))
        self._improves, self._models = run.method == "offline", run.method not in IMITATION
        # An earlier run's policy is the data policy of Algorithm 1. A clone of all that run's past would undo it.
        self._clones, recipe = not start.has_improved, self._recipe
        self._ball_radius = recipe.clone_radius if self._clones else recipe.kl_radius * recipe.kl_growth
        self._actor_rate /= 3  # no new data corrects a hasty step
        self._familiar: tuple[float, Array] | None = None

    def fit(self, state: State, window: Window) -> tuple[State, Row]:
        if not self._is_first(state) or not self._models:
            return state, {}
        model, error = fit_to_log(state, window.rows, self._interface, self.label, self._recipe, self._seed)
        require_finite(state, "model", (error, model.predictor(0)))
        return state._replace(model=model), {"model_error": error}

    def improve(self, state: State, window: Window) -> tuple[State, Row]:
        measurements: Row = {}
        if self._is_first(state) and self._clones:
            state, measurements = self._clone(state, window.rows)
        if not self._improves:
            return state._replace(rounds=state.rounds + 1), measurements
        if self._is_first(state):
            multiplier = trainable(np.log(np.float32(_FIRST_MULTIPLIER)))
            state = state._replace(agent=state.agent._replace(log_temperature=multiplier))
        self._familiar = self._familiar or measure_familiar(state, self._interface, window.rows, self._seed)
        state, gain = super().improve(state, window)
        return state, measurements | gain

    def _amend(self, state: State, window: Window, dynamics: LearnedDynamics) -> Dynamics:
        assert self._familiar is not None
        worst_value = dynamics.ending_values[1]
        return Doubting(dynamics, state.predictor, *self._familiar, worst_value, self._recipe.pessimism)

    def _clone(self, state: State, rows: Transitions) -> tuple[State, Row]:
        scale, rng = state.statistics.observation_scale(), Phase.CLONE.rng(self._seed, int(state.rounds))
        if self._improves:
            rows = favouring_good_episodes(self.label.relabelled(rows), rng)
        actor, loss = clone_until_best(
            state.data_policy.actor, *split(rows), self._actions, scale, self._recipe, rng
        )
        require_finite(state, "clone", (loss, actor))
        clone, agent = Policy(actor, scale), state.agent._replace(actor=trainable(actor))
        state = state._replace(agent=agent, policy=clone, averaged_policy=clone, data_policy=clone)
        return state, {"clone_loss": loss}

    def _ball(self, state: State) -> Ball:
        return Ball(state.data_policy.actor, np.float32(self._ball_radius))

    def _radius(self, state: State) -> float:
        """The actor-critic's multiplier keeps the ball. A line search would pin the policy to its edge."""
        return np.inf if self._recipe.objective == "actor-critic" else self._ball_radius


def measure_familiar(state: State, interface: Interface, rows: Transitions, seed: int) -> tuple[float, Array]:
    """The members' usual disagreement on the log, and the standardised bounds that its own steps keep to.

    The bounds allow for the model's miss. Otherwise every step near a saturated sensor would seem to leave the log.
    """
    stopping, model, rng = with_next_state(split(rows)[1]), WorldModel(interface, state), Phase.FIT.rng(seed)
    observation, action, seen = stopping["observation"], stopping["action"], state.statistics.observation
    means, _ = model.predictor.outcomes(model.inputs(observation, action))
    usual = np.quantile(disagreement(means, np.roll(means, 1, axis=0)), _USUAL_DISAGREEMENT_SHARE)
    reached, *_ = model.sampled_step(observation, action, rng.integers(len(means), size=len(action)), rng)
    miss = np.quantile(np.abs(reached - stopping["next_observation"]), _USUAL_MISS_SHARE, axis=0)
    return float(usual), model.observation_scale.state(np.array([seen.low - miss, seen.high + miss]))
