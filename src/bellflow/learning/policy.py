"""The policy: a Gaussian, squashed or projected to give a command in [-1, 1] for each action dimension."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bellflow.config import Recipe
from bellflow.learning.networks import Layer, Network, forward, join, new_network
from bellflow.learning.scaling import Scale
from bellflow.types import Array

_LOG_STD_RANGE = -5.0, 2.0
_SPREAD_OFFSET = 0.4
"""Starts the deviation near 1, where the squashed command is close to uniform."""
_PROJECTED_LOG_STD = -1.2
_AT_BOUND = 0.995
_LOG_SQRT_2_PI = 0.5 * float(np.log(2 * np.pi))


class Gaussian(NamedTuple):
    """The law of the command before squashing."""

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        """The command without noise."""
        return self.mean.__array_namespace__().tanh(self.mean)

    def sample(self, noise: Array) -> tuple[Array, Array]:
        """The command that standard normal `noise` gives, and its log density."""
        xp = self.mean.__array_namespace__()
        unsquashed = self.mean + xp.exp(self.log_std) * noise
        command = xp.tanh(unsquashed)
        log_slope = 2 * (xp.log(1 + xp.abs(command)) - xp.abs(unsquashed))  # log(1 - tanh^2), never -inf
        log_density = -0.5 * noise**2 - _LOG_SQRT_2_PI - self.log_std - log_slope
        return command, log_density.sum(-1)

    def kl(self, other: Gaussian) -> Array:
        """KL(self || other) for each dimension. Squashing leaves it unchanged; projecting cannot raise it."""
        xp = self.mean.__array_namespace__()
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) * xp.exp(-other.log_std)
        return 0.5 * (xp.exp(2 * log_ratio) + shift**2 - 1) - log_ratio

    def miss(self, command: Array) -> Array:
        """How far the mean is from giving `command`. One at a bound is given by any mean beyond it."""
        xp = self.mean.__array_namespace__()
        error = self.mean - self._unsquash(command.clip(-_AT_BOUND, _AT_BOUND))
        return xp.where((xp.abs(command) >= _AT_BOUND) & (error * command > 0), 0, error)

    def _unsquash(self, command: Array) -> Array:
        return self.mean.__array_namespace__().atanh(command)


class ProjectedGaussian(Gaussian):
    """The paper's policy: clipped to the bounds. Its density is that before clipping."""

    def mode(self) -> Array:
        return self.mean.clip(-1, 1)

    def sample(self, noise: Array) -> tuple[Array, Array]:
        command = (self.mean + self.mean.__array_namespace__().exp(self.log_std) * noise).clip(-1, 1)
        return command, (-0.5 * noise**2 - _LOG_SQRT_2_PI - self.log_std).sum(-1)

    def _unsquash(self, command: Array) -> Array:
        return command


def new_actor(rng: np.random.Generator, state_size: int, action_size: int, recipe: Recipe) -> Network:
    """A projected policy's deviation is constant, so its actor has no second head."""
    heads = [action_size] * (2 if recipe.policy == "squashed" else 1)
    return new_network(rng, [state_size, recipe.agent_width, recipe.agent_width], heads, head_gain=0.01)


def distribution(actor: Network, state: Array) -> Gaussian:
    xp = state.__array_namespace__()
    mean, *spread = forward(actor, state)
    if not spread:
        return ProjectedGaussian(mean, xp.full_like(mean, _PROJECTED_LOG_STD))
    low, high = _LOG_STD_RANGE
    return Gaussian(mean, low + (high - low) / 2 * (1 + xp.tanh(spread[0] + _SPREAD_OFFSET)))


def with_constant_std(actor: Network, std: float) -> Network:
    (low, high), (mean, *spread) = _LOG_STD_RANGE, actor.heads
    bias = np.atanh(2 * (np.log(std) - low) / (high - low) - 1) - _SPREAD_OFFSET
    return actor._replace(heads=(mean, *(Layer(0 * head.weight, np.full_like(head.bias, bias)) for head in spread)))


def next_noise(rng: np.random.Generator, shape: tuple[int, ...], previous: Array, correlation: float) -> Array:
    """Standard normal noise that follows `previous`, if there is any.

    Independent noise averages out within a few steps; noise that persists moves a system somewhere new.
    """
    fresh = rng.standard_normal(shape, np.float32)
    return fresh if previous is None else correlation * previous + (1 - correlation**2) ** 0.5 * fresh


def noise_stream(rng: np.random.Generator, shape: tuple[int, ...], correlation: float) -> Iterator[Array]:
    noise = None
    while True:
        yield (noise := next_noise(rng, shape, noise, correlation))


def agent_state(scale: Scale, observation: Array, memory: Array) -> Array:
    """What the agent sees. `memory` is the previous action under a rate limit, and otherwise has no columns."""
    return join(scale.state(observation), memory.astype(np.float32))


class Policy(NamedTuple):
    """An actor with the scale it reads observations in. It holds NumPy arrays, so acting never compiles."""

    actor: Network
    scale: Scale

    def __call__(self, observation: Array, memory: Array) -> Gaussian:
        return distribution(self.actor, agent_state(self.scale, observation, memory))

    def rescaled(self, scale: Scale) -> Policy:
        """The same policy, reading observations in another scale."""
        (weight, bias), *later = self.actor.hidden
        read, rest = np.split(weight, [len(scale.mean)])
        first = Layer(
            np.vstack([read * (scale.std * self.scale.gain)[:, None], rest]).astype(np.float32),
            (bias + self.scale.standardise(scale.mean) @ read).astype(np.float32),
        )
        return Policy(self.actor._replace(hidden=(first, *later)), scale)
