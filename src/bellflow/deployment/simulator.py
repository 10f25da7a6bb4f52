"""The learned model as a Gymnasium environment."""

import copy
from typing import Any

import gymnasium

from bellflow.deployment.world_model import WorldModel
from bellflow.errors import UsageError
from bellflow.io.journal import longest_cut
from bellflow.types import Array, Observation, Transitions

_DEFAULT_EPISODE_STEPS = 1_000


class Simulator(gymnasium.Env[Observation, Array]):
    """Episodes start at real first observations, and are cut where real ones were."""

    def __init__(self, model: WorldModel, transitions: Transitions, max_episode_steps: int | None) -> None:
        self._model = model
        self._observations, self._actions = model.interface.observations, model.interface.actions
        self.observation_space = copy.deepcopy(self._observations.space)
        self.action_space = copy.deepcopy(self._actions.space)
        self._starts = transitions["observation"][transitions["step"] == 0, : self._observations.size]
        if not len(self._starts):
            raise UsageError("The simulator starts from the run's transitions.bin, which is missing or empty.")
        self.max_episode_steps = max_episode_steps or longest_cut(transitions) or _DEFAULT_EPISODE_STEPS
        self._observation: Array = None
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """`options={"observation": ...}` starts from a chosen observation."""
        super().reset(seed=seed)
        if options and "observation" in options:
            sensed = self._observations.flatten(options["observation"])
        else:
            sensed = self._observations.clip(self.np_random.choice(self._starts))
        self._observation = self._model.interface.history.start(sensed, self._actions.rest)
        self._steps = 0
        return self._observations.unflatten(self._observation), {}

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._observation is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        action = self._actions.flatten(action).clip(self._actions.low, self._actions.high)
        member = self.np_random.integers(self._model.predictor.size, size=1)
        predicted, reward, ends = self._model.sampled_step(
            self._observation[None], action[None], member, self.np_random
        )
        observation = self._observations.unflatten(predicted[0])
        sensed = self._observations.flatten(observation)  # discrete parts go on from whole values
        self._observation = self._model.interface.history.push(self._observation, action, sensed)
        self._steps += 1
        return observation, float(reward[0]), bool(ends[0]), self._steps >= self.max_episode_steps, {}
