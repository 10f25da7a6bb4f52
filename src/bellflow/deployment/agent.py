"""The trained controller."""

from pathlib import Path

import numpy as np

from bellflow.config import Config
from bellflow.deployment.simulator import Simulator
from bellflow.deployment.world_model import WorldModel
from bellflow.errors import UsageError
from bellflow.io.run_folder import Run
from bellflow.learning.state import State
from bellflow.types import Array, Observation, Transitions


class Agent:
    """A run's policy and model. It takes and gives values in the environment's own form and units."""

    def __init__(self, run: Run, state: State) -> None:
        self.folder: Path = run.folder
        self.config: Config = run.config
        self.observation_space = run.interface.observations.space
        self.action_space = run.interface.actions.space
        self.run, self.state = run, state
        self._observations, self._actions = run.interface
        self._previous_action = self._actions.rest
        self._rng = np.random.default_rng(run.config.seed)

    def act(self, observation: Observation) -> Array:
        """The deterministic action for one observation, or for each of a batch.

        Under `max_action_change` the agent remembers its last action: call `reset` when an episode starts.
        """
        action = self.flat_action(self._observations.flatten(observation), self._previous_action)
        if self._actions.memory_size:
            self._previous_action = action
        return self._actions.unflatten(action)

    def reset(self, previous_action: Array = None) -> None:
        """Start an episode with the actuators at `previous_action`, or at rest."""
        given = previous_action is not None
        self._previous_action = self._actions.flatten(previous_action) if given else self._actions.rest

    def predict(
        self,
        observation: Observation,
        state: tuple[Array, ...] | None = None,
        episode_start: Array = None,
        deterministic: bool = False,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """Stable-Baselines3's call. `state` carries the previous action under `max_action_change`."""
        flat = self._observations.flatten(observation)
        previous = self._previous_action if state is None else state[0]
        if episode_start is not None and self._actions.memory_size:
            starts = np.reshape(episode_start, (*flat.shape[:-1], 1))
            previous = np.where(starts, self._actions.rest, previous)
        action = self.flat_action(flat, previous, explore=not deterministic)
        if not self._actions.memory_size:
            return self._actions.unflatten(action), None
        self._previous_action = action  # so that the limit holds for callers that drop the state
        return self._actions.unflatten(action), (action,)

    def flat_action(self, observation: Array, previous_action: Array, *, explore: bool = False) -> Array:
        """The policy on flat float64 rows, as they are stored, with no memory of its own."""
        shape = (*observation.shape[:-1], self._actions.size)
        if previous_action.shape != shape:
            if previous_action.ndim > 1:
                raise UsageError("The batch size changed within an episode. Call reset() first.")
            previous_action = np.broadcast_to(previous_action, shape)
        noise = self._rng.standard_normal(shape) if explore else None
        return self._actions.chosen_by(self.state.averaged_policy, observation, previous_action, noise)

    @property
    def model(self) -> WorldModel:
        """The learned dynamics, reward and termination."""
        if not self.state.rounds:
            raise UsageError(f"The run in {self.folder} has no model yet: it stopped in warm-up. Resume it.")
        return WorldModel(self.run.interface, self.state)

    def simulator(self) -> Simulator:
        """The learned model as a gymnasium.Env, with episodes that start where real ones did."""
        return Simulator(self.model, self.transitions(), self.config.max_episode_steps)

    def transitions(self) -> Transitions:
        """Every real transition of the run, as a NumPy record array."""
        return self.run.transitions()

    def __repr__(self) -> str:
        return f"Agent({str(self.folder)!r})"
