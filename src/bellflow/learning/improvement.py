"""Policy improvement inside a model: soft actor-critic on short differentiable rollouts.

From branched states, one rollout gives the critics their target, the actor its gradient and the
particles their next stride.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bellflow.config import Recipe
from bellflow.learning.branching import flow
from bellflow.learning.cloning import command_error
from bellflow.learning.dynamics import Dynamics, Imagined
from bellflow.learning.networks import Network, forward, join, new_network
from bellflow.learning.optimiser import Trainable, blend, clip_norm, compiled, descend, trainable
from bellflow.learning.policy import new_actor
from bellflow.learning.rollouts import MAX_GRADIENT_NORM, Ball, Draws, Path, roll_out
from bellflow.learning.spectral import normalise_spectra
from bellflow.types import Array

PARTICLE_BATCHES = 10
"""The pool of particles holds this many batches, so that successive updates see unrelated states."""

# Rewards reach the agent with a root mean square of 1, so these hold in any task's units.
_VALUE_SCALE = 10.0
_FIRST_TEMPERATURE = 0.1
_TEMPERATURE_LEARNING_RATE = 1e-3

Critics = tuple[Network, ...]


class ActorCritic(NamedTuple):
    actor: Trainable[Network]
    critics: Trainable[Critics]
    target_critics: Critics
    log_temperature: Trainable[Array]


class Terms(NamedTuple):
    """What may differ from round to round without compiling again."""

    beta: Array
    value_range: Array
    """Values are held within it."""
    actor_rate: Array
    least_temperature: Array
    ball: Ball | None = None
    """With one, the temperature is the multiplier that keeps the policy inside, rather than its entropy up."""


class Diagnostics(NamedTuple):
    critic_loss: Array
    slack: Array
    """For each action dimension: the entropy above its target, or the KL left inside the ball."""
    temperature: Array


def new_actor_critic(rng: np.random.Generator, state_size: int, action_size: int, recipe: Recipe) -> ActorCritic:
    sizes = [state_size + action_size, recipe.agent_width, recipe.agent_width]
    critics = tuple(new_network(rng, sizes, [1]) for _ in range(2))
    return ActorCritic(
        actor=trainable(new_actor(rng, state_size, action_size, recipe)),
        critics=trainable(critics),
        target_critics=critics,
        log_temperature=trainable(np.log(np.float32(_FIRST_TEMPERATURE))),
    )


def values(critics: Critics, state: Array, command: Array) -> Array:
    """[critic, row], in the agent's units of reward."""
    inputs = join(state, command)
    return _VALUE_SCALE * jnp.stack([forward(critic, inputs, normalise=True)[0][:, 0] for critic in critics])


def _soft_returns(path: Path, agent: ActorCritic, value_range: Array, gamma: float) -> tuple[Array, Array]:
    """The value of the path's first command, for the actor and for the critics."""
    temperature = jnp.exp(agent.log_temperature.weights)
    final_values = values(agent.target_critics, path.steps.next_state[-1], path.last_command).clip(*value_range)

    def step_back(returns: Array, inputs: tuple[Imagined, Array]) -> tuple[Array, None]:
        step, next_cost = inputs
        return step.reward + gamma * (step.survival * (returns - temperature * next_cost) + step.end_value), None

    last = jnp.stack([final_values.mean(0), final_values.min(0)])
    next_costs = jnp.vstack([path.costs[1:], path.last_cost])
    returns, _ = jax.lax.scan(step_back, last, (path.steps, next_costs), reverse=True)
    return returns[0], returns[1]


@compiled
def improve(
    agent: ActorCritic,
    particles: Array,
    dynamics: Dynamics,
    draws: Draws,
    normals: Array,
    terms: Terms,
    recipe: Recipe,
) -> tuple[ActorCritic, Array, Diagnostics]:
    """A round of updates. `particles` is [batch, row, state]."""
    action_size = len(agent.actor.weights.heads[0].bias)
    allowance = recipe.target_entropy if terms.ball is None else 0.0

    def update(
        carry: tuple[ActorCritic, Array], inputs: tuple[Array, Draws]
    ) -> tuple[tuple[ActorCritic, Array], Diagnostics]:
        (agent, particles), (slot, draws) = carry, inputs
        state = particles[slot]

        def actor_loss(actor: Network) -> tuple[Array, tuple[Path, Array]]:
            path = roll_out(actor, dynamics, state, draws, normals, recipe.row_gradient_limit, terms.ball)
            objective, target = _soft_returns(path, agent, terms.value_range, recipe.gamma)
            first_cost = jnp.exp(agent.log_temperature.weights) * path.costs[0]
            return (first_cost - objective).mean(), (path, target)

        gradient, (path, target) = jax.grad(actor_loss, has_aux=True)(agent.actor.weights)
        gradient = clip_norm(gradient, MAX_GRADIENT_NORM)
        if draws.demonstrated is not None:
            pull = jax.grad(command_error)(agent.actor.weights, *draws.demonstrated)
            gradient = jax.tree.map(lambda own, other: own + recipe.demonstration_pull * other, gradient, pull)
        actor = descend(agent.actor, gradient, terms.actor_rate)
        actor = normalise_spectra(actor, recipe.policy_spectral_norm)

        critic_loss, gradient = jax.value_and_grad(
            lambda critics: ((values(critics, state, path.commands[0]) - target) ** 2).mean()
        )(agent.critics.weights)
        critics = descend(agent.critics, clip_norm(gradient, recipe.gradient_limit), recipe.critic_learning_rate)
        targets = blend(agent.target_critics, critics.weights, recipe.target_rate)

        slack = -path.costs[0].mean() / action_size - allowance
        log_temperature = descend(agent.log_temperature, slack, _TEMPERATURE_LEARNING_RATE)
        floored = jnp.maximum(log_temperature.weights, jnp.log(terms.least_temperature))
        log_temperature = log_temperature._replace(weights=floored)
        stride = path.steps if recipe.long_strides else jax.tree.map(lambda steps: steps[:1], path.steps)
        particles = particles.at[slot].set(flow(stride, draws.restarts, draws.uniform, terms.beta))
        agent = ActorCritic(actor, critics, targets, log_temperature)
        return (agent, particles), Diagnostics(critic_loss, slack, jnp.exp(log_temperature.weights))

    slots = jnp.arange(recipe.agent_updates) % len(particles)
    (agent, particles), diagnostics = jax.lax.scan(update, (agent, particles), (slots, draws))
    return agent, particles, jax.tree.map(jnp.mean, diagnostics)
