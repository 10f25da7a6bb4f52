"""Branched rollouts, as the Bellman flow operator applied to particles."""

import jax.numpy as jnp

from bellflow.learning.dynamics import Imagined
from bellflow.learning.scaling import STATE_LIMIT
from bellflow.types import Array


def flow(steps: Imagined, restarts: Array, uniform: Array, beta: Array) -> Array:
    """Move each particle along its model `steps`, [step, row, ...], or else restart it at a real state.

    For one step, this samples rho <- (1 - beta) rho_real + beta P rho. For more, P is all of them, and its chance
    is such that branches keep their mean length of beta / (1 - beta) steps. A particle also restarts when its
    episode ends or it leaves the range of the data, so the pool settles to the branched occupancy over live states.
    """
    reached, stride = steps.next_state[-1], len(steps.next_state)
    chance = beta / (1 + (stride - 1) * (1 - beta))
    in_range = jnp.abs(reached).max(-1) < STATE_LIMIT
    goes_on = in_range & (uniform < chance * steps.survival.prod(0))
    return jnp.where(goes_on[:, None], reached, restarts)
