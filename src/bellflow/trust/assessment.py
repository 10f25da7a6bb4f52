"""An audit's findings, from episodes that the model has never seen."""

from typing import NamedTuple

import numpy as np

from bellflow.deployment.agent import Agent
from bellflow.errors import UsageError
from bellflow.io.journal import longest_cut
from bellflow.learning.policy import Policy, noise_stream
from bellflow.trust import accuracy, certificates, lipschitz, returns
from bellflow.trust.branches import compare_branches, error_profile, pooled_beta
from bellflow.trust.findings import Audit, Bound, ReturnFindings, RolloutErrors, Smoothness
from bellflow.trust.imagination import Returns
from bellflow.trust.returns import Task
from bellflow.types import Array, Phase, Transitions

_BRANCH_STEPS = 100
_BRANCHES = 300


class Evidence(NamedTuple):
    episodes: list[Transitions]
    """Of the deterministic policy."""
    baseline_episodes: list[Transitions]
    """Of the data policy, from the same seeds."""
    starts: Array
    """First observations, independent of the episodes."""
    time_limit: int
    real_steps: int


def assess(agent: Agent, evidence: Evidence, reward_range: tuple[float, float] | None, seed: int) -> Audit:
    model, policy, config = agent.model, agent.state.averaged_policy, agent.config
    episodes, rng = evidence.episodes, Phase.AUDIT.rng(seed)
    rows = np.concatenate(episodes)
    limits = reward_limits(agent, rows["reward"], reward_range)
    time_limit = max(longest_cut(rows) or evidence.time_limit, *map(len, episodes))
    task = Task(config.gamma, time_limit, limits, reward_range is not None)

    samples = returns.collect_samples(model, policy, episodes, evidence.starts, task, rng)
    discounted, undiscounted = (
        returns.estimate_returns(samples, task, kind, noisy=config.model == "stochastic")
        for kind in Returns._fields
    )
    noises = noise_stream(rng, (len(evidence.starts), model.interface.actions.size), config.noise_correlation)
    decomposition = returns.decompose(
        samples.real.discounted,
        samples.sampled.discounted,
        returns.real_returns(evidence.baseline_episodes, task.gamma).discounted,
        returns.sampled_returns(model, agent.state.data_policy, evidence.starts, task, rng, noises).discounted,
    )

    rollouts, recommended_beta = measure_branches(agent, policy, episodes, task.span, rng)
    beta = pooled_beta(agent.state.branch_errors, config) if config.beta == "auto" else config.beta
    smoothness, bounds, reasons = _certify(agent, episodes, task, beta)
    return Audit(
        verdict=_verdict(rollouts, undiscounted),
        gamma=task.gamma,
        episodes=len(episodes),
        real_steps=evidence.real_steps,
        model_return=discounted.model_return.estimate,
        real_return=discounted.real_return,
        monte_carlo=discounted.monte_carlo,
        discounted=discounted,
        undiscounted=undiscounted,
        mean_model_return=float(samples.predicted.discounted.mean()),
        decomposition=decomposition,
        recommended_beta=recommended_beta,
        rollouts=rollouts,
        calibration=accuracy.calibration(model, rows),
        smoothness=smoothness,
        bounds=bounds,
        inapplicable_bounds=reasons | certificates.NEVER_APPLICABLE,
        trajectory=accuracy.closed_loop_trajectory(model, policy, episodes[0]),
    )


def reward_limits(agent: Agent, rewards: Array, declared: tuple[float, float] | None) -> tuple[float, float]:
    """The declared range, or else the one seen in training and in `rewards`, widened to include 0."""
    seen = np.append(rewards, agent.state.statistics.reward_range)
    seen = seen[~np.isnan(seen)]
    low, high = declared or (float(seen.min()), float(seen.max()))
    if seen.min() < low or seen.max() > high:
        raise UsageError(
            f"Rewards from {seen.min():.6g} to {seen.max():.6g} were seen, outside the range {declared}."
        )
    return min(low, 0.0), max(high, 0.0)


def measure_branches(
    agent: Agent, policy: Policy | None, episodes: list[Transitions], span: float, rng: np.random.Generator
) -> tuple[RolloutErrors, float]:
    """Errors, and the beta that they vouch for. Each episode gives equally many, at steps weighted by gamma^t."""
    episodes = episodes[:: 1 + len(episodes) // (_BRANCHES + 1)]
    each, starts, offset = max(_BRANCHES // len(episodes), 1), [], 0
    for rows in episodes:
        weights = agent.config.gamma ** np.arange(len(rows))
        starts.append(offset + rng.choice(len(rows), each, p=weights / weights.sum()))
        offset += len(rows)
    branches = compare_branches(
        agent.model, policy, np.concatenate(episodes), np.concatenate(starts), _BRANCH_STEPS
    )
    errors = [part for part in np.split(branches.reward_error, len(episodes)) if np.isfinite(part[:, 0]).any()]
    profiles = np.array([error_profile(part, span, agent.config) for part in errors]).reshape(-1, _BRANCH_STEPS)
    return accuracy.rollout_errors(agent.model, branches), pooled_beta(profiles, agent.config)


def _certify(
    agent: Agent, episodes: list[Transitions], task: Task, beta: float
) -> tuple[Smoothness | None, list[Bound], dict[str, str]]:
    model, policy, rows = agent.model, agent.state.averaged_policy, np.concatenate(episodes)
    if model.interface.actions.memory_size or agent.config.history > 1:
        reason = "Lipschitz constants are not certified under max_action_change or with a history."
        return None, [], dict.fromkeys(certificates.DISTANCE_BOUNDS, reason)
    norm = lipschitz.standardised_norm(model)
    constants = lipschitz.certified_constants(model, policy, norm)
    smoothness = Smoothness(
        standardised=lipschitz.bracket_constants(model, policy, norm, rows),
        raw=lipschitz.bracket_constants(model, policy, lipschitz.Norm(*map(np.ones_like, norm)), rows),
        gamma_eta_below_one=task.gamma * constants.eta < 1,
        beta_eta_below_one=beta * constants.eta < 1,
    )
    if model.predictor.endings_seen.any() or any(len(episode) < task.steps for episode in episodes):
        reason = "Episodes can end early, and a bound on distances cannot see a wrong ending."
        return smoothness, [], dict.fromkeys(certificates.DISTANCE_BOUNDS, reason)
    return smoothness, *certificates.evaluate_bounds(model, constants, episodes, task, beta)


def how_far_to_trust(rollouts: RolloutErrors) -> str:
    steps, tested = rollouts.trusted_steps, len(rollouts.share_within_tolerance)
    if steps == 0:
        return "Do not trust this model: it is often off course after one step."
    if steps == tested:
        return f"Trust this model for at least {steps} steps, the longest tested."
    return f"Trust this model for about {steps} step{'s' * (steps > 1)}."


def _verdict(rollouts: RolloutErrors, found: ReturnFindings) -> str:
    trust = how_far_to_trust(rollouts)
    gap, real = found.gap, found.real_return
    if gap.low <= 0 <= gap.high:
        judgement = "These episodes do not show that the model is wrong about it."
    else:
        judgement = f"The model is too {'optimistic' if gap.high < 0 else 'pessimistic'}."
    return (
        f"{trust} It predicts a return of {found.model_return.estimate:.4g} an episode; the real one is probably "
        f"between {real.low:.4g} and {real.high:.4g}. {judgement}"
    )
