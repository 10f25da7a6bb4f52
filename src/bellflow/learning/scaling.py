"""Statistics of the real data, which take the task's units out of everything that is learned."""

from typing import NamedTuple, Self

import numpy as np

from bellflow.learning.redundancy import redundant_columns
from bellflow.types import Array, Sizes

STATE_LIMIT = 20.0
"""Standardised states are held within this many standard deviations."""

_ROUNDING = 1e-13
_IMPULSE_REST = 0.1, 0.3
_IMPULSE_CHANGE = 0.5, 1.0
"""A column starts to count as an impulse at the first of each pair, and counts fully from the second: the share of
steps that leave it exactly as it was, and the variance of its change over its own."""
_CROWDED_DAMPING = 3
"""Only an impulse among ten or more is damped by this much."""
_QUARTILE_ROWS = 1_000
_QUARTILE_SPAN = 1.1
"""Quartiles fewer deviations apart than this show long tails. A normal law's are 1.35 apart."""
_MOST_MAGNIFICATION = 5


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

    def damped(self, factors: Array) -> Scale:
        """The scale in which the leading columns are smaller by `factors`."""
        factors = np.append(factors, np.ones(len(self.mean) - len(factors)))
        return Scale(self.mean, self.std * factors, self.gain / factors)


class OutcomeScale(NamedTuple):
    """Of what the model predicts. It cannot know the change of a column that it ignores, so it gives the value."""

    scale: Scale
    ignored: Array
    """Indices of columns."""

    def at(self, observation: Array) -> Scale:
        """The scale of the change from `observation`, and then of the reward."""
        if not len(self.ignored):
            return self.scale
        mean = np.tile(self.scale.mean, (*observation.shape[:-1], 1))
        mean[..., self.ignored] -= observation[..., self.ignored]
        return self.scale._replace(mean=mean)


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

    def including(self, new: Array) -> Moments:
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
    unchanged: Array | None
    """How many steps left each sensed column exactly as it was. Kept only if impulses are damped."""
    quartiles: Array | None
    """[2, observation]: the lower and the upper. Kept only if the scale is robust."""
    is_ignored: Array | None
    """For each observation, whether the networks do without it. Kept only if derived ones may be ignored."""

    @classmethod
    def empty(cls, sizes: Sizes, damps_impulses: bool, is_robust: bool = False, may_ignore: bool = False) -> Self:
        observation, outcome = Moments.empty(sizes.observation), Moments.empty(sizes.sensed + 1)
        unchanged = np.zeros(sizes.sensed) if damps_impulses else None
        quartiles = np.zeros((2, sizes.observation)) if is_robust else None
        is_ignored = np.zeros(sizes.observation, bool) if may_ignore else None
        return cls(np.int64(0), observation, outcome, observation, np.zeros(2), unchanged, quartiles, is_ignored)

    @property
    def ignored(self) -> Array:
        return np.flatnonzero([] if self.is_ignored is None else self.is_ignored)

    @property
    def transitions(self) -> int:
        return int(self.rows)

    @property
    def has_rewards(self) -> bool:
        return bool(self.outcome.rows[-1])

    @property
    def reward_range(self) -> tuple[float, float]:
        return (float(self.outcome.low[-1]), float(self.outcome.high[-1])) if self.has_rewards else (0.0, 0.0)

    def including(self, steps: Steps, all_observations: Array) -> Statistics:
        """`all_observations` are those of the earlier steps, and then of these."""
        # A stride that doubles keeps the sample small, and nearly the same from round to round.
        sample = all_observations[:: 2 ** (len(all_observations) // (2 * _QUARTILE_ROWS)).bit_length()]
        return Statistics(
            self.rows + len(steps.action),
            self.observation.including(steps.observation).including(steps.next_observation),
            self.outcome.including(steps.outcome),
            self.start.including(steps.observation[steps.is_first]),
            self.endings + steps.endings.sum(0),
            None if self.unchanged is None else self.unchanged + (steps.outcome[:, :-1] == 0).sum(0),
            None if self.quartiles is None else np.quantile(sample.astype(float), [0.25, 0.75], axis=0),
            self.is_ignored,
        )

    def ignoring_derived(self, observations: Array) -> Statistics:
        is_impulse = np.resize(self._damping() > _CROWDED_DAMPING, observations.shape[1])
        states = self.observation.scale().standardise(observations)
        return self._replace(is_ignored=redundant_columns(states, is_impulse))

    def observation_scale(self) -> Scale:
        """That in which the networks read observations."""
        scale = self._bulk_scale().damped(self._damping())
        scale.gain[self.ignored] = 0
        return scale

    def outcome_scale(self) -> OutcomeScale:
        scale, ignored = self.outcome.scale().damped(self._damping()), self.ignored
        parts = np.array(scale)
        parts[:, ignored] = np.array(self.observation.scale())[:, ignored]
        return OutcomeScale(Scale(*parts), ignored)

    def _bulk_scale(self) -> Scale:
        """A few overturns can stretch an angle's deviation until the upright states all look alike.

        So a column with long tails is magnified about its bulk, though never until a real value would be clipped.
        """
        plain, seen = self.observation.scale(), self.observation
        if self.quartiles is None or not self.rows:
            return plain
        lower, upper = self.quartiles
        middle = (lower + upper) / 2
        reach = np.maximum(seen.high - np.minimum(middle, plain.mean), np.maximum(middle, plain.mean) - seen.low)
        width = np.maximum((upper - lower) / _QUARTILE_SPAN, 1.25 * reach / STATE_LIMIT) * plain.gain
        share = width.clip(1 / _MOST_MAGNIFICATION, 1)
        # Where one value is a quartile and an extreme, as an impulse's rest is, the bulk has no width to go by.
        share[(lower == upper) | (lower == seen.low) | (upper == seen.high)] = 1
        centre = plain.mean + (2 - 2 * share).clip(max=1) * (middle - plain.mean)
        return Scale(centre, plain.std * share, plain.gain / share)

    def _damping(self) -> Array:
        """An impulse, such as a contact force, rests at one value and leaves it only for a step or two.

        Gaussian noise is a poor stand-in for it, and many would drown the state. So together they get the variance
        of one column: a lone one, which may be a cue, stays as it is.
        """
        if self.unchanged is None:
            return np.ones(0)
        rest = self.unchanged / np.maximum(self.outcome.rows[:-1], 1)
        change = (self.outcome.scale().std[:-1] * self.observation.scale().gain[: len(rest)]) ** 2
        is_impulse = np.interp(rest, _IMPULSE_REST, (0, 1)) * np.interp(change, _IMPULSE_CHANGE, (0, 1))
        return max(is_impulse.sum(), 1) ** (is_impulse / 2)

    def reward_units(self, may_terminate: bool) -> tuple[float, float]:
        """The centre and unit in which the agent sees rewards.

        A shift leaves the best policy alone only if the task never terminates, so only then is one made.
        """
        mean, std, _ = (float(column[-1]) for column in self.outcome.scale())
        centre = 0.0 if may_terminate else mean
        return centre, float(np.hypot(mean - centre, std)) or abs(mean) or 1.0
