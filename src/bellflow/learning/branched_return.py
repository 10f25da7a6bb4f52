"""The paper's objective: the beta-discounted return from real states, with no critic beyond it."""

import jax
import jax.numpy as jnp

from bellflow.config import Recipe
from bellflow.learning.dynamics import Dynamics
from bellflow.learning.networks import Network
from bellflow.learning.optimiser import Trainable, clip_norm, compiled, descend
from bellflow.learning.rollouts import MAX_GRADIENT_NORM, Draws, roll_out
from bellflow.learning.spectral import normalise_spectra
from bellflow.types import Array


@compiled
def maximise_branched_return(
    actor: Trainable[Network], dynamics: Dynamics, draws: Draws, normals: Array, beta: Array, recipe: Recipe
) -> tuple[Trainable[Network], Array]:
    """A round of gradient steps on R_beta, cut off at the recipe's horizon. Also returns its mean."""

    def loss(weights: Network, draws: Draws) -> Array:
        steps = roll_out(weights, dynamics, draws.restarts, draws, normals, recipe.row_gradient_limit).steps
        value = jnp.zeros(recipe.batch_size)
        for time in reversed(range(recipe.horizon)):
            value = steps.reward[time] + beta * (steps.survival[time] * value + steps.end_value[time])
        return -value.mean()

    def update(actor: Trainable[Network], draws: Draws) -> tuple[Trainable[Network], Array]:
        value, gradient = jax.value_and_grad(loss)(actor.weights, draws)
        actor = descend(actor, clip_norm(gradient, MAX_GRADIENT_NORM), recipe.actor_learning_rate)
        return normalise_spectra(actor, recipe.policy_spectral_norm), -value

    actor, values = jax.lax.scan(update, actor, draws)
    return actor, values.mean()
