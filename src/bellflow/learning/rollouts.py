"""Differentiable rollouts of an actor in any dynamics, and the randomness that drives them."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bellflow.config import Recipe
from bellflow.learning.dynamics import Dynamics, Imagined
from bellflow.learning.networks import Network
from bellflow.learning.policy import Gaussian, distribution
from bellflow.types import Array

_LEAST_CENTRE_LOG_STD = -3.0
MAX_GRADIENT_NORM = 10.0
"""Gradients through a model are now and then huge."""


class Draws(NamedTuple):
    """The randomness of each update, drawn on the host: XLA's generators are slow to compile and to run."""

    restarts: Array
    """[update, row, state]: real states."""
    uniform: Array
    """[update, row]: decides which particles restart."""
    picks: Array
    """[update, step]: ensemble members."""
    noise_start: Array
    """[update]: where the update's stretch of the round's shared normal numbers begins."""
    demonstrated: tuple[Array, Array] | None = None
    """[update, row, column]: an expert's states and its commands in them, for the actor to stay near."""


class Ball(NamedTuple):
    """The policies within a mean KL of `radius` from the actor `centre`."""

    centre: Network
    radius: Array

    def excess(self, law: Gaussian, state: Array) -> Array:
        """Far from its data a clone is sure of anything, so a large KL counts only as its square root."""
        centre = distribution(self.centre, state)
        kl = law.kl(centre._replace(log_std=centre.log_std.clip(_LEAST_CENTRE_LOG_STD)))
        return (4 * jnp.sqrt(4 + kl) - 8).sum(-1) - self.radius


class Path(NamedTuple):
    """A rollout, [step, row, ...], and the policy's choice in the state that it ends in."""

    commands: Array
    costs: Array
    """What the temperature prices: the command's log density, or else the KL beyond a ball's radius."""
    steps: Imagined
    last_command: Array
    last_cost: Array


def draw(rng: np.random.Generator, restarts: Array, row_noise: int, recipe: Recipe) -> tuple[Draws, Array]:
    """A round's draws and its normal numbers. `row_noise` is the size of an action plus the model's noise."""
    updates, rows = recipe.agent_updates, recipe.batch_size
    stretch = (recipe.horizon + 1) * rows * row_noise
    spare = max(3 * stretch, 50_000)
    draws = Draws(
        restarts=restarts.reshape(updates, rows, -1),
        uniform=rng.random((updates, rows), np.float32),
        picks=rng.integers(recipe.model_members, size=(updates, recipe.horizon), dtype=np.uint32),
        noise_start=rng.integers(spare, size=updates, dtype=np.uint32),
    )
    return draws, rng.standard_normal(stretch + spare, np.float32)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def with_even_gradients(rows: Array, limit: float) -> Array:
    """The identity, but no row's gradient is longer than `limit` times the mean length.

    A few rows at the edge of an ending would otherwise decide each update.
    """
    return rows


def _shorten(limit: float, _: None, gradient: Array) -> tuple[Array]:
    lengths = jnp.sqrt((gradient * gradient).sum(-1, keepdims=True) + 1e-20)
    return (gradient * jnp.minimum(1, limit * lengths.mean() / lengths),)


with_even_gradients.defvjp(lambda rows, _: (rows, None), _shorten)


def roll_out(
    actor: Network,
    dynamics: Dynamics,
    state: Array,
    draws: Draws,
    normals: Array,
    row_limit: float,
    ball: Ball | None = None,
) -> Path:
    """One step from `state` for each pick in one update's `draws`. A `row_limit` of 0 is none."""
    steps, rows, action_size = len(draws.picks), len(state), len(actor.heads[0].bias)
    for_actions, for_model = (steps + 1) * rows * action_size, steps * rows * dynamics.noise_size
    stretch = jax.lax.dynamic_slice_in_dim(normals, draws.noise_start, for_actions + for_model)
    action_noise = stretch[:for_actions].reshape(steps + 1, rows, action_size)
    model_noise = stretch[for_actions:].reshape(steps, rows, dynamics.noise_size)

    def choose(state: Array, noise: Array) -> tuple[Array, Array]:
        law = distribution(actor, state)
        command, cost = law.sample(noise)
        if ball is not None:
            cost = ball.excess(law, state)
        return with_even_gradients(command, row_limit) if row_limit else command, cost

    # Storing each step's weights and activations for the gradient costs more than finding them again.
    @partial(jax.checkpoint, policy=jax.checkpoint_policies.dots_saveable, prevent_cse=False)
    def advance(state: Array, noise: Array) -> tuple[Array, Array]:
        command, cost = choose(state, noise[0])
        step = dynamics.step(state, command, *noise[1:])
        return step.next_state, (command, cost, step)

    state, (commands, costs, imagined) = jax.lax.scan(advance, state, (action_noise[:-1], model_noise, draws.picks))
    return Path(commands, costs, imagined, *choose(state, action_noise[-1]))
