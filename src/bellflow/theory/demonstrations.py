"""The paper's claims, computed on exactly solvable systems. Each gives an axis and named curves."""

from typing import NamedTuple

import numpy as np

from bellflow.theory import paper_bounds, sharper_bounds
from bellflow.theory.linear import LinearSystem, double_integrator
from bellflow.theory.tabular import TabularSystem, measure_errors
from bellflow.types import Array

_ONLY_POLICY = np.ones((2, 1))
_LEAK = 1e-4
_GAIN = np.array([[1.0, 1.7]])
_GAMMA = 0.95


class Curves(NamedTuple):
    axis: Array
    named: dict[str, Array]


def _leaking(leak: float) -> TabularSystem:
    """A rewarding state that is lost for good with chance `leak` at each step."""
    return TabularSystem(np.array([[[1 - leak, leak]], [[0, 1]]]), np.array([[1.0], [0.0]]), np.array([1.0, 0.0]))


def error_against_horizon() -> Curves:
    horizons, real, model = np.geomspace(3, 1000, 30), _leaking(0), _leaking(_LEAK)
    gaps, bounds = [], []
    for gamma in 1 - 1 / horizons:
        errors = measure_errors(real, model, _ONLY_POLICY, _ONLY_POLICY, gamma, 0)
        gaps.append(real.expected_return(_ONLY_POLICY, gamma) - model.expected_return(_ONLY_POLICY, gamma))
        bounds.append(paper_bounds.model_gap_tv(gamma=gamma, span=errors.span, eps_m=errors.eps_m))
    return Curves(horizons, {"exact gap": np.array(gaps), "Theorem 2": np.array(bounds)})


def error_against_branch_length(gamma: float = 0.999) -> Curves:
    lengths, real, model = np.geomspace(2, 900, 30), _leaking(0), _leaking(_LEAK)
    truth, starts = real.expected_return(_ONLY_POLICY, gamma), real.occupancy(_ONLY_POLICY, gamma)
    gaps, bounds = [], []
    for beta in 1 - 1 / lengths:
        m_beta = measure_errors(real, model, _ONLY_POLICY, _ONLY_POLICY, gamma, beta).m_value_branch
        gaps.append(truth - model.branched_return(_ONLY_POLICY, starts, gamma, beta))
        bounds.append(
            sharper_bounds.sharp_branched_gap(gamma=gamma, beta=beta, span=1, m_beta=m_beta, eps_pi=0, eps_pi_w=0)
        )
    unbranched = np.full(len(lengths), truth - model.expected_return(_ONLY_POLICY, gamma))
    return Curves(
        lengths, {"exact gap": np.array(gaps), "sharp_branched": np.array(bounds), "unbranched gap": unbranched}
    )


def imitation_against_horizon(slip: float = 1e-4) -> Curves:
    """Two imitators of an expert who never leaves the rewarding state. Both slip out of it equally often.

    The demonstrations never show the way back, so a clone may stay out. Matching occupancies must return.
    """
    # Action 0 leads to the rewarding state, and action 1 to the other.
    system = TabularSystem(np.tile(np.eye(2), (2, 1, 1)), np.array([[1.0, 1.0], [0.0, 0.0]]), np.array([1.0, 0.0]))
    expert, clone = np.array([[1.0, 0.0], [1.0, 0.0]]), np.array([[1 - slip, slip], [0.0, 1.0]])
    matcher = np.array([clone[0], expert[1]])
    horizons, rows = np.geomspace(3, 1000, 30), []
    for gamma in 1 - 1 / horizons:
        kl_pi = measure_errors(system, system, expert, clone, gamma, 0).kl_pi
        js = measure_errors(system, system, expert, matcher, gamma, 0).js
        best, cloned, matched = (system.expected_return(policy, gamma) for policy in (expert, clone, matcher))
        bounds = (
            paper_bounds.cloning_gap(gamma=gamma, span=1, kl_pi=kl_pi),
            paper_bounds.gail_gap(gamma=gamma, span=1, js=js),
        )
        rows.append((best - cloned, bounds[0], best - matched, bounds[1]))
    names = "a clone's exact gap", "Corollary 1", "a matcher's exact gap", "Corollary 2"
    return Curves(horizons, dict(zip(names, np.array(rows).T, strict=True)))


def _moduli(system: LinearSystem) -> tuple[float, float]:
    """How much one closed-loop step can stretch W1 (two point masses attain it), and Lemma 4's eta."""
    l_s, l_a = system.lipschitz()
    eta = paper_bounds.expansion_factor(l_s=l_s, l_a=l_a, l_mu=float(np.linalg.norm(_GAIN)), l_sigma=0, dim_a=1)
    return float(np.linalg.norm(system.a - system.b @ _GAIN, 2)), eta


def modulus_against_beta(interval: float = 1.2) -> Curves:
    betas = np.linspace(0, _GAMMA, 30)
    exact, eta = _moduli(double_integrator(interval))
    return Curves(betas, {"exact modulus": betas * exact, "Lemma 4": betas * eta})


def modulus_against_interval() -> Curves:
    intervals = np.geomspace(1e-3, 1.5, 40)
    exact, eta = _GAMMA * np.array([_moduli(double_integrator(interval)) for interval in intervals]).T
    return Curves(intervals, {"exact modulus": exact, "Lemma 4": eta})
