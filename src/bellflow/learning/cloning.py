"""Making an actor copy given commands."""

import jax

from bellflow.config import Recipe
from bellflow.learning.networks import Network
from bellflow.learning.optimiser import Trainable, compiled, descend
from bellflow.learning.policy import distribution
from bellflow.learning.spectral import normalise_spectra
from bellflow.types import Array

_LEARNING_RATE = 1e-3
_LOG_STD = -1.5
"""The clone explores by about a tenth of the action range: enough for the model to see what actions do."""


@compiled
def clone(actor: Trainable[Network], states: Array, commands: Array, recipe: Recipe) -> Trainable[Network]:
    """One pass over rows of states and the commands given in them."""

    def loss(weights: Network, state: Array, command: Array) -> Array:
        law = distribution(weights, state)
        # Compared after squashing, a command exactly at a bound is an ordinary target.
        return ((law.mode() - command) ** 2 + 0.1 * (law.log_std - _LOG_STD) ** 2).mean()

    def update(actor: Trainable[Network], batch: tuple[Array, Array]) -> tuple[Trainable[Network], None]:
        actor = descend(actor, jax.grad(loss)(actor.weights, *batch), _LEARNING_RATE)
        return normalise_spectra(actor, recipe.policy_spectral_norm), None

    batches = tuple(rows.reshape(-1, recipe.batch_size, rows.shape[-1]) for rows in (states, commands))
    return jax.lax.scan(update, actor, batches)[0]
