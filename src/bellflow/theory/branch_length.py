"""Choosing beta: the largest whose model-caused error is at most the share `tau` of the range of returns."""

import numpy as np

from bellflow.theory.hypotheses import require, statement
from bellflow.theory.intervals import t_interval
from bellflow.types import Array

BETA_GRID = (0.0, 0.3, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.88, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98)


@statement
def largest_beta_tv(*, tau: float, eps_m: float) -> float:
    """From a certified TV error on branched data. Keep the result below gamma."""
    require(tau > 0, "tau > 0")
    return tau / (tau + eps_m)


@statement
def largest_beta_l2(*, tau: float, span: float, k: float, eta: float, eps_l2: float) -> float:
    """From a certified l2 error on branched data; it ensures beta * eta <= 1. Keep the result below gamma."""
    require(tau * span > 0, "tau * span > 0")
    return tau * span / max(k * eps_l2 + tau * span * eta, tau * span)


def largest_beta_measured(errors: Array, gamma: float, tau: float, alpha: float = 0.05) -> float:
    """Climb BETA_GRID, and stop before the first beta whose error may be over `tau`.

    errors[i, k] is independent group i's mean reward error k steps into a branch, as a share of the range
    of rewards: absolute for deterministic dynamics, signed for noisy ones. The last column stands for all
    later steps. Testing in a fixed order needs no correction for the number of tests.
    """
    chosen, steps = 0.0, np.arange(errors.shape[1])
    one_sided = (errors >= 0).all()
    for beta in BETA_GRID:
        weights = (1 - beta) * beta**steps
        weights[-1] = beta ** steps[-1]
        low, high = t_interval(x=errors @ weights, alpha=2 * alpha if one_sided else alpha)
        if beta >= gamma or high > tau or (low < -tau and not one_sided):
            break
        chosen = beta
    return chosen
