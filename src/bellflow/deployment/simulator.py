"""The learned model as a Gymnasium environment."""

import copy
from typing import Any

import gymnasium

from bellflow.deployment.world_model import WorldModel
from bellflow.errors import UsageError
from bellflow.types import Array, Observation, Transitions

_DEFAULT_EPISODE_STEPS = 1_000


class Simulator(gymnasium.Env[Observation, Array]):
    """Episodes start at real first observations, and are cut where real ones were."""

    def __init__(self, model: WorldModel, transitions: Transitions, max_episode_steps: int | None) -> None:
        self._model = model
        self._observations, self._actions = model.interface
        self.observation_space = copy.deepcopy(self._observations.space)
        self.action_space = copy.deepcopy(self._actions.space)
        self._starts = transitions["observation"][transitions["step"] == 0]
        if not len(self._starts):
            raise UsageError("The simulator starts from the run's transitions.bin, which is missing or empty.")
        cut_lengths = transitions["step"][transitions["truncated"]] + 1
        self.max_episode_steps = max_episode_steps or int(cut_lengths.max(initial=0)) or _DEFAULT_EPISODE_STEPS
        self._observation: Array = None
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """`options={"observation": ...}` starts from a chosen observation."""
        super().reset(seed=seed)
        if options and "observation" in options:
            self._observation = self._observations.flatten(options["observation"])
        else:
            self._observation = self._observations.clip(self.np_random.choice(self._starts))
        self._steps = 0
        return self._observations.unflatten(self._observation), {}

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._observation is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        action = self._actions.flatten(action).clip(self._actions.low, self._actions.high)
        predicted, reward, terminated = self._model.sample(self._observation, action, self.np_random)
        observation = self._observations.unflatten(predicted)
        self._observation = self._observations.flatten(observation)  # discrete parts go on from whole values
        self._steps += 1
        return observation, reward, terminated, self._steps >= self.max_episode_steps, {}
