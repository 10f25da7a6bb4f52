"""The linear systems as Gymnasium environments: bellflow/LinearGaussian-v0 and bellflow/DoubleIntegrator-v0."""

from typing import Any

import gymnasium
import numpy as np

from bellflow.theory.linear import LinearSystem, double_integrator
from bellflow.types import Array


class LinearEnv(gymnasium.Env[Array, Array]):
    """`system`'s exact returns hold for a policy that stays within `action_limit`."""

    def __init__(self, system: LinearSystem, action_limit: float) -> None:
        self.system, self._action_limit = system, action_limit
        state_size, action_size = system.b.shape
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (state_size,), np.float64)
        self.action_space = gymnasium.spaces.Box(-action_limit, action_limit, (action_size,), np.float64)
        self._state: Array = np.zeros(state_size)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.np_random.normal(0, self.system.start_std, len(self._state))
        return self._state.copy(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward = float(self.system.reward(self._state))
        mean = self.system.mean_step(self._state, np.clip(action, -self._action_limit, self._action_limit))
        self._state = self.np_random.normal(mean, self.system.noise)
        return self._state.copy(), reward, False, False, {}


def make_linear_gaussian(a: Array = 0.95, b: Array = 0.2, noise: float = 0.3, action_limit: float = 3) -> LinearEnv:
    return LinearEnv(LinearSystem(np.atleast_2d(a), np.atleast_2d(b), noise), action_limit)


def make_double_integrator(interval: float = 0.1, action_limit: float = 1) -> LinearEnv:
    return LinearEnv(double_integrator(interval), action_limit)
