"""Policy improvement inside a model: soft actor-critic on short differentiable rollouts.

From branched states, one rollout gives the critics their target, the actor its gradient and the
particles their next step.
"""

from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bellflow.config import Recipe
from bellflow.learning.branching import flow
from bellflow.learning.dynamics import Dynamics, Imagined
from bellflow.learning.networks import Network, forward, join, new_network
from bellflow.learning.optimiser import Trainable, blend, clip_norm, compiled, descend, trainable
from bellflow.learning.policy import distribution, new_actor
from bellflow.types import Array

PARTICLE_BATCHES = 10
"""The pool of particles holds this many batches, so that successive updates see unrelated states."""

# Rewards reach the agent with a root mean square of 1, so these hold in any task's units.
_VALUE_SCALE = 10.0
_FIRST_TEMPERATURE = 0.1
_TEMPERATURE_LEARNING_RATE = 1e-3
_TARGET_RATE = 0.02
_MAX_GRADIENT_NORM = 10.0

Critics = tuple[Network, ...]


class ActorCritic(NamedTuple):
    actor: Trainable[Network]
    critics: Trainable[Critics]
    target_critics: Critics
    log_temperature: Trainable[Array]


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


class Diagnostics(NamedTuple):
    critic_loss: Array
    entropy: Array
    temperature: Array


def new_actor_critic(rng: np.random.Generator, state_size: int, action_size: int, width: int) -> ActorCritic:
    critics = tuple(new_network(rng, [state_size + action_size, width, width], [1]) for _ in range(2))
    return ActorCritic(
        actor=trainable(new_actor(rng, state_size, action_size, width)),
        critics=trainable(critics),
        target_critics=critics,
        log_temperature=trainable(np.log(np.float32(_FIRST_TEMPERATURE))),
    )


def values(critics: Critics, state: Array, command: Array) -> Array:
    """[critic, row], in the agent's units of reward."""
    inputs = join(state, command)
    return _VALUE_SCALE * jnp.stack([forward(critic, inputs, normalise=True)[0][:, 0] for critic in critics])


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


class _Rollout(NamedTuple):
    """What the actor's loss hands on, all about the rollout's first step."""

    command: Array
    log_density: Array
    step: Imagined
    target: Array


def _actor_loss(
    actor: Network,
    agent: ActorCritic,
    dynamics: Dynamics,
    state: Array,
    noise: tuple[Array, Array, Array],
    value_range: Array,
    gamma: float,
) -> tuple[Array, _Rollout]:
    """Minus the soft return of a rollout from `state`, with the critics valuing what follows it."""
    temperature = jnp.exp(agent.log_temperature.weights)
    action_noise, model_noise, picks = noise

    def advance(state: Array, noise: tuple[Array, Array, Array]) -> tuple[Array, tuple[Array, Array, Imagined]]:
        command, log_density = distribution(actor, state).sample(noise[0])
        step = dynamics.step(state, command, *noise[1:])
        return step.next_state, (command, log_density, step)

    state, (commands, log_densities, steps) = jax.lax.scan(advance, state, (action_noise[1:], model_noise, picks))
    command, log_density = distribution(actor, state).sample(action_noise[0])
    final_values = values(agent.target_critics, state, command).clip(*value_range)
    returns = jnp.stack([final_values.mean(0), final_values.min(0)])  # for the actor; for the critics
    for time in reversed(range(len(picks))):
        step = jax.tree.map(itemgetter(time), steps)
        returns = step.reward + gamma * (step.survival * (returns - temperature * log_density) + step.end_value)
        log_density = log_densities[time]
    objective, target = returns
    return (temperature * log_density - objective).mean(), _Rollout(commands[0], log_density, step, target)


@compiled
def improve(
    agent: ActorCritic,
    particles: Array,
    dynamics: Dynamics,
    draws: Draws,
    normals: Array,
    value_range: Array,
    recipe: Recipe,
) -> tuple[ActorCritic, Array, Diagnostics]:
    """A round of updates. `particles` is [batch, row, state]; values are held within `value_range`."""
    rows, action_size = recipe.batch_size, len(agent.actor.weights.heads[0].bias)

    def noise_from(draws: Draws) -> tuple[Array, Array, Array]:
        for_actions = (recipe.horizon + 1) * rows * action_size
        for_model = recipe.horizon * rows * dynamics.noise_size
        stretch = jax.lax.dynamic_slice_in_dim(normals, draws.noise_start, for_actions + for_model)
        return (
            stretch[:for_actions].reshape(recipe.horizon + 1, rows, action_size),
            stretch[for_actions:].reshape(recipe.horizon, rows, dynamics.noise_size),
            draws.picks,
        )

    def update(
        carry: tuple[ActorCritic, Array], inputs: tuple[Array, Draws]
    ) -> tuple[tuple[ActorCritic, Array], Diagnostics]:
        (agent, particles), (slot, draws) = carry, inputs
        state = particles[slot]
        gradient, rollout = jax.grad(_actor_loss, has_aux=True)(
            agent.actor.weights, agent, dynamics, state, noise_from(draws), value_range, recipe.gamma
        )
        actor = descend(agent.actor, clip_norm(gradient, _MAX_GRADIENT_NORM), recipe.actor_learning_rate)

        critic_loss, gradient = jax.value_and_grad(
            lambda critics: ((values(critics, state, rollout.command) - rollout.target) ** 2).mean()
        )(agent.critics.weights)
        critics = descend(agent.critics, gradient, recipe.critic_learning_rate)
        targets = blend(agent.target_critics, critics.weights, _TARGET_RATE)

        entropy = -rollout.log_density.mean() / action_size
        log_temperature = descend(
            agent.log_temperature, entropy - recipe.target_entropy, _TEMPERATURE_LEARNING_RATE
        )
        particles = particles.at[slot].set(flow(rollout.step, draws.restarts, draws.uniform, recipe.beta))
        agent = ActorCritic(actor, critics, targets, log_temperature)
        return (agent, particles), Diagnostics(critic_loss, entropy, jnp.exp(log_temperature.weights))

    slots = jnp.arange(recipe.agent_updates) % len(particles)
    (agent, particles), diagnostics = jax.lax.scan(update, (agent, particles), (slots, draws))
    return agent, particles, jax.tree.map(jnp.mean, diagnostics)
