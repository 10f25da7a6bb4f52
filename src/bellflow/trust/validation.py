"""A model's error over many steps on rows that it has not learned from, beside two simple guesses."""

from dataclasses import dataclass

import numpy as np

from bellflow.deployment.world_model import WorldModel
from bellflow.io.journal import with_next_state
from bellflow.trust.accuracy import open_loop_trajectory
from bellflow.trust.branches import compare_branches
from bellflow.trust.findings import Status, Trajectory
from bellflow.types import Array, Transitions

HEADLINE_STEPS = 20
_LONGEST_TEST = 50
_MOST_STARTS = 1_000


@dataclass(frozen=True)
class Validation:
    """Open-loop rollouts under the logged actions. Each list has an entry for each length, from 1 step."""

    verdict: str
    rows: int
    steps: int
    """The length that the verdict speaks of: 20, or the longest that the held-out rows allow."""
    errors: dict[str, dict[str, list[float]]]
    """By predictor (model, linear, nothing_changes) and column: root mean square, in the column's units."""
    overall: dict[str, list[float]]
    """By predictor: root mean square over the columns, in standard deviations."""
    trajectory: Trajectory
    status: Status = "diagnostic"


def validate(model: WorldModel, linear: WorldModel, rows: Transitions) -> Validation | None:
    """None if `rows` holds no whole transition."""
    stretches, sensed = _as_stretches(rows), model.interface.history.sensed
    if not len(stretches):
        return None
    starts = _starts(stretches)
    misses = {
        name: _misses(one, stretches, starts, _LONGEST_TEST) for name, one in (("model", model), ("linear", linear))
    }
    ahead = (starts[:, None] + np.arange(misses["model"].shape[1])).clip(max=len(stretches) - 1)
    moved = stretches["next_observation"][:, :sensed][ahead] - stretches["observation"][starts, None, :sensed]
    misses["nothing_changes"] = np.where(np.isnan(misses["model"]), np.nan, moved)

    errors = {name: np.sqrt(np.nanmean(found**2, axis=0)) for name, found in misses.items()}
    overall = {name: _overall(model, found) for name, found in errors.items()}
    steps = min(HEADLINE_STEPS, len(overall["model"]))
    # The stretch that moves most says more than one in which the system stands still.
    motion = np.abs(stretches["next_observation"] - stretches["observation"]) @ model.spread.gain
    liveliest = stretches[stretches["episode"] == np.bincount(stretches["episode"], motion).argmax()]
    names = model.interface.observations.names
    return Validation(
        verdict=_verdict(steps, **{name: found[steps - 1] for name, found in overall.items()}),
        rows=len(rows),
        steps=steps,
        errors={name: dict(zip(names, found.T.tolist(), strict=True)) for name, found in errors.items()},
        overall={name: found.tolist() for name, found in overall.items()},
        trajectory=open_loop_trajectory(model, liveliest),
    )


def drift(model: WorldModel, rows: Transitions) -> float:
    """One figure for the error over lengths up to the headline's, in which each length counts alike."""
    stretches = _as_stretches(rows)
    misses = _misses(model, stretches, _starts(stretches)[::4], HEADLINE_STEPS)
    return float(np.exp(np.log(_overall(model, np.sqrt(np.nanmean(misses**2, axis=0))) + 1e-9).mean()))


def _as_stretches(rows: Transitions) -> Transitions:
    """The whole transitions, with each unbroken stretch as an episode that never terminates."""
    rows = with_next_state(rows)
    breaks = (np.diff(rows["episode"]) != 0) | (np.diff(rows["step"]) != 1)
    rows["episode"][1:], rows["episode"][:1] = breaks.cumsum(), 0
    rows["terminated"] = rows["unsafe"] = False
    return rows


def _starts(stretches: Transitions) -> Array:
    return np.arange(0, len(stretches), 1 + len(stretches) // _MOST_STARTS)


def _misses(model: WorldModel, stretches: Transitions, starts: Array, steps: int) -> Array:
    """[start, step, column], for the lengths that some start reaches."""
    steps = min(steps, int(np.bincount(stretches["episode"]).max()))
    misses = compare_branches(model.without_endings(), None, stretches, starts, steps).observation_error
    return misses[:, : np.isfinite(misses[..., 0]).any(0).sum()]


def _overall(model: WorldModel, errors: Array) -> Array:
    gain = model.spread.gain[: errors.shape[-1]]
    return np.sqrt(((errors * gain) ** 2).sum(-1) / max(np.count_nonzero(gain), 1))


def _verdict(steps: int, model: float, linear: float, nothing_changes: float) -> str:
    if model >= nothing_changes:
        judgement = "Do not rely on it that far ahead. If sensors miss part of the state, try --history."
    elif model < 0.99 * linear:
        judgement = "It beats both."
    elif model <= 1.01 * linear:
        judgement = "The log shows nothing that a linear model does not."
    else:
        judgement = "The linear model did better here."
    return (
        f"After {steps} step{'s' * (steps > 1)} on held-out rows, the model is off by {model:.3g} standard "
        f'deviations, a linear model by {linear:.3g} and "nothing changes" by {nothing_changes:.3g}. {judgement}'
    )
