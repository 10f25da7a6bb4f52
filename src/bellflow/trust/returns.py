"""The real and the model's return, and the differences between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from bellflow.deployment.world_model import WorldModel
from bellflow.learning.policy import Policy
from bellflow.theory.intervals import betting_interval, model_assisted_interval, t_interval
from bellflow.trust.findings import Decomposition, Estimate, ReturnFindings, Status
from bellflow.trust.imagination import ModelStep, Returns, imagine, imagined_returns
from bellflow.types import Array, Transitions


@dataclass(frozen=True)
class Task:
    """What a return means in one audit."""

    gamma: float
    steps: int
    """The time limit."""
    reward_range: tuple[float, float]
    """Includes 0, the reward after an ending."""
    range_is_declared: bool

    @property
    def span(self) -> float:
        return self.reward_range[1] - self.reward_range[0]

    @property
    def weights(self) -> Returns:
        return unit_returns(self.gamma, self.steps)


class ReturnSamples(NamedTuple):
    real: Returns
    paired: Returns
    """The mean model's, from the real episodes' starts."""
    predicted: Returns
    """The mean model's, from the other starts."""
    sampled: Returns
    """One noisy member's, from each of the other starts."""


def unit_returns(gamma: float, steps: int) -> Returns:
    """What a reward of 1 at every step would give."""
    return Returns((1 - gamma**steps) / (1 - gamma), steps)


def real_returns(episodes: list[Transitions], gamma: float) -> Returns:
    return Returns(
        np.array([gamma ** rows["step"] @ rows["reward"] for rows in episodes]),
        np.array([rows["reward"].sum() for rows in episodes]),
    )


def bounded_mean_step(model: WorldModel, task: Task) -> ModelStep:
    """The deterministic model that the bounds concern: the ensemble's mean, with rewards kept in range."""

    def step(observation: Array, action: Array) -> tuple[Array, Array, Array]:
        next_observation, reward, ends = model.mean_step(observation, action)
        return next_observation, reward.clip(*task.reward_range), ends

    return step


def mean_returns(model: WorldModel, policy: Policy, starts: Array, task: Task) -> Returns:
    return imagined_returns(imagine(model, bounded_mean_step(model, task), policy, starts), task.steps, task.gamma)


def sampled_returns(
    model: WorldModel,
    policy: Policy,
    starts: Array,
    task: Task,
    rng: np.random.Generator,
    noises: Iterator[Array] | None = None,
) -> Returns:
    """Each start keeps one member throughout, so that the members' disagreement adds up as an error would."""
    members = np.arange(len(starts)) % model.predictor.size
    moments = imagine(model, partial(model.sampled_step, members=members, rng=rng), policy, starts, None, noises)
    return imagined_returns(moments, task.steps, task.gamma)


def collect_samples(
    model: WorldModel,
    policy: Policy,
    episodes: list[Transitions],
    starts: Array,
    task: Task,
    rng: np.random.Generator,
) -> ReturnSamples:
    firsts = np.stack([rows["observation"][0] for rows in episodes])
    by_mean = mean_returns(model, policy, np.vstack([firsts, starts]), task)
    return ReturnSamples(
        real=real_returns(episodes, task.gamma),
        paired=Returns(*(values[: len(firsts)] for values in by_mean)),
        predicted=Returns(*(values[len(firsts) :] for values in by_mean)),
        sampled=sampled_returns(model, policy, starts, task, rng),
    )


def estimate_returns(samples: ReturnSamples, task: Task, kind: str, *, noisy: bool) -> ReturnFindings:
    """`kind` is a field of `Returns`. A `noisy` model's return includes its noise; otherwise it is the mean's."""
    real, paired, predicted, sampled, weight = (getattr(found, kind) for found in (*samples, task.weights))
    model_return = Estimate.between(t_interval(x=sampled if noisy else predicted))
    real_return = Estimate.between(model_assisted_interval(real, paired, predicted, sampled))
    low, high = (weight * reward for reward in task.reward_range)
    # Clipping only undoes rounding: the rewards have been checked against the range.
    free = betting_interval(x=real.clip(low, high), lo=low, hi=high) if low < high else (low, high)
    status: Status = "guaranteed" if task.range_is_declared else "diagnostic"
    return ReturnFindings(
        model_return=model_return,
        real_return=real_return,
        monte_carlo=Estimate.between(t_interval(x=real)),
        distribution_free=Estimate(float(real.mean()), free[0], free[1], status),
        gap=real_return.minus(model_return),
    )


def decompose(real: Array, model: Array, baseline_real: Array, baseline_model: Array) -> Decomposition:
    """Eq. 8 and Eq. 4 from discounted returns. The policy's and the baseline's share their starts, in order."""
    model_improvement = Estimate.between(t_interval(x=model - baseline_model))
    if not len(baseline_real):
        return Decomposition(None, None, model_improvement, "cannot tell")
    pairs = min(len(real), len(baseline_real))
    improvement = Estimate.between(t_interval(x=real[:pairs] - baseline_real[:pairs]))
    model_error = Estimate.between(t_interval(x=baseline_real)).minus(
        Estimate.between(t_interval(x=baseline_model))
    )
    improved: Literal["yes", "no", "cannot tell"] = (
        "yes" if improvement.low > 0 else "no" if improvement.high < 0 else "cannot tell"
    )
    return Decomposition(improvement, model_error, model_improvement, improved)
