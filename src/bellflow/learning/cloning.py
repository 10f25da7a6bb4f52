"""Making an actor copy given commands, by likelihood."""

import jax
import numpy as np

from bellflow.config import Recipe
from bellflow.learning.networks import Network, gaussian_loss
from bellflow.learning.optimiser import Trainable, compiled, descend
from bellflow.learning.policy import Gaussian, distribution
from bellflow.learning.spectral import normalise_spectra
from bellflow.types import Array

CLONING_RATE = 3e-3


def cloning_loss(law: Gaussian, commands: Array, least_std: float) -> Array:
    """The negative log-likelihood of a command, up to a constant, had it been blurred by `least_std`."""
    return ((law.miss(commands) ** 2 + least_std**2) * np.exp(-2 * law.log_std) / 2 + law.log_std).mean()


def command_error(actor: Network, states: Array, commands: Array) -> Array:
    """The mean square by which the actor's deterministic commands miss."""
    return ((distribution(actor, states).mode() - commands) ** 2).mean()


@compiled
def clone(
    actor: Trainable[Network], states: Array, commands: Array, rate: Array, least_std: Array, recipe: Recipe
) -> Trainable[Network]:
    """One pass over rows of states and the commands given in them. The deviation stays above `least_std`."""

    def loss(weights: Network, state: Array, command: Array) -> Array:
        law = distribution(weights, state)
        return gaussian_loss(law.miss(command) ** 2 + least_std**2, jax.numpy.exp(law.log_std)).mean()

    def update(actor: Trainable[Network], batch: tuple[Array, Array]) -> tuple[Trainable[Network], None]:
        actor = descend(actor, jax.grad(loss)(actor.weights, *batch), rate)
        return normalise_spectra(actor, recipe.policy_spectral_norm), None

    batches = tuple(rows.reshape(-1, recipe.batch_size, rows.shape[-1]) for rows in (states, commands))
    return jax.lax.scan(update, actor, batches)[0]
