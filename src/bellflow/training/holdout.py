"""Setting rows of a log aside, spread evenly through it, to stop fitting by and to test on."""

import numpy as np

from bellflow.io.journal import episode_indices, knows_next_state
from bellflow.logs.stored import fingerprints, share_in
from bellflow.types import Actor, Array, Transitions, Use

_TESTING_SHARE, _STOPPING_SHARE = 0.2, 0.125
_MOST_TESTING_ROWS, _MOST_STOPPING_ROWS = 3_000, 2_000
_FEWEST_PIECES = 5
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_BLOCK_ROWS = 40, 200
"""Long enough for a test of many steps, and short enough that many fit."""


def hold_out(rows: Transitions, *, testing: bool) -> Array:
    """Each row's `Use`. Tests get whole episodes where there are enough, and otherwise blocks."""
    uses, count = np.full(len(rows), Use.TRAINING, np.uint8), len(rows)
    block_rows = min(int(np.clip(count // 50, *_BLOCK_ROWS)), max(count // _FEWEST_PIECES, 1))
    blocks = np.arange(count) // block_rows
    if testing:
        episodes = episode_indices(rows)
        lengths = np.bincount(episodes)
        are_enough = len(lengths) >= _FEWEST_PIECES and lengths.max() <= min(count / 3, _MOST_TESTING_ROWS)
        wanted = min(_TESTING_SHARE * count, _MOST_TESTING_ROWS)
        uses[_spread(episodes if are_enough else blocks, wanted, rows["step"])] = Use.TESTING
    rest = np.flatnonzero(uses == Use.TRAINING)
    wanted = min(_STOPPING_SHARE * count, _MOST_STOPPING_ROWS)
    stopping = _spread(np.arange(len(rest)) // max(block_rows // 2, 1), wanted, rows["step"][rest])
    uses[rest[stopping]] = Use.STOPPING
    return uses


def split(rows: Transitions) -> tuple[Transitions, Transitions]:
    """The rows to learn from and to stop by. If an earlier run has learned them all, some must serve as both."""
    training, stopping = (rows[rows["use"] == use] for use in (Use.TRAINING, Use.STOPPING))
    return training, stopping if knows_next_state(stopping).any() else training[-_MOST_STOPPING_ROWS:]


def merge(earlier: Transitions, new: Transitions, sensed: int) -> Transitions:
    """An earlier run's rows, then a log's. Rows in both stand once, and are never tests if they were learned."""
    old_marks, new_marks = fingerprints(earlier, sensed), fingerprints(new, sensed)
    is_known = np.isin(new_marks, old_marks)
    order = old_marks.argsort()
    new["use"][is_known] = earlier["use"][order[np.searchsorted(old_marks[order], new_marks[is_known])]]
    if (~is_known).sum() >= _FEWEST_PIECES * _BLOCK_ROWS[0] or not len(earlier):
        new["use"][~is_known] = hold_out(new[~is_known], testing=True)
    if not len(earlier):
        return new
    new["episode"] += earlier["episode"][-1] + 1
    merged = np.concatenate([earlier[share_in(earlier, new, sensed) < 1], new])
    merged["actor"] = Actor.LOG
    return merged


def _spread(pieces: Array, rows: float, steps: Array) -> Array:
    """A mask of evenly spaced pieces that hold about `rows` rows. Nothing, if that would be all of them.

    Even spacing can keep time with episodes of one length, and so miss whole stages of them. Then it is staggered.
    """
    total = int(pieces[-1]) + 1
    count = min(max(round(total * rows / len(pieces)), 1), total - 1)
    places, stages = np.arange(count), np.digitize(steps, np.quantile(steps, [0.25, 0.5, 0.75]))
    masks = (
        np.isin(pieces, ((places + within) * total / max(count, 1)).astype(int))
        for within in (0.5, places * _GOLDEN_RATIO % 1)
    )
    return max(masks, key=lambda mask: len(np.unique(stages[mask])))
