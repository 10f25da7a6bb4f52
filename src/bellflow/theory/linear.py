"""Linear-Gaussian systems under linear feedback. Their states stay Gaussian, so returns are exact."""

import math
from dataclasses import dataclass

import numpy as np

from bellflow.theory.hypotheses import horizon
from bellflow.types import Array


@dataclass(frozen=True)
class LinearPolicy:
    """action = -gain @ state + noise * N(0, I)."""

    gain: Array
    noise: float = 0.0


@dataclass(frozen=True)
class LinearSystem:
    """state' = a @ state + b @ action + noise * N(0, I), from N(0, start_std^2 I).

    The reward, exp(-|state|^2 / 2), lies in [0, 1] and is Lipschitz, as the bounds require.
    """

    a: Array
    b: Array
    noise: float = 0.0
    start_std: float = 1.0

    reward_lipschitz = math.exp(-0.5)

    def mean_step(self, state: Array, action: Array) -> Array:
        return state @ self.a.T + action @ self.b.T

    @staticmethod
    def reward(state: Array) -> Array:
        return np.exp(-np.square(state).sum(-1) / 2)

    def covariances(self, policy: LinearPolicy, steps: int) -> Array:
        """The state's covariance at each step. Its mean is always 0."""
        closed_loop, identity = self.a - self.b @ policy.gain, np.eye(len(self.a))
        added = policy.noise**2 * self.b @ self.b.T + self.noise**2 * identity
        found = [self.start_std**2 * identity]
        for _ in range(steps - 1):
            found.append(closed_loop @ found[-1] @ closed_loop.T + added)
        return np.stack(found)

    def expected_rewards(self, policy: LinearPolicy, steps: int) -> Array:
        return np.linalg.det(np.eye(len(self.a)) + self.covariances(policy, steps)) ** -0.5

    def expected_return(self, policy: LinearPolicy, gamma: float, steps: int | None = None) -> float:
        """Over `steps` steps, or until the discount leaves nothing."""
        steps = steps or math.ceil(35 * horizon(gamma))
        return float(gamma ** np.arange(steps) @ self.expected_rewards(policy, steps))

    def lipschitz(self) -> tuple[float, float]:
        """The constants in the state and in the action."""
        return float(np.linalg.norm(self.a, 2)), float(np.linalg.norm(self.b, 2))


def double_integrator(interval: float = 0.1) -> LinearSystem:
    """The paper's Eq. 11: position and velocity under an acceleration held for `interval` seconds."""
    return LinearSystem(a=np.array([[1, interval], [0, 1]]), b=np.array([[interval**2 / 2], [interval]]))
