"""Statistics of the real data, which take the task's units out of everything that is learned."""

from typing import NamedTuple, Self

import numpy as np

from bellflow.types import Array

STATE_LIMIT = 20.0
"""Standardised states are held within this many standard deviations."""

_ROUNDING = 1e-13


class Scale(NamedTuple):
    """Maps each column to mean 0 and deviation 1. A column that never changed has gain 0."""

    mean: Array
    std: Array
    gain: Array

    def standardise(self, raw: Array) -> Array:
        """Subtracts in the precision of `raw`, so that a large offset costs no accuracy."""
        return ((raw - self.mean) * self.gain).astype(np.float32)

    def restore(self, standard: Array) -> Array:
        return standard * self.std + self.mean

    def state(self, raw: Array) -> Array:
        return ((raw - self.mean) * self.gain).clip(-STATE_LIMIT, STATE_LIMIT).astype(np.float32)


class Moments(NamedTuple):
    """Running statistics of columns, so that a round's cost does not grow with the data."""

    rows: Array
    mean: Array
    squared_deviations: Array
    low: Array
    high: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(np.zeros(()), np.zeros(size), np.zeros(size), np.full(size, np.inf), np.full(size, -np.inf))

    def including(self, new: Array) -> "Moments":
        if not len(new):
            return self
        rows = self.rows + len(new)
        new_mean = new.mean(0)
        shift = new_mean - self.mean
        between_groups = shift**2 * (self.rows * len(new) / rows)
        return Moments(
            rows=rows,
            mean=self.mean + shift * (len(new) / rows),
            squared_deviations=self.squared_deviations + ((new - new_mean) ** 2).sum(0) + between_groups,
            low=np.minimum(self.low, new.min(0)),
            high=np.maximum(self.high, new.max(0)),
        )

    def scale(self) -> Scale:
        varies = self.high - self.low > _ROUNDING * np.abs(self.mean)
        std = np.where(varies, np.sqrt(self.squared_deviations / np.maximum(self.rows, 1)), 0.0)
        return Scale(self.mean, std, np.divide(1, std, out=np.zeros_like(std), where=std > 0))


class Steps(NamedTuple):
    """Real transitions as learning sees them: raw observations and rewards, actions in [-1, 1]."""

    observation: Array
    action: Array
    next_observation: Array
    reward: Array
    endings: Array
    """[..., 2]: the task terminated; the observation check failed."""

    @property
    def outcome(self) -> Array:
        """What the model predicts: the change of the observation, then the reward."""
        return np.column_stack([self.next_observation - self.observation, self.reward])


class Statistics(NamedTuple):
    observation: Moments
    outcome: Moments
    endings: Array
    """How often each kind of ending has been seen."""

    @classmethod
    def empty(cls, observation_size: int) -> Self:
        return cls(Moments.empty(observation_size), Moments.empty(observation_size + 1), np.zeros(2))

    @property
    def transitions(self) -> int:
        return int(self.outcome.rows)

    @property
    def reward_range(self) -> tuple[float, float]:
        return float(self.outcome.low[-1]), float(self.outcome.high[-1])

    def including(self, steps: Steps) -> "Statistics":
        return Statistics(
            self.observation.including(steps.observation).including(steps.next_observation),
            self.outcome.including(steps.outcome),
            self.endings + steps.endings.sum(0),
        )

    def reward_units(self, may_terminate: bool) -> tuple[float, float]:
        """The centre and unit in which the agent sees rewards.

        A shift leaves the best policy alone only if the task never terminates, so only then is one made.
        """
        mean, std, _ = (float(column[-1]) for column in self.outcome.scale())
        centre = 0.0 if may_terminate else mean
        return centre, float(np.hypot(mean - centre, std)) or abs(mean) or 1.0
