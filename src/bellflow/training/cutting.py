"""When an episode is no longer worth its real steps, and where such episodes were stuck."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bellflow.config import Config
from bellflow.types import Actor, Array, Transitions

Cut = Callable[[Transitions], bool]
"""Whether to cut the open episode, given the run's own steps, which end with that episode's."""

_STRAY_STEPS, _STUCK_STEPS = 30, 50
_STRAY_MARGIN = 0.5
"""On each side of the demonstrations' range, as a share of it."""
_RECENT_ROWS, _CHECK_EVERY = 5_000, 10
_CLEAR_SHORTFALL = 0.5
"""In standard deviations of the recent rewards."""


def cut_for(config: Config, demonstrated: Array | None) -> Cut | None:
    """`demonstrated` is what was sensed in GAIL's demonstrations. Hardware is never reset unasked."""
    if demonstrated is not None:
        steps = _STRAY_STEPS * bool(config.simulator) if config.stray_steps is None else config.stray_steps
        margin = _STRAY_MARGIN * np.ptp(demonstrated, axis=0)
        low, high = demonstrated.min(0) - margin, demonstrated.max(0) + margin
        return partial(has_strayed, steps=steps, low=low, high=high) if steps else None
    steps = stuck_steps(config)
    return partial(is_stuck, steps=steps) if steps else None


def stuck_steps(config: Config) -> int:
    by_default = _STUCK_STEPS * bool(config.simulator and not config.reward_fn)
    return by_default if config.stuck_steps is None else config.stuck_steps


def has_strayed(rows: Transitions, steps: int, low: Array, high: Array) -> bool:
    """Whether the episode left the range `steps` ago, and has stayed out since."""
    if rows["step"][-1] < steps:
        return False
    latest = rows["observation"][-steps - 1 :, : len(low)]
    is_out = ((latest < low) | (latest > high)).any(1)
    return bool(is_out[1:].all() and not is_out[0])


def is_stuck(rows: Transitions, steps: int) -> bool:
    """Whether the last `steps` earned less than episodes do at their start, and needlessly so.

    That is, a recent episode earned clearly more over the same steps. Where rewards always fall, none has.
    """
    taken = rows["step"][-1] + 1
    if taken < steps or taken % _CHECK_EVERY or rows["actor"][-1] != Actor.POLICY:
        return False
    recent = rows[-max(_RECENT_ROWS, 2 * steps) :]
    rewards, step = recent["reward"], recent["step"]
    ends = steps + 1 + np.flatnonzero(step[steps:-1] == taken - 1)
    if not len(ends):
        return False
    best, now = max(rewards[end - steps : end].mean() for end in ends), rewards[-steps:].mean()
    return bool(now < best - _CLEAR_SHORTFALL * rewards.std() and now < rewards[step < steps].mean())


class Traps:
    """Finds the stuck rows of each episode that was cut after it had gone well, in data that only grows."""

    def __init__(self, steps: int) -> None:
        self._steps, self._judged = steps, 0
        self._rows: list[int] = []

    def rows_of(self, data: Transitions) -> Array:
        for last in self._judged + np.flatnonzero(data["truncated"][self._judged :]):
            # One that was poor from its first step may only have had a hard start.
            if data["step"][last] >= 2 * self._steps and is_stuck(data[:last], self._steps):
                self._rows += range(last + 1 - self._steps, last + 1)
        self._judged = len(data)
        return np.array(self._rows, np.intp)
