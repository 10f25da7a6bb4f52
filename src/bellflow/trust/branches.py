"""Model branches against the real steps that followed their starts, and the beta that they vouch for."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from bellflow.config import Recipe
from bellflow.deployment.world_model import WorldModel
from bellflow.learning.policy import Policy
from bellflow.learning.state import State
from bellflow.theory.branch_length import largest_beta_measured
from bellflow.trust.imagination import imagine, roll
from bellflow.types import Array, Transitions

_STARTS_PER_ROUND = 10


class Branches(NamedTuple):
    """[start, step, ...]: model minus reality, NaN where the data does not say."""

    reward_error: Array
    observation_error: Array
    """Known only while both episodes go on."""
    ending_differs: Array


def compare_branches(
    model: WorldModel,
    policy: Policy | None,
    rows: Transitions,
    starts: Array,
    steps: int,
    *,
    with_noise: bool = False,
) -> Branches:
    """Roll the model from rows[starts]: closed-loop, or without a policy under the logged actions.

    `with_noise` reuses the policy's logged noise.
    """
    ahead = starts[:, None] + np.arange(steps)
    real = rows.take(ahead.clip(max=len(rows) - 1))
    same_episode = (ahead < len(rows)) & (real["episode"] == real["episode"][:, :1])
    ended = np.logical_or.accumulate(same_episode & (real["terminated"] | real["unsafe"]), axis=1)
    ended_before = np.pad(ended[:, :-1], [(0, 0), (1, 0)])
    # Ended branches count only as far as the others could, or they would crowd those out at long range.
    known = same_episode | (ended & (ahead < len(rows)))

    first, noises = real[:, 0], iter(real["noise"].swapaxes(0, 1)) if with_noise else None
    if policy is None:
        logged = iter(real["action"].swapaxes(0, 1))
        moments = roll(model.mean_step, lambda _: next(logged), first["observation"])
    else:
        moments = imagine(model, model.mean_step, policy, first["observation"], first["previous_action"], noises)
    observations, rewards, alive, _ = (np.stack(column, 1) for column in zip(*islice(moments, steps), strict=True))
    both_go_on = known & alive & ~ended
    misses = (observations - real["next_observation"])[..., : model.interface.history.sensed]
    return Branches(
        reward_error=np.where(known, rewards - np.where(ended_before, 0, real["reward"]), np.nan),
        observation_error=np.where(both_go_on[..., None], misses, np.nan),
        ending_differs=np.where(known, alive == ended, np.nan),
    )


def error_profile(reward_error: Array, span: float, recipe: Recipe) -> Array:
    """Each step's mean error over the branches that reach it, as a share of `span`. The last reached carries on."""
    errors = reward_error if recipe.beta_errors == "signed" else np.abs(reward_error)
    reached = np.isfinite(errors).any(0).sum()
    means = np.nanmean(errors[:, :reached], axis=0) / (span or 1.0)
    return np.pad(means.clip(-1, 1), (0, errors.shape[1] - reached), mode="edge")


def round_errors(model: WorldModel, state: State, new: Transitions, recipe: Recipe) -> Array:
    """Test the model that came before `new` under the policy that collected it."""
    starts = np.unique(np.linspace(0, len(new), _STARTS_PER_ROUND, endpoint=False, dtype=int))
    branches = compare_branches(model, state.policy, new, starts, state.branch_errors.shape[1], with_noise=True)
    rewards = [*state.statistics.reward_range, new["reward"].min(), new["reward"].max()]
    return error_profile(
        branches.reward_error, np.ptp(rewards + [0] * bool(state.statistics.endings.any())), recipe
    )


def pooled_beta(profiles: Array, recipe: Recipe) -> float:
    """The measured rule on the groups that have been tested; 0 until there are two."""
    tested = profiles[np.isfinite(profiles).all(1)]
    return largest_beta_measured(tested, recipe.gamma, recipe.beta_tolerance) if len(tested) > 1 else 0.0
