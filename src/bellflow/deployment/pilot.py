"""A policy in charge from step to step, with whatever it must remember."""

from typing import NamedTuple

import numpy as np

from bellflow.errors import UsageError
from bellflow.io.interface import Interface
from bellflow.learning.policy import Policy
from bellflow.types import Array


class Memory(NamedTuple):
    action: Array
    observation: Array = None
    """With its history. None before an episode's first."""


class Pilot:
    """Takes what is sensed and gives actions, as flat float64 rows."""

    def __init__(self, interface: Interface, policy: Policy) -> None:
        self._actions, self._history, self._policy = interface.actions, interface.history, policy
        self.remembers = interface.remembers
        self.memory = Memory(self._actions.rest)

    def __call__(self, sensed: Array, noise: Array = None, episode_start: Array = None) -> Array:
        """`episode_start` marks the rows of a batch that forget."""
        shape = (*sensed.shape[:-1], self._actions.size)
        observation, previous = sensed, self.memory.action
        if previous.shape != shape:
            if self.memory.observation is not None or previous.ndim > 1:
                if episode_start is None or not np.all(episode_start):
                    raise UsageError("The batch size changed within an episode. Call reset() first.")
                self.memory = Memory(self._actions.rest)
            previous = np.broadcast_to(self.memory.action, shape)
        if self.remembers:
            observation = self._history.start(sensed, self._actions.rest)
            starts = np.reshape(episode_start, (*shape[:-1], 1)) if episode_start is not None else False
            if self.memory.observation is not None:
                going_on = self._history.push(self.memory.observation, previous, sensed)
                observation = np.where(starts, observation, going_on)
            previous = np.where(starts, self._actions.rest, previous)
        action = self._actions.chosen_by(self._policy, observation, previous, noise)
        if self.remembers:
            self.memory = Memory(action, observation)
        return action
