"""The trained controller."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from bellflow.config import Config
from bellflow.deployment.pilot import Memory, Pilot
from bellflow.deployment.simulator import Simulator
from bellflow.deployment.world_model import WorldModel
from bellflow.errors import UsageError
from bellflow.io.run_folder import VALIDATION, Run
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
        self.observation_names: list[str] = run.interface.observations.names
        self.action_names: list[str] = run.interface.action_names
        self._observations, self._actions = run.interface.observations, run.interface.actions
        self._pilot = Pilot(run.interface, state.averaged_policy)
        self._rng = np.random.default_rng(run.config.seed)

    def act(self, observation: Observation) -> Array:
        """The deterministic action for one observation, or for each of a batch. Columns may be given by name.

        Under `history` or `max_action_change` the agent remembers: call `reset` when an episode starts.
        """
        return self._actions.unflatten(self._pilot(self._observations.flatten(observation)))

    def reset(self, previous_action: Array = None) -> None:
        """Start an episode with the actuators at `previous_action`, or at rest."""
        given = previous_action is not None
        self._pilot.memory = Memory(self._actions.flatten(previous_action) if given else self._actions.rest)

    def predict(
        self,
        observation: Observation,
        state: tuple[Array, ...] | None = None,
        episode_start: Array = None,
        deterministic: bool = False,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """Stable-Baselines3's call. `state` carries what the agent remembers, for callers that hand it back."""
        flat = self._observations.flatten(observation)
        if state is not None:
            self._pilot.memory = Memory(*state)
        noise = None if deterministic else self._rng.standard_normal((*flat.shape[:-1], self._actions.size))
        action = self._actions.unflatten(self._pilot(flat, noise, episode_start))
        return action, self._pilot.memory if self._pilot.remembers else None

    @property
    def model(self) -> WorldModel:
        """The learned dynamics, reward and termination."""
        if self.run.method == "bc":
            raise UsageError(f"Cloning learns no model. `bellflow fit {self.folder}` fits one to the same rows.")
        if not self.state.has_model:
            raise UsageError(f"The run in {self.folder} has no model yet: it stopped too early. Resume it.")
        return WorldModel(self.run.interface, self.state)

    @property
    def validation(self) -> dict[str, Any] | None:
        """For a model fitted to logs: its errors on held-out rows, beside simple guesses'. See docs/logs.md."""
        path = self.folder / VALIDATION
        return json.loads(path.read_bytes()) if path.exists() else None

    def simulator(self) -> Simulator:
        """The learned model as a gymnasium.Env, with episodes that start where real ones did."""
        return Simulator(self.model, self.transitions(), self.config.max_episode_steps)

    def transitions(self) -> Transitions:
        """Every real transition of the run, as a NumPy record array."""
        return self.run.transitions()

    def __repr__(self) -> str:
        return f"Agent({str(self.folder)!r})"
