"""Choosing and fitting the model of a log, by how far it drifts over many steps on held-out rows."""

from collections.abc import Callable

import numpy as np

from bellflow.config import Recipe
from bellflow.deployment.world_model import WorldModel
from bellflow.io.interface import Interface
from bellflow.io.labelling import Labeller
from bellflow.learning.model import Model
from bellflow.learning.state import State
from bellflow.learning.trend import MOST_ANGLES
from bellflow.training.fitting import fit_until_best, with_trend
from bellflow.training.holdout import split
from bellflow.trust.validation import drift
from bellflow.types import Array, Phase, Transitions, Use

_CLEAR_GAIN = 0.9
"""A more elaborate model is chosen only if it cuts the drift to this share."""
_SHARES = 0.25, 0.5, 0.75, 1.0
_PROBE_EFFORT = 0.1
_ANGLE_ROWS, _MOST_ANGLE_OPTIONS = 10_000, 64


def fit_to_log(
    state: State, rows: Transitions, interface: Interface, label: Labeller, recipe: Recipe, seed: int
) -> tuple[Model, float]:
    """The model and its one-step error. A trend helps a system that is nearly linear, and misleads on others."""
    (training, stopping), known = split(rows), rows[rows["use"] != Use.TESTING]
    rng = Phase.FIT.rng(seed, int(state.rounds))

    def fitted(model: Model, effort: float = 1.0) -> tuple[Model, float]:
        return fit_until_best(model, training, stopping, label, state.statistics, recipe, rng, effort)

    def drift_of(model: Model) -> float:
        return drift(WorldModel(interface, state._replace(model=model)), stopping)

    def shrunk(model: Model) -> Model:
        """Networks that gain on single steps may lose over many, most of all on a short, noisy log."""
        best = min(map(model.shrunk, _SHARES), key=drift_of)
        return best if drift_of(best) < _CLEAR_GAIN * drift_of(model.shrunk(0)) else model.shrunk(0)

    trend = state.model.trend
    if trend is None or (state.has_model and not trend.is_fitted):
        return fitted(state.model)
    model = _with_angles(state, known, label, drift_of)
    if not state.has_model:
        plain, model = (fitted(start, _PROBE_EFFORT)[0] for start in (state.model, model))
        beats_linear = drift_of(plain) < _CLEAR_GAIN * drift_of(model.shrunk(0))
        if beats_linear and drift_of(shrunk(model)) > _CLEAR_GAIN * drift_of(plain):
            return fitted(plain)
    model, error = fitted(model)
    return shrunk(model), error


def _with_angles(state: State, rows: Transitions, label: Labeller, drift_of: Callable[[Model], float]) -> Model:
    """The model with a trend. A column that spans over a turn, in radians or degrees, may be an angle in it."""

    def fitted(angles: Array, rows: Transitions) -> Model:
        return with_trend(state.model, rows, label, state.statistics, angles)

    def scatter(angles: Array) -> float:
        trend = fitted(angles, rows[:: 1 + len(rows) // _ANGLE_ROWS]).trend
        return float(np.log(trend.scatter).sum()) if trend else np.inf

    seen = state.statistics.observation
    spans, deviations = (seen.high - seen.low)[: label.history.sensed], state.statistics.observation_scale().std
    options = [(column, unit) for unit in (1, np.pi / 180) for column in np.flatnonzero(spans * unit > 2 * np.pi)]
    best = fitted(None, rows)
    for slot in range(MOST_ANGLES if 0 < len(options) <= _MOST_ANGLE_OPTIONS else 0):
        assert best.trend is not None
        trials = np.tile(best.trend.angles, (len(options), 1, 1))
        for angles, (column, unit) in zip(trials, options, strict=True):
            angles[column, slot] = deviations[column] * unit
        candidate = fitted(min(trials, key=scatter), rows)
        if drift_of(candidate.shrunk(0)) > _CLEAR_GAIN * drift_of(best.shrunk(0)):
            break
        best = candidate
    return best
