"""Statistics of the real data, which take the task's units out of everything that is learned."""

from typing import NamedTuple, Self

import numpy as np

from bellflow.types import Array, Sizes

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
    """Running statistics of columns, so that a round's cost does not grow with the data. NaN is passed over."""

    rows: Array
    mean: Array
    squared_deviations: Array
    low: Array
    high: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(np.zeros(size), np.zeros(size), np.zeros(size), np.full(size, np.inf), np.full(size, -np.inf))

    def including(self, new: Array) -> "Moments":
        known = ~np.isnan(new)
        count = known.sum(0)
        rows = self.rows + count
        new_mean = new.sum(0, where=known) / np.maximum(count, 1)
        shift, share = new_mean - self.mean, count / np.maximum(rows, 1)
        within, between = ((new - new_mean) ** 2).sum(0, where=known), shift**2 * self.rows * share
        return Moments(
            rows=rows,
            mean=self.mean + shift * share,
            squared_deviations=self.squared_deviations + within + between,
            low=np.minimum(self.low, new.min(0, where=known, initial=np.inf)),
            high=np.maximum(self.high, new.max(0, where=known, initial=-np.inf)),
        )

    def scale(self) -> Scale:
        varies = self.high - self.low > _ROUNDING * np.abs(self.mean)
        std = np.where(varies, np.sqrt(self.squared_deviations / np.maximum(self.rows, 1)), 0.0)
        return Scale(self.mean, std, np.divide(1, std, out=np.zeros_like(std), where=std > 0))


class Steps(NamedTuple):
    """Real transitions as learning sees them: raw observations and rewards, actions in [-1, 1], NaN if unknown."""

    observation: Array
    action: Array
    next_observation: Array
    outcome: Array
    """What the model predicts: the change of what is sensed, then the reward."""
    endings: Array
    """[..., 2]: the task terminated; the observation check failed."""
    is_first: Array


class Statistics(NamedTuple):
    rows: Array
    observation: Moments
    outcome: Moments
    start: Moments
    """Of the episodes' first observations."""
    endings: Array
    """How often each kind of ending has been seen."""

    @classmethod
    def empty(cls, sizes: Sizes) -> Self:
        observation = Moments.empty(sizes.observation)
        return cls(np.int64(0), observation, Moments.empty(sizes.sensed + 1), observation, np.zeros(2))

    @property
    def transitions(self) -> int:
        return int(self.rows)

    @property
    def has_rewards(self) -> bool:
        return bool(self.outcome.rows[-1])

    @property
    def reward_range(self) -> tuple[float, float]:
        return (float(self.outcome.low[-1]), float(self.outcome.high[-1])) if self.has_rewards else (0.0, 0.0)

    def including(self, steps: Steps) -> "Statistics":
        return Statistics(
            self.rows + len(steps.action),
            self.observation.including(steps.observation).including(steps.next_observation),
            self.outcome.including(steps.outcome),
            self.start.including(steps.observation[steps.is_first]),
            self.endings + steps.endings.sum(0),
        )

    def reward_units(self, may_terminate: bool) -> tuple[float, float]:
        """The centre and unit in which the agent sees rewards.

        A shift leaves the best policy alone only if the task never terminates, so only then is one made.
        """
        mean, std, _ = (float(column[-1]) for column in self.outcome.scale())
        centre = 0.0 if may_terminate else mean
        return centre, float(np.hypot(mean - centre, std)) or abs(mean) or 1.0
