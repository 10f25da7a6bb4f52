"""Dynamics that are worth less where the model has little to go on."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from bellflow.learning.dynamics import Dynamics, Imagined, Wrapper
from bellflow.learning.model import Predictor
from bellflow.learning.networks import join
from bellflow.types import Array

_FREE_DEVIATIONS = 0.3
_PER_DEVIATION_BEYOND = 30.0


def disagreement(one: Array, other: Array) -> Array:
    """Between two members' mean outcomes."""
    return (((one - other) ** 2).mean(-1) + 1e-12) ** 0.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Doubting(Wrapper):
    """A step that leaves the data may end the episode as the worst outcome: a log cannot show what ends there.

    It leaves as far as it passes the data's `bounds`, or as the members disagree more than is `usual` in the data.
    """

    inner: Dynamics
    predictor: Predictor
    usual: Array
    bounds: Array
    """[2, state]: the lowest and highest standardised values."""
    worst_value: Array
    weight: Array

    def step(self, state: Array, command: Array, noise: Array, pick: Array) -> Imagined:
        step, inputs = self.inner.step(state, command, noise, pick), join(state, command)
        means = (self.predictor.outcome(inputs, index)[0] for index in (pick, (pick + 1) % self.predictor.size))
        doubt = jnp.maximum(disagreement(*means) / self.usual - 1, 0)
        beyond = jnp.abs(step.next_state - step.next_state.clip(*self.bounds)).sum(-1)
        stays = 1 / (1 + self.weight * (doubt + _PER_DEVIATION_BEYOND * beyond))
        end_value = stays * step.end_value + (1 - stays) * self.worst_value
        return step._replace(survival=stays * step.survival, end_value=end_value)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Homing(Wrapper):
    """Charges for the squared distance from the state `home`."""

    inner: Dynamics
    home: Array
    weight: Array

    def step(self, state: Array, command: Array, noise: Array, pick: Array) -> Imagined:
        step = self.inner.step(state, command, noise, pick)
        excess = jnp.maximum(jnp.abs(step.next_state - self.home) - _FREE_DEVIATIONS, 0)
        return step._replace(reward=step.reward - self.weight * (excess**2).mean(-1))
