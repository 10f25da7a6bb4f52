"""From the policy's commands in [-1, 1] to actions that keep every limit the user set."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from bellflow.config import Config
from bellflow.errors import UsageError
from bellflow.learning.dynamics import reachable
from bellflow.learning.policy import Policy
from bellflow.learning.scaling import Scale
from bellflow.types import Array

MAX_ACTION_SIZE = 128
_LARGEST_REAL_BOUND = 1e15


def is_unbounded(space: Any) -> bool:
    return isinstance(space, spaces.Box) and np.abs([space.low, space.high]).max() > _LARGEST_REAL_BOUND


class ActionCodec:
    """Actions are flat float64 rows in the environment's units, exactly representable in its dtype."""

    def __init__(self, space: spaces.Space[Any], config: Config, command_range: Array = None) -> None:
        """`command_range` holds the actions that -1 and 1 stand for, if logs or an earlier run settled that."""
        if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
            raise UsageError(
                f"The action space is {space}, but Bellflow needs continuous actions. Give the environment a "
                "gymnasium.spaces.Box of floats, with an ActionWrapper if its own actions are of another kind."
            )
        self.space = space
        self.size = math.prod(space.shape)
        if not 0 < self.size <= MAX_ACTION_SIZE:
            raise UsageError(f"The action holds {self.size:,} numbers; the limit is 1 to {MAX_ACTION_SIZE}.")

        self.low, self.high = self._bounds(config, command_range)
        self.command_range = np.array([self.low, self.high] if command_range is None else command_range)
        half_range = (self.command_range[1] - self.command_range[0]) / 2
        gain = np.divide(1, half_range, out=np.zeros(self.size), where=half_range > 0)
        self.scale = Scale(self.command_range[0] + half_range, half_range, gain)

        self.max_change = self._per_action(config, "max_action_change")
        if self.max_change is not None and (self.max_change <= 0).any():
            raise UsageError("max_action_change must be above 0.")
        self.safe = self._within_space(config, "safe_action")
        # What the actuators are taken to be doing when an episode starts.
        self.rest = (np.zeros(self.size) if self.safe is None else self.safe).clip(self.low, self.high)

    @property
    def memory_size(self) -> int:
        return 0 if self.max_change is None else self.size

    def memory(self, previous: Array) -> Array:
        """What the policy must know of the previous action: all of it under a rate limit, else nothing."""
        return self.scale.standardise(previous)[..., : self.memory_size]

    def chosen_by(self, policy: Policy, observation: Array, previous: Array, noise: Array = None) -> Array:
        """The policy's action under standard normal `noise`, or else its deterministic one."""
        law = policy(observation, self.memory(previous))
        return self.from_command(law.mode() if noise is None else law.sample(noise)[0], previous)

    def from_command(self, command: Array, previous: Array) -> Array:
        middle, half_width = self._reachable(previous)
        return self.constrain(self.scale.restore(middle + half_width * command), previous)

    def to_command(self, action: Array, previous: Array) -> Array:
        middle, half_width = self._reachable(previous)
        return ((self.scale.standardise(action) - middle) / np.maximum(half_width, 1e-12)).astype(np.float32)

    def constrain(self, action: Array, previous: Array) -> Array:
        """The nearest action that keeps the bounds and the rate limit, even after rounding to the dtype."""
        if self.max_change is not None:
            action = action.clip(*self._round_inwards(previous - self.max_change, previous + self.max_change))
        return action.clip(self.low, self.high).astype(self.space.dtype).astype(np.float64)

    def flatten(self, action: Any) -> Array:
        """A checked copy of one action or a batch."""
        try:
            value = np.array(action, np.float64, ndmin=len(self.space.shape))
        except TypeError, ValueError:
            raise UsageError(f"The action {action!r} is not an array of numbers.") from None
        batch_axes = value.ndim - len(self.space.shape)
        if value.shape[batch_axes:] != self.space.shape:
            raise UsageError(f"The action has shape {value.shape}, but its space has shape {self.space.shape}.")
        if not np.isfinite(value).all():
            raise UsageError(f"The action {value} is not finite.")
        return value.reshape(*value.shape[:batch_axes], self.size)

    def unflatten(self, action: Array) -> Array:
        return action.reshape(action.shape[:-1] + self.space.shape).astype(self.space.dtype)

    def _reachable(self, previous: Array) -> tuple[Array, Array]:
        if self.max_change is None:
            return 0.0, 1.0
        return reachable((previous - self.scale.mean) * self.scale.gain, self.max_change * self.scale.gain)

    def _bounds(self, config: Config, command_range: Array) -> tuple[Array, Array]:
        low, high = (self._within_space(config, name) for name in ("action_low", "action_high"))
        low = self.space.low.ravel().astype(np.float64) if low is None else low
        high = self.space.high.ravel().astype(np.float64) if high is None else high
        if command_range is not None:
            if (np.maximum(low, command_range[0]) - np.minimum(high, command_range[1]) > 1e-6 * np.abs(low)).any():
                raise UsageError(
                    f"The policy acts from {command_range[0]} to {command_range[1]}, outside the action limits, "
                    f"{low} to {high}. Are the log's actions in other units?"
                )
            low, high = np.clip(command_range, low, high)
        if max(np.abs(low).max(), np.abs(high).max()) > _LARGEST_REAL_BOUND:
            raise UsageError(
                f"The action space has no real bounds (low {low}, high {high}). Give the limits of the "
                "actuators with --action-low and --action-high (action_low= and action_high= in Python)."
            )
        if (low > high).any():
            raise UsageError(f"action_low {low} is above action_high {high}.")
        low, high = self._round_inwards(low, high)
        return np.minimum(low, high), high  # equal limits that the dtype cannot hold round past each other

    def _round_inwards(self, low: Array, high: Array) -> tuple[Array, Array]:
        near_low, near_high = low.astype(self.space.dtype), high.astype(self.space.dtype)
        near_low = np.where(near_low < low, np.nextafter(near_low, np.inf), near_low)
        near_high = np.where(near_high > high, np.nextafter(near_high, -np.inf), near_high)
        return near_low.astype(np.float64), near_high.astype(np.float64)

    def _per_action(self, config: Config, name: str) -> Array:
        given = getattr(config, name)
        if given is None:
            return None
        if len(given) not in (1, self.size):
            raise UsageError(f"{name} has {len(given)} numbers, but the action has {self.size}.")
        return np.resize(given, self.size)

    def _within_space(self, config: Config, name: str) -> Array:
        value = self._per_action(config, name)
        if value is not None and not self.space.contains(self.unflatten(value)):
            raise UsageError(f"{name} {value} lies outside the action space, {self.space}.")
        return value
