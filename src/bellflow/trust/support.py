"""Whether a log has seen anything like a state and an action."""

import numpy as np

from bellflow.learning.networks import join
from bellflow.learning.scaling import Moments
from bellflow.types import Array, Transitions

_MOST_ROWS = 30_000
_PROBES = 1_000
_TIME_APART = 25
"""A logged row's neighbours in time say nothing about how near a new episode would come."""
_USUAL_SHARE = 0.99
_MARGIN = 1.25
_LEAST_REACH = 0.1
"""In standard deviations. A log that repeats itself exactly still speaks for what is this near."""


class Support:
    """A point is outside if it is farther from every row than the log's rows come from each other."""

    def __init__(self, rows: Transitions) -> None:
        kept = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_ROWS)).astype(np.int32)
        points = join(rows["observation"][kept], rows["action"][kept])
        scale = Moments.empty(points.shape[1]).including(points).scale()
        # Any change in a column that never changed is far outside.
        self._scale = scale._replace(gain=np.where(scale.std > 0, scale.gain, 1e3 / np.maximum(abs(scale.mean), 1)))
        self._points = self._scale.standardise(points)
        probes = np.arange(0, len(kept), 1 + len(kept) // _PROBES)
        apart = np.abs(kept[probes, None] - kept) > min(_TIME_APART, len(rows) // 4)
        usual = np.quantile(self._distances(self._points[probes], apart), _USUAL_SHARE)
        self._reach = max(_MARGIN * usual, _LEAST_REACH)

    def share_outside(self, observations: Array, actions: Array) -> float:
        points = self._scale.standardise(join(observations, actions))[:: 1 + len(actions) // _PROBES]
        return float((self._distances(points, True) > self._reach).mean())

    def _distances(self, points: Array, eligible: Array) -> Array:
        squares = (self._points**2).sum(1) - 2 * points @ self._points.T
        return np.sqrt(np.maximum(squares.min(1, where=eligible, initial=np.inf) + (points**2).sum(1), 0))
