"""Cutting a file's rows into episodes, so that no transition joins two rows that were not neighbours."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from bellflow.errors import UsageError
from bellflow.logs.dataset import Dataset
from bellflow.types import Array

_ROUNDING = 1e-6
"""A next observation may have been stored as float32, and the following row as float64."""


@dataclass
class Rows:
    """A file's columns as they stand, with NaN in the gaps."""

    source: str
    observations: Array
    actions: Array
    rewards: Array | None = None
    next_observations: Array | None = None
    terminated: Array | None = None
    truncated: Array | None = None
    unsafe: Array | None = None
    new_episode: Array | None = None
    """Where the file itself says that one begins."""
    time_jump: Array | None = None
    """Rows that did not come one step after the row before."""
    left_out: Counter[str] = field(default_factory=Counter)


def changes(labels: Array) -> Array:
    """The rows whose label is not that of the row before."""
    return np.append(True, labels[1:] != labels[:-1])[: len(labels)]


def cut_episodes(rows: Rows) -> Dataset:
    count = len(rows.observations)
    if not count:
        raise UsageError(f"{rows.source} has no rows of data.")
    terminated, truncated, unsafe, new_episode, time_jump = (
        np.zeros(count, bool) if flags is None else flags
        for flags in (rows.terminated, rows.truncated, rows.unsafe, rows.new_episode, rows.time_jump)
    )
    seen = _complete(rows.observations)
    usable = seen & _complete(rows.actions)
    if not usable.any():
        raise UsageError(f"No row of {rows.source} has all its state and action values.")

    # A row with an observation and no action is where the row before it led, and its flags are that step's.
    flagged = terminated | truncated | unsafe
    only_state = seen & ~usable & ~new_episode & ~time_jump
    closes = _following(only_state) & (~flagged | (rows.new_episode is not None))
    terminated, truncated = (flags | (closes & _following(flags)) for flags in (terminated, truncated))

    # Each mask marks the rows that do not lead to the one after them.
    endings = {
        "terminated": terminated,
        "truncated": truncated,
        "failed the observation check": unsafe,
        "the data ends": ~_following(np.ones(count, bool)),
        "a new episode is marked": _following(new_episode),
    }
    breaks = {"a jump in time": _following(time_jump), "a gap in a used column": ~_following(usable)}
    if rows.next_observations is not None:
        breaks["the next observation is not the following row's"] = _leads_elsewhere(rows)
    if rows.new_episode is None:  # then nothing says that the same episode goes on
        endings |= {reason: breaks.pop(reason) for reason in list(breaks) if "gap" not in reason}

    ended = np.logical_or.reduce(list(endings.values()))
    last = np.flatnonzero(usable & np.logical_or.reduce([ended, *breaks.values()]))
    lengths = np.diff(last + 1 - np.searchsorted(np.flatnonzero(~usable), last), prepend=0)
    first = last - lengths + 1
    whole_episode = np.searchsorted(np.flatnonzero(ended), first)
    first_steps = first - first[np.searchsorted(whole_episode, whole_episode)]

    after = np.minimum(last + 1, count - 1)
    if rows.next_observations is None:
        finals = np.where(closes[last, None], rows.observations[after], np.nan)
    else:
        finals = rows.next_observations[last]
        finals[~_complete(finals)] = np.nan

    cuts: Counter[str] = Counter()
    unexplained = np.ones(len(last), bool)
    for reason, mask in (endings | breaks).items():
        applies = mask[last] | (closes[last] & mask[after] & (reason in endings))
        cuts[reason] = int((unexplained & applies).sum())
        unexplained &= ~applies

    kept = slice(None) if usable.all() else usable
    rewards = None if rows.rewards is None else rows.rewards[kept]
    if rewards is not None and np.isinf(rewards).any():
        rewards = np.where(np.isinf(rewards), np.nan, rewards)
    unknown_rewards = 0 if rewards is None else int(np.isnan(rewards).sum())
    left_out = {
        "rows with a gap in a used column": int(count - usable.sum() - closes[last].sum()),
        "last rows of episodes, as transitions: their next observation is unknown": int(
            np.isnan(finals[:, 0]).sum()
        ),
        "missing rewards; their rows still teach the dynamics": unknown_rewards,
    }
    return Dataset(
        observations=rows.observations[kept],
        actions=rows.actions[kept],
        rewards=None if unknown_rewards == lengths.sum() else rewards,
        lengths=lengths,
        first_steps=first_steps,
        final_observations=finals,
        terminated=terminated[last],
        truncated=truncated[last],
        unsafe=unsafe[last],
        sources=(rows.source,),
        cuts=+cuts,
        left_out=rows.left_out + Counter(left_out),
    )


def _following(flags: Array) -> Array:
    return np.append(flags[1:], False)


def _complete(table: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.ones(len(table), bool) if np.isfinite(table.sum()) else np.isfinite(table).all(1)


def _leads_elsewhere(rows: Rows) -> Array:
    assert rows.next_observations is not None
    stated, following = rows.next_observations[:-1], rows.observations[1:]
    differs = np.append((stated != following).any(1), False)
    suspects = np.flatnonzero(differs & _following(_complete(rows.observations)))
    differs[:] = False
    differs[suspects] = ~np.isclose(stated[suspects], following[suspects], _ROUNDING, 0).all(1)
    return differs
