"""Finite systems, in which every quantity of the paper can be computed exactly."""

from dataclasses import dataclass

import numpy as np

from bellflow.theory.distances import jensen_shannon, kullback_leibler, require_distributions, total_variation
from bellflow.theory.hypotheses import horizon
from bellflow.theory.occupancy import occupancy
from bellflow.types import Array


@dataclass(frozen=True)
class TabularSystem:
    """Policies are tables [state, action]."""

    transitions: Array
    """[state, action, next_state]"""
    rewards: Array
    """[state, action]"""
    start: Array

    def __post_init__(self) -> None:
        require_distributions(self.transitions, self.start)

    def chain(self, policy: Array) -> Array:
        require_distributions(policy)
        return np.einsum("sa,san->sn", policy, self.transitions)

    def occupancy(self, policy: Array, gamma: float, start: Array = None) -> Array:
        return occupancy(self.chain(policy), self.start if start is None else start, gamma)

    def values(self, policy: Array, gamma: float) -> Array:
        horizon(gamma)
        return np.linalg.solve(np.eye(len(self.start)) - gamma * self.chain(policy), (policy * self.rewards).sum(1))

    def expected_return(self, policy: Array, gamma: float) -> float:
        return float(self.start @ self.values(policy, gamma))

    def branched_return(self, policy: Array, starts: Array, gamma: float, beta: float) -> float:
        """The beta-discounted return from `starts`, rescaled to compare with a gamma-discounted one."""
        return float((1 - beta) * horizon(gamma) * starts @ self.values(policy, beta))


@dataclass(frozen=True)
class Errors:
    """The inputs of the bounds, named as in docs/theory.md. A suffix _w marks a mean over branched data."""

    span: float
    eps_m: float
    eps_m_w: float
    eps_m_max: float
    eps_pi: float
    eps_pi_w: float
    eps_pi_max: float
    eps_pi_model: float
    eps_pi_model_branch: float
    kl_m: float
    kl_pi: float
    js: float
    m_value: float
    m_value_branch: float


def measure_errors(
    real: TabularSystem, model: TabularSystem, data_policy: Array, policy: Array, gamma: float, beta: float
) -> Errors:
    rho = real.occupancy(data_policy, gamma)
    branched = real.occupancy(data_policy, beta, rho)
    pairs, branched_pairs = rho[:, None] * data_policy, branched[:, None] * data_policy
    model_tv, policy_tv = total_variation(real.transitions, model.transitions), total_variation(data_policy, policy)

    def mean(weights: Array, values: Array) -> float:
        visited = weights > 0  # an infinite KL where the data never goes costs nothing
        return float(weights[visited] @ values[visited])

    def value_error(discount: float) -> Array:
        return np.abs((real.transitions - model.transitions) @ model.values(policy, discount))

    return Errors(
        span=float(np.ptp(real.rewards)),
        eps_m=min(mean(pairs, model_tv), 1),
        eps_m_w=min(mean(branched_pairs, model_tv), 1),
        eps_m_max=min(float(model_tv.max()), 1),
        eps_pi=min(mean(rho, policy_tv), 1),
        eps_pi_w=min(mean(branched, policy_tv), 1),
        eps_pi_max=min(float(policy_tv.max()), 1),
        eps_pi_model=min(mean(model.occupancy(policy, gamma), policy_tv), 1),
        eps_pi_model_branch=min(mean(model.occupancy(policy, beta, rho), policy_tv), 1),
        kl_m=mean(pairs, kullback_leibler(real.transitions, model.transitions)),
        kl_pi=mean(rho, kullback_leibler(data_policy, policy)),
        js=float(jensen_shannon(pairs.ravel(), (real.occupancy(policy, gamma)[:, None] * policy).ravel())),
        m_value=mean(pairs, value_error(gamma)),
        m_value_branch=mean(branched_pairs, value_error(beta)),
    )
