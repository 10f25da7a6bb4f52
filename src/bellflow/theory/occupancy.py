"""Occupancy measures of a finite Markov chain, given as chain[state, next_state]."""

import numpy as np

from bellflow.theory.hypotheses import horizon, statement
from bellflow.types import Array


def bellman_flow(rho: Array, chain: Array, start: Array, gamma: float) -> Array:
    """B(rho) = (1 - gamma) start + gamma rho P, a gamma-contraction in TV."""
    return (1 - gamma) * start + gamma * rho @ chain


def occupancy(chain: Array, start: Array, gamma: float) -> Array:
    """The flow's fixed point: the law of the state when step t weighs (1 - gamma) gamma^t.

    With the real occupancy as `start` and beta as `gamma`, this is the branched occupancy.
    """
    return np.linalg.solve(np.eye(len(chain)) - gamma * chain.T, start / horizon(gamma)).clip(0)


@statement
def branch_weight(*, gamma: float, beta: float, t: Array) -> Array:
    """The weight of real step t in the branched occupancy of real data."""
    return (1 - beta) * (gamma ** (t + 1) - beta ** (t + 1)) / (horizon(gamma) * (gamma - beta))


@statement
def branch_ratio(*, gamma: float, beta: float) -> float:
    """A nonnegative quantity's mean on branched data is at most this times its mean on the occupancy."""
    horizon(gamma)
    return gamma * (1 - beta) / (gamma - beta)
