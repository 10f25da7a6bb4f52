"""The learned model in the environment's own form and units."""

from typing import NamedTuple

import jax
import numpy as np

from bellflow.errors import UsageError
from bellflow.io.interface import Interface
from bellflow.learning.model import ending_chances, ensemble_means, member, predict_outcome
from bellflow.learning.networks import join
from bellflow.learning.state import State
from bellflow.types import Array, Observation


class Prediction(NamedTuple):
    next_observation: Observation
    reward: Array
    terminated: Array
    """Whether the episode more likely than not ends here, by termination or by the observation check."""
    uncertainty: Array
    """How far the ensemble's members disagree, relative to the spread of real one-step outcomes."""


class WorldModel:
    def __init__(self, interface: Interface, state: State) -> None:
        self.interface = interface
        self._members, self._ending = jax.device_get((state.model.members.weights, state.model.ending.weights))
        self._observation_scale = state.statistics.observation.scale()
        self._outcome_scale = state.statistics.outcome.scale()
        self._endings_seen = state.statistics.endings

    def predict(self, observation: Observation, action: Array) -> Prediction:
        """The expected step from one observation and action, or from each of a batch."""
        flat = self.interface.observations.flatten(observation)
        means = ensemble_means(self._members, self._inputs(flat, self.interface.actions.flatten(action)))
        next_flat, reward, end_chance = self._apply(flat, means.mean(0))
        return Prediction(
            next_observation=self.interface.observations.unflatten(next_flat),
            reward=reward,
            terminated=end_chance > 0.5,
            uncertainty=np.sqrt(means.var(0).mean(-1)),
        )

    def sample(self, observation: Array, action: Array, rng: np.random.Generator) -> tuple[Array, float, bool]:
        """A random member's random step on flat rows: the next observation, the reward and the ending."""
        network = member(self._members, rng.integers(len(self._members.heads[0].bias)))
        mean, std = predict_outcome(network, self._inputs(observation, action))
        next_flat, reward, end_chance = self._apply(observation, rng.normal(mean, std))
        return next_flat, float(reward), bool(rng.random() < end_chance)

    def _inputs(self, observation: Array, action: Array) -> Array:
        if observation.shape[:-1] != action.shape[:-1]:
            raise UsageError(
                f"Give one action for each observation: their batch shapes are {action.shape[:-1]} and "
                f"{observation.shape[:-1]}."
            )
        return join(self._observation_scale.state(observation), self.interface.actions.scale.standardise(action))

    def _apply(self, observation: Array, standard_outcome: Array) -> tuple[Array, Array, Array]:
        outcome = self._outcome_scale.restore(standard_outcome)
        next_flat = self.interface.observations.clip(observation + outcome[..., :-1])
        chances = ending_chances(self._ending, self._observation_scale.state(next_flat), self._endings_seen)
        return next_flat, outcome[..., -1][()], 1 - (1 - chances).prod(-1)
