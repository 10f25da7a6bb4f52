"""How the model's predictions of observations compare with real ones."""

from itertools import islice

import numpy as np
from scipy.special import ndtri

from bellflow.deployment.world_model import WorldModel
from bellflow.io.journal import with_next_state
from bellflow.learning.policy import Policy
from bellflow.learning.scaling import Scale
from bellflow.trust.branches import Branches
from bellflow.trust.findings import Calibration, RolloutErrors, Trajectory
from bellflow.trust.imagination import imagine
from bellflow.types import Array, Transitions

TOLERANCE = 0.25
"""Root mean square error over the observations, in standard deviations, past which a branch is off course."""
TRUSTED_SHARE = 0.9
_LEVELS = [0.5, 0.8, 0.9, 0.95, 0.99]
_CALIBRATION_ROWS = 5_000
_TRAJECTORY_STEPS = 200


def rollout_errors(model: WorldModel, branches: Branches) -> RolloutErrors:
    scale = Scale(*(column[: model.interface.history.sensed] for column in model.spread))
    # An observation that never moved in training is measured against its own size.
    unit = np.where(scale.std > 0, scale.std, np.maximum(np.abs(scale.mean), 1))
    lengths = np.isfinite(branches.ending_differs).any(0).sum()
    squares = (branches.observation_error[:, :lengths] / unit) ** 2
    differs = branches.ending_differs[:, :lengths]
    too_far = squares.sum(-1) > TOLERANCE**2 * (np.count_nonzero(scale.std) or 1)
    off_course = np.logical_or.accumulate(too_far | (differs == 1), axis=1)
    within = np.nanmean(np.where(np.isfinite(differs), ~off_course, np.nan), axis=0)
    root_mean_squares = np.ma.sqrt(np.ma.masked_invalid(squares).mean(0))
    return RolloutErrors(
        trusted_steps=int(np.logical_and.accumulate(within >= TRUSTED_SHARE).sum()),
        tolerance=TOLERANCE,
        share_within_tolerance=within.tolist(),
        by_observation=_by_name(model, root_mean_squares),
    )


def calibration(model: WorldModel, rows: Transitions) -> Calibration:
    """The ensemble counts as one Gaussian, with the members' noise and disagreement as its variance."""
    rows = rows[:: 1 + len(rows) // _CALIBRATION_ROWS]
    means, stds = model.predictor.outcomes(model.inputs(rows["observation"], rows["action"]))
    change = (rows["next_observation"] - rows["observation"])[:, : model.interface.history.sensed]
    outcome = np.column_stack([change, rows["reward"]])
    scale = model.outcome_scale.at(rows["observation"])
    errors = np.abs(scale.standardise(outcome) - means.mean(0))
    spread = np.sqrt(means.var(0) + (stds**2).mean(0))
    counted = (scale.std > 0) & ~np.isnan(errors)
    observed = [(errors <= ndtri((1 + level) / 2) * spread)[counted] for level in _LEVELS]
    return Calibration(_LEVELS, [float(inside.mean()) if inside.size else 1.0 for inside in observed])


def closed_loop_trajectory(model: WorldModel, policy: Policy, episode: Transitions) -> Trajectory:
    """The model and the deterministic policy from the episode's start, until either episode ends."""
    episode = with_next_state(episode)[:_TRAJECTORY_STEPS]
    predicted = []
    for moment in islice(imagine(model, model.mean_step, policy, episode["observation"][:1]), len(episode)):
        predicted.append(moment.observation[0])
        if not moment.alive[0]:
            break
    return Trajectory(_by_name(model, episode["next_observation"]), _by_name(model, np.array(predicted)))


def open_loop_trajectory(model: WorldModel, episode: Transitions) -> Trajectory:
    """The model under the episode's own actions, with no feedback to correct it."""
    episode = with_next_state(episode)[:_TRAJECTORY_STEPS]
    predicted = [episode["observation"][0]]
    for action in episode["action"]:
        predicted.append(model.mean_step(predicted[-1], action)[0])
    return Trajectory(_by_name(model, episode["next_observation"]), _by_name(model, np.array(predicted[1:])))


def _by_name(model: WorldModel, rows: Array) -> dict[str, Array]:
    return dict(zip(model.interface.observations.names, rows.T.tolist(), strict=False))  # without any history
