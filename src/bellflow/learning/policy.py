"""The policy: a Gaussian squashed by tanh, which gives a command in [-1, 1] for each action dimension."""

from typing import NamedTuple

import numpy as np

from bellflow.learning.networks import Network, forward, join, new_network
from bellflow.learning.scaling import Scale
from bellflow.types import Array

_LOG_STD_RANGE = -5.0, 2.0


class Gaussian(NamedTuple):
    """The law of the command before squashing."""

    mean: Array
    log_std: Array

    def sample(self, noise: Array) -> tuple[Array, Array]:
        """The command that standard normal `noise` gives, and its log density."""
        xp = self.mean.__array_namespace__()
        unsquashed = self.mean + xp.exp(self.log_std) * noise
        command = xp.tanh(unsquashed)
        log_slope = 2 * (xp.log(1 + xp.abs(command)) - xp.abs(unsquashed))  # log(1 - tanh^2), never -inf
        log_density = -0.5 * noise**2 - 0.5 * float(np.log(2 * np.pi)) - self.log_std - log_slope
        return command, log_density.sum(-1)

    def kl(self, other: "Gaussian") -> Array:
        """KL(self || other) for each dimension. Squashing is invertible, so it does not change this."""
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) * np.exp(-other.log_std)
        return 0.5 * (np.exp(2 * log_ratio) + shift**2 - 1) - log_ratio


def new_actor(rng: np.random.Generator, state_size: int, action_size: int, width: int) -> Network:
    return new_network(rng, [state_size, width, width], [action_size, action_size], head_gain=0.01)


def distribution(actor: Network, state: Array) -> Gaussian:
    mean, spread = forward(actor, state)
    low, high = _LOG_STD_RANGE
    # The offset starts the deviation near 1, where the squashed command is close to uniform.
    return Gaussian(mean, low + (high - low) / 2 * (1 + spread.__array_namespace__().tanh(spread + 0.4)))


def agent_state(scale: Scale, observation: Array, memory: Array) -> Array:
    """What the agent sees. `memory` is the previous action under a rate limit, and otherwise has no columns."""
    return join(scale.state(observation), memory.astype(np.float32))


class Policy(NamedTuple):
    """An actor with the scale it reads observations in. It holds NumPy arrays, so acting never compiles."""

    actor: Network
    scale: Scale

    def __call__(self, observation: Array, memory: Array) -> Gaussian:
        return distribution(self.actor, agent_state(self.scale, observation, memory))
