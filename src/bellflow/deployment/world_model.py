"""The learned model in the environment's own form and units."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from bellflow.errors import UsageError
from bellflow.io.interface import Interface
from bellflow.learning.model import Predictor
from bellflow.learning.networks import join
from bellflow.learning.state import State
from bellflow.types import Array, Observation

ENSEMBLE = -1
"""In place of a member's index: the mean of them all."""


class Prediction(NamedTuple):
    next_observation: Observation
    reward: Array
    """None if the model learned from a log without rewards."""
    terminated: Array
    """Whether the episode more likely than not ends here, by termination or by the observation check."""
    uncertainty: Array
    """How far the ensemble's members disagree, relative to the damped spread of real one-step outcomes."""


class WorldModel:
    def __init__(self, interface: Interface, state: State) -> None:
        self.interface = interface
        self.predictor: Predictor = jax.device_get(state.predictor)
        self.observation_scale = state.statistics.observation_scale()
        self.outcome_scale = state.statistics.outcome_scale()
        self.spread = state.statistics.observation.scale()
        """Errors are told in these standard deviations. The networks' two scales may be wider."""
        self.has_rewards = state.statistics.has_rewards

    def predict(
        self, observation: Observation, action: Array, past: Sequence[tuple[Observation, Array]] = ()
    ) -> Prediction:
        """The expected step from one observation and action, or from each of a batch.

        A model with a history also takes the `past` observations and actions, oldest first. Before those, the
        system is taken to have stood still.
        """
        observations, actions, history, _ = self.interface
        sensed = [observations.flatten(one) for one in (*(seen for seen, _ in past), observation)]
        flat = history.start(sensed[0], actions.rest)
        for (_, taken), reached in zip(past, sensed[1:], strict=True):
            flat = history.push(flat, actions.flatten(taken), reached)
        action = actions.flatten(action)
        means, _ = self.predictor.outcomes(self.inputs(flat, action))
        next_flat, reward, end_chance = self._apply(flat, action, means.mean(0))
        variances = np.delete(means.var(0), self.outcome_scale.ignored, axis=-1)
        return Prediction(
            next_observation=self.interface.observations.unflatten(next_flat),
            reward=reward if self.has_rewards else None,
            terminated=end_chance > 0.5,
            uncertainty=np.sqrt(variances[..., : None if self.has_rewards else -1].mean(-1)),
        )

    def without_endings(self) -> WorldModel:
        endless = copy.copy(self)
        endless.predictor = self.predictor._replace(endings_seen=np.zeros(2))
        return endless

    def mean_step(self, observation: Array, action: Array) -> tuple[Array, Array, Array]:
        """The ensemble's mean step on flat rows: the next observation, the reward and whether it ends."""
        means, _ = self.predictor.outcomes(self.inputs(observation, action))
        next_flat, reward, end_chance = self._apply(observation, action, means.mean(0))
        return next_flat, reward, end_chance > 0.5

    def sampled_step(
        self, observation: Array, action: Array, members: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """A noisy step of a batch of flat rows, each by the member that `members` gives it, or by `ENSEMBLE`."""
        inputs = self.inputs(observation, action)
        outcome = rng.standard_normal((len(inputs), len(self.outcome_scale.scale.mean)))
        for index in np.unique(members):
            rows = members == index
            if index == ENSEMBLE:
                mean, std = (part.mean(0) for part in self.predictor.outcomes(inputs[rows]))
            else:
                mean, std = self.predictor.outcome(inputs[rows], index)
            outcome[rows] = mean + std * outcome[rows]
        next_flat, reward, end_chance = self._apply(observation, action, outcome)
        return next_flat, reward, rng.random(len(inputs)) < end_chance

    def inputs(self, observation: Array, action: Array) -> Array:
        """What the predictor takes."""
        if observation.shape[:-1] != action.shape[:-1]:
            raise UsageError(
                f"Give one action for each observation: their batch shapes are {action.shape[:-1]} and "
                f"{observation.shape[:-1]}."
            )
        return join(self.observation_scale.state(observation), self.interface.actions.scale.standardise(action))

    def _apply(self, observation: Array, action: Array, standard_outcome: Array) -> tuple[Array, Array, Array]:
        outcome = self.outcome_scale.at(observation).restore(standard_outcome)
        observations, history = self.interface.observations, self.interface.history
        sensed = observations.clip(observation[..., : history.sensed] + outcome[..., :-1])
        next_flat = history.push(observation, action, sensed)
        chances = self.predictor.ending_chances(self.observation_scale.state(next_flat))
        return next_flat, outcome[..., -1][()], 1 - (1 - chances).prod(-1)
