"""Branched rollouts, as the Bellman flow operator applied to particles."""

import jax.numpy as jnp

from bellflow.learning.dynamics import Imagined
from bellflow.learning.scaling import STATE_LIMIT
from bellflow.types import Array


def flow(step: Imagined, restarts: Array, uniform: Array, beta: Array) -> Array:
    """Move each particle by its model `step` with chance beta, and otherwise restart it at a real state.

    This samples rho <- (1 - beta) rho_real + beta P rho. A particle also restarts when its episode ends or
    it leaves the range of the data, so the pool settles to the branched occupancy over live states.
    """
    in_range = jnp.abs(step.next_state).max(-1) < STATE_LIMIT
    goes_on = in_range & (uniform < beta * step.survival)
    return jnp.where(goes_on[:, None], step.next_state, restarts)
