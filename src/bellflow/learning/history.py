"""Observations that carry their recent past, for systems whose sensors do not show the whole state."""

from dataclasses import dataclass

import numpy as np

from bellflow.learning.networks import join
from bellflow.types import Array


@dataclass(frozen=True)
class History:
    """What is sensed now; then for each earlier step, latest first, how that changed and the action taken.

    Changes say the same as earlier observations would, without being nearly equal to each other.
    """

    sensed: int
    action: int
    length: int

    @property
    def size(self) -> int:
        return self.sensed + (self.length - 1) * (self.sensed + self.action)

    def start(self, sensed: Array, rest: Array) -> Array:
        """Before an episode, the system is taken to have stood still under the action `rest`."""
        past = np.tile(np.append(np.zeros(self.sensed), rest), (*sensed.shape[:-1], self.length - 1))
        return join(sensed, past)

    def push(self, observation: Array, action: Array, sensed: Array) -> Array:
        """The observation after `action` led to `sensed`."""
        if self.length == 1:
            return sensed
        return join(sensed, self.past_after(observation, action, sensed - observation[..., : self.sensed]))

    def past_after(self, observation: Array, action: Array, change: Array) -> Array:
        return join(change, action, observation[..., self.sensed :])[..., : self.size - self.sensed]
