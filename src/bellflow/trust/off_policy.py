"""A policy's real return from a log of other actions, with no action probabilities.

A model is fitted to the log alone, and the policy runs in it from the log's own starts. That holds only while
the policy stays where the log has been.
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from bellflow.deployment.agent import Agent
from bellflow.deployment.pilot import Pilot
from bellflow.deployment.world_model import ENSEMBLE, WorldModel
from bellflow.errors import UsageError
from bellflow.io.journal import split_episodes
from bellflow.messages import notify
from bellflow.theory.intervals import t_interval
from bellflow.trust.findings import Estimate, Judgement, Verdict
from bellflow.trust.imagination import Moment, Returns, imagined_returns, roll
from bellflow.trust.returns import real_returns, unit_returns
from bellflow.trust.support import Support
from bellflow.types import Array, Phase, Transitions

MOST_OUTSIDE = 0.25
"""With a larger share of its steps outside the log, a policy cannot be judged."""
_STARTS = 16, 48
_STRETCHES = 10
_PROBE_EVERY = 5


class Baseline(NamedTuple):
    """The log's whole episodes, up to a common length."""

    episodes: list[Transitions]
    steps: int


class Trial(NamedTuple):
    """A policy's episodes in a model."""

    returns: Returns
    """[model, start]: in the ensemble's mean, then in each member."""
    episodes: Array
    """The index of the logged episode that each start is taken from."""
    share_outside: float


class Yardstick(NamedTuple):
    """What one log offers to judge policies by."""

    model: WorldModel
    baseline: Baseline
    support: Support
    seed: int


def baseline_of(rows: Transitions, time_limit: int | None, *, may_split: bool = True) -> Baseline:
    """The length is the time limit, unless the log's episodes stop sooner without ending."""
    pieces = [_until_unknown_reward(piece) for piece in split_episodes(rows) if piece["step"][0] == 0]
    pieces = [piece for piece in pieces if len(piece)]
    stopped = sorted(len(piece) for piece in pieces if not _ends(piece))
    longest = max(map(len, pieces), default=0)
    steps = min(time_limit or longest, longest if longest in stopped else sys.maxsize)
    # Those that stop short are left out, but only a few: they may be the ones that went best.
    steps = min([steps, *stopped[max(len(pieces) // 4, len(pieces) > 2) :]])
    whole = [piece[:steps] for piece in pieces if len(piece) >= steps or _ends(piece)]
    if len(whole) >= 2:
        return Baseline(whole, steps)

    steps = min(time_limit or len(rows), max(len(rows) // _STRETCHES, 1))
    whole = [piece[at : at + steps].copy() for piece in split_episodes(rows) for at in range(0, len(piece), steps)]
    whole = [piece for piece in whole if len(piece) == steps and not np.isnan(piece["reward"][:-1]).any()]
    if len(whole) < 2 or not may_split:
        raise UsageError("The log needs at least two whole episodes with rewards. See `bellflow inspect`.")
    notify(f"The log has too few whole episodes, so {len(whole)} stretches of {steps:,} steps stand in for them.")
    for piece in whole:
        piece["step"], piece["reward"] = np.arange(steps), np.nan_to_num(piece["reward"])
    return Baseline(whole, steps)


def logged_return(baseline: Baseline, gamma: float, kind: str) -> Estimate:
    return Estimate.between(t_interval(x=getattr(real_returns(baseline.episodes, gamma), kind)))


def try_policy(agent: Agent, yardstick: Yardstick) -> Trial:
    """The ensemble's mean is the best guess. Each member runs too, so that its errors add up as real ones would."""
    model, baseline, support, seed = yardstick
    pilot, gamma = Pilot(agent.run.interface, agent.state.averaged_policy), agent.config.gamma
    rng = Phase.AUDIT.rng(seed)  # every policy has the same luck
    count = len(baseline.episodes)
    chosen = np.linspace(0, count, int(np.clip(count, *_STARTS)), endpoint=False).astype(int)
    starts = np.stack([baseline.episodes[index]["observation"][0] for index in chosen])
    models = np.append(ENSEMBLE, np.arange(model.predictor.size))
    members = models.repeat(len(starts))
    sensed, visited = model.interface.history.sensed, []

    def moments() -> Iterator[Moment]:
        observation, alive = np.tile(starts, (len(models), 1)), np.ones(len(members), bool)
        step = partial(model.sampled_step, members=members, rng=rng)
        for time, moment in enumerate(roll(step, lambda seen: pilot(seen[:, :sensed]), observation)):
            if time % _PROBE_EVERY == 0:
                counted = alive & (members == ENSEMBLE)
                visited.append((observation[counted], moment.action[counted]))
            observation, alive = moment.observation, moment.alive
            yield moment

    returns = imagined_returns(moments(), baseline.steps, gamma)
    outside = support.share_outside(*map(np.concatenate, zip(*visited, strict=True)))
    return Trial(Returns(*(values.reshape(len(models), -1) for values in returns)), chosen, outside)


def estimate_return(trial: Trial, baseline: Baseline, gamma: float, kind: str) -> tuple[Estimate, Estimate]:
    """The policy's return, and its gain on the logging policy's. `kind` is a field of `Returns`."""
    simulated, logged = getattr(trial.returns, kind), getattr(real_returns(baseline.episodes, gamma), kind)
    by_start, by_member = simulated[0], simulated[1:].mean(1)
    starts = len(np.unique(trial.episodes))
    rewards = np.concatenate([episode["reward"] for episode in baseline.episodes])
    weight = getattr(unit_returns(gamma, baseline.steps), kind)
    model_doubt = np.hypot(
        stdtrit(len(by_member) - 1, 0.975) * by_member.std(ddof=1),  # reality is taken for one more member
        trial.share_outside * weight * np.ptp(np.append(rewards, 0)),
    )
    own_variance = by_start.var(ddof=1) / starts
    # Both start from the same states, so luck in the starts cancels in the gain.
    shared = np.cov(by_start, logged[trial.episodes])[0, 1] / len(logged)
    gain_variance = max(own_variance + logged.var(ddof=1) / len(logged) - 2 * shared, 0)
    status: Literal["approximate", "diagnostic"] = (
        "approximate" if trial.share_outside <= MOST_OUTSIDE else "diagnostic"
    )

    def around(centre: float, variance: float) -> Estimate:
        half_width = float(np.hypot(model_doubt, stdtrit(starts - 1, 0.975) * np.sqrt(variance)))
        return Estimate(centre, centre - half_width, centre + half_width, status)

    mean = float(by_start.mean())
    return around(mean, own_variance), around(mean - float(logged.mean()), gain_variance)


def judge(name: str, trial: Trial, baseline: Baseline, gamma: float) -> Judgement:
    found, gain = estimate_return(trial, baseline, gamma, "undiscounted")
    verdict: Verdict = "better" if gain.low > 0 else "worse" if gain.high < 0 else "cannot tell"
    reason = f"It gains {gain.low:.4g} to {gain.high:.4g} an episode on the logging policy."
    if trial.share_outside > MOST_OUTSIDE:
        verdict, reason = "cannot tell", f"It leaves the log's data on {trial.share_outside:.0%} of its steps."
    return Judgement(
        name, found.estimate, found.low, found.high, verdict, reason, trial.share_outside, found.status
    )


def _ends(piece: Transitions) -> bool:
    return bool(piece["terminated"][-1] or piece["unsafe"][-1])


def _until_unknown_reward(piece: Transitions) -> Transitions:
    """A user's termination rule may also end it early."""
    stops = np.isnan(piece["reward"]) | np.append(False, piece["terminated"][:-1])
    return piece[: stops.argmax()] if stops.any() else piece
