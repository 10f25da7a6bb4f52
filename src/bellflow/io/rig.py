"""The only code that touches an environment: it checks all that comes back, and leaves it safe."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from bellflow.config import Config
from bellflow.errors import EnvironmentFailure, UsageError, describe
from bellflow.io.environments import OLD_API_CURE
from bellflow.io.interface import Interface
from bellflow.io.interrupts import Interrupts
from bellflow.messages import notify
from bellflow.types import Array, Observation


class Outcome(NamedTuple):
    next_observation: Array
    reward: float
    terminated: bool
    truncated: bool


@contextmanager
def blamed_on(culprit: str) -> Iterator[None]:
    """Report whatever goes wrong in the block as the failure of `culprit`."""
    try:
        yield
    except UsageError as error:
        raise EnvironmentFailure(f"{culprit} gave a bad result: {error}") from error
    except Exception as error:
        raise EnvironmentFailure(f"{culprit} raised {describe(error)}.") from error


class Rig:
    """An environment on flat arrays. As a context manager, it sends the safe action on every exit."""

    def __init__(
        self,
        env: Any,
        interface: Interface,
        config: Config,
        observation_check: Callable[[Observation], bool] | None,
        interrupts: Interrupts,
        reads_rewards: bool = True,
    ) -> None:
        self._reads_rewards = reads_rewards
        self.interface = interface
        self.is_hardware = not config.simulator
        self.interrupts = interrupts
        self.max_episode_steps, self.action_repeat = config.max_episode_steps, config.action_repeat
        self.observation: Array = None
        self.previous_action: Array = interface.actions.rest
        self.episode_step = 0
        self.env = env
        self._observation_check = observation_check
        self._at_rest = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, cause: BaseException | None, _traceback: object) -> None:
        try:
            self.rest()
        except EnvironmentFailure as failure:
            if cause is None:
                raise
            notify(f"{failure} The safe action may not have arrived.")  # the first error is the one to raise

    def reset(self, seed: int, when: str) -> None:
        self._at_rest = False
        with blamed_on(f"The environment's reset, before {when},"):
            result = self.env.reset(seed=seed)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise UsageError(f"it is not (observation, info). {OLD_API_CURE}")
            self.observation = self.interface.history.start(self._flatten(result[0]), self.interface.actions.rest)
        self.previous_action, self.episode_step = self.interface.actions.rest, 0
        if not self.is_safe(when):
            raise EnvironmentFailure(
                f"observation_check rejects the observation that reset gave before {when}. "
                "Bring the system to a safe state first."
            )

    def step(self, action: Array, when: str) -> Outcome:
        """Hold the action for `action_repeat` steps, or until the episode ends or the user's check fails."""
        if not np.isfinite(action).all():
            raise EnvironmentFailure(f"The action for {when} is {action}, so it was not sent.")
        before, reward = self.observation, 0.0 if self._reads_rewards else np.nan
        for left in reversed(range(self.action_repeat)):
            with blamed_on(f"The environment, at {when},"):
                result = self.env.step(self.interface.actions.unflatten(action))
                if not isinstance(result, tuple | list) or len(result) != 5:
                    raise UsageError(f"step did not return five values. {OLD_API_CURE}")
                self.observation = self.interface.history.push(before, action, self._flatten(result[0]))
                if self._reads_rewards:
                    reward += _number("reward", result[1])
                terminated, truncated = map(_number, ("terminated", "truncated"), result[2:4], strict=True)
            if terminated or truncated or (left and not self.is_safe(when)):
                break
        self.previous_action = action
        self.episode_step += 1
        out_of_time = self.episode_step == self.max_episode_steps
        return Outcome(self.observation, reward, bool(terminated), bool(truncated) or out_of_time)

    def is_safe(self, when: str) -> bool:
        """Whether the latest observation passes the user's check."""
        if self._observation_check is None:
            return True
        with blamed_on(f"observation_check, at {when},"):
            verdict = self._observation_check(self.interface.observations.unflatten(self.observation))
            if np.asarray(verdict).dtype != bool:
                raise UsageError(f"it returned {verdict!r}, not True (safe) or False (end the episode).")
            return bool(np.all(verdict))

    def render(self) -> Array:
        with blamed_on("The environment's render"):
            frame = np.asarray(self.env.render())
            if frame.ndim != 3 or frame.dtype != np.uint8:
                raise UsageError("it is not an RGB picture, in bytes of shape (height, width, 3).")
        return frame

    def rest(self) -> None:
        """Send the safe action, if there is one and it was not the last thing sent."""
        safe = self.interface.actions.safe
        if safe is not None and not self._at_rest:
            with self.interrupts.held(), blamed_on("The environment, given the safe action,"):
                self.env.step(self.interface.actions.unflatten(safe))
                self._at_rest = True

    def end_episode(self) -> None:
        """Hardware goes on running between episodes, and must not be left with the policy's last action."""
        if self.is_hardware:
            self.rest()

    def _flatten(self, observation: Observation) -> Array:
        flat = self.interface.observations.flatten(observation)
        if flat.ndim > 1:
            raise UsageError(f"the observation has extra axes, {flat.shape[:-1]}, that its space lacks.")
        return flat


def _number(field: str, value: Any) -> float:
    try:
        number = np.asarray(value, np.float64).item()
    except TypeError, ValueError:
        number = np.nan
    if not np.isfinite(number):
        raise UsageError(f"{field} is {value}, not a finite number.")
    return number
