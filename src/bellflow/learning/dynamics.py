"""What the agent learns inside: any differentiable step from states and commands, and the learned one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from bellflow.learning.history import History
from bellflow.learning.model import Predictor
from bellflow.learning.networks import join
from bellflow.learning.scaling import Scale
from bellflow.types import Array

Rule = Callable[[Array, Array, Array], Array]
"""A user's function of batches of flat observations, actions and next observations, in the task's units."""

_TRAP_SHARE, _TRAP_HAZARD = 0.6, 0.1


class Imagined(NamedTuple):
    """A batch of model steps. The value of each is reward + gamma * (survival * V(next_state) + end_value)."""

    next_state: Array
    reward: Array
    survival: Array
    end_value: Array
    """The value after an ending, times its chance."""


class Dynamics(Protocol):
    """A JAX pytree that steps a batch. An exact system can stand in for the learned one."""

    @property
    def noise_size(self) -> int:
        """Standard normal numbers that each row of a step uses."""

    def step(self, state: Array, command: Array, noise: Array, pick: Array) -> Imagined:
        """`pick` is one random index of an ensemble member."""


class Wrapper:
    """Dynamics that alter the steps of others."""

    inner: Dynamics

    @property
    def noise_size(self) -> int:
        return self.inner.noise_size


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LearnedDynamics:
    """The model on standardised states, with rewards in the agent's units."""

    predictor: Predictor
    ending_values: Array
    """The value after termination, and after a failed observation check."""
    outcome_slope: Array
    outcome_offset: Array
    """Turn a standardised outcome into a change of state and the agent's reward."""
    has_traps: Array
    """Whether the second kind of ending stands for being stuck."""
    noise_gain: Array
    noise_mixer: Array | None
    """[source, column]: correlates the noise. Without one, each column has its own."""
    state_bounds: Array
    reward_bounds: Array
    """[2, ...]: the lowest and highest values that the model may give."""
    observation_scale: Scale
    action_scale: Scale
    reward_scale: Scale
    """These three translate for the history and the user's rules."""
    noise_slope: bool = field(metadata={"static": True})
    history: History = field(metadata={"static": True})
    reward_rule: Rule | None = field(metadata={"static": True})
    termination_rule: Rule | None = field(metadata={"static": True})

    @property
    def noise_size(self) -> int:
        return len(self.outcome_slope) - 1 if self.noise_mixer is None else len(self.noise_mixer)

    def step(
        self, state: Array, command: Array, noise: Array, pick: Array, ending_values: Array = None
    ) -> Imagined:
        """`ending_values` replace the usual two, and may differ from row to row."""
        mean, std = self.predictor.outcome(join(state, command), pick)
        outcome = mean * self.outcome_slope + self.outcome_offset
        spread = std * self.outcome_slope * self.noise_gain
        noise = noise if self.noise_mixer is None else noise @ self.noise_mixer
        scatter = (spread if self.noise_slope else jax.lax.stop_gradient(spread))[:, :-1] * noise
        next_state = self._moved(state, command, outcome[:, :-1] + scatter).clip(*self.state_bounds)
        reward = outcome[:, -1].clip(*self.reward_bounds)
        terminates, trips = self.predictor.ending_chances(next_state).T
        # A state that episodes also pass through freely is no trap.
        hazard = _TRAP_HAZARD * jnp.maximum(trips - _TRAP_SHARE, 0) / (1 - _TRAP_SHARE)
        trips = jnp.where(self.has_traps, hazard, trips)

        restore = self.observation_scale.restore
        transition = restore(state), self.action_scale.restore(command), restore(next_state)
        if self.reward_rule:
            reward = self.reward_scale.standardise(self.reward_rule(*transition))
        if self.termination_rule:
            # The rule gives the answer but has no slope; the classifier, fitted to it, lends one.
            terminates += jax.lax.stop_gradient(self.termination_rule(*transition) - terminates)

        terminal_value, unsafe_value = self.ending_values if ending_values is None else ending_values
        end_value = (1 - trips) * terminates * terminal_value + trips * unsafe_value
        return Imagined(next_state, reward, (1 - trips) * (1 - terminates), end_value)

    def _moved(self, state: Array, command: Array, change: Array) -> Array:
        if self.history.length == 1:
            return state + change
        sensed, scale = self.history.sensed, self.observation_scale
        action = self.action_scale.restore(command)
        past = self.history.past_after(scale.restore(state), action, change * scale.std[:sensed])
        return join(state[:, :sensed] + change, (past - scale.mean[sensed:]) * scale.gain[sensed:])


def reachable(previous: Array, max_change: Array) -> tuple[Array, Array]:
    """Middle and half-width of the actions in [-1, 1] that a rate limit allows after `previous`.

    Commands are spread over this range rather than clipped to it, so that they keep a density and a slope.
    """
    low, high = (previous - max_change).clip(-1, 1), (previous + max_change).clip(-1, 1)
    return (low + high) / 2, (high - low) / 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RateLimited(Wrapper):
    """Dynamics under a limit on how fast actions change. The previous action ends the state."""

    inner: Dynamics
    max_change: Array

    def step(self, state: Array, command: Array, noise: Array, pick: Array) -> Imagined:
        observed, previous = jnp.split(state, [state.shape[-1] - command.shape[-1]], axis=-1)
        middle, half_width = reachable(previous, self.max_change)
        action = middle + half_width * command
        step = self.inner.step(observed, action, noise, pick)
        return step._replace(next_state=join(step.next_state, action))
