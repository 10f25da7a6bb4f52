"""What a task takes and gives: its two spaces, and how they are written down without a pickle."""

from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from bellflow.config import Config
from bellflow.errors import UsageError
from bellflow.io.actions import ActionCodec
from bellflow.io.columns import Columns
from bellflow.io.observations import MAX_OBSERVATION_SIZE, ObservationCodec
from bellflow.learning.history import History
from bellflow.types import Array, Sizes

_NO_COLUMNS = Columns()


class Interface(NamedTuple):
    observations: ObservationCodec
    actions: ActionCodec
    history: History
    columns: Columns
    """What the user's tables call things."""

    @classmethod
    def of(
        cls,
        observation_space: Any,
        action_space: Any,
        config: Config,
        command_range: Array = None,
        columns: Columns = _NO_COLUMNS,
    ) -> Self:
        observations = ObservationCodec(observation_space, columns.state)
        actions = ActionCodec(action_space, config, command_range)
        history = History(observations.size, actions.size, config.history)
        if history.size > MAX_OBSERVATION_SIZE:
            raise UsageError(
                f"With a history of {config.history}, the state holds {history.size:,} numbers; the limit is "
                f"{MAX_OBSERVATION_SIZE:,}. Shorten the history."
            )
        return cls(observations, actions, history, columns)

    @classmethod
    def from_json(cls, stored: dict[str, Any], config: Config) -> Self:
        names = {role: tuple(name) if isinstance(name, list) else name for role, name in stored["columns"].items()}
        observations, actions = _build(stored["observation"]), _build(stored["action"])
        return cls.of(observations, actions, config, np.array(stored["command_range"]), Columns(**names))  # type: ignore[arg-type]

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": _describe(self.observations.space),
            "action": _describe(self.actions.space),
            "command_range": self.actions.command_range.tolist(),
            "observation_names": self.observations.names,
            "columns": asdict(self.columns),
        }

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.history.size, self.observations.size, self.actions.size, self.actions.memory_size)

    @property
    def remembers(self) -> bool:
        """Whether an action depends on earlier steps."""
        return bool(self.actions.memory_size or self.history.length > 1)

    @property
    def action_names(self) -> list[str]:
        return list(self.columns.action) or [f"action[{index}]" for index in range(self.actions.size)]

    def under(self, config: Config, columns: Columns = _NO_COLUMNS) -> Interface:
        """The same spaces and commands, for a run that continues this one's. It may learn of further `columns`."""
        own_spaces, named = (self.observations.space, self.actions.space), self.columns.completed_by(columns)
        new = Interface.of(*own_spaces, config, self.actions.command_range, named)
        if new.sizes != self.sizes:
            raise UsageError("Under --init, the history cannot change, nor can a max_action_change be added.")
        return new

    def require_match(self, env: Any) -> None:
        """Refuse an environment in which this interface's numbers would mean something else."""
        self._require_observations(env)
        if env.action_space != self.actions.space:
            raise UsageError(
                f"This environment takes {env.action_space}, but the run was trained on "
                f"{self.actions.space}. Give the environment that the run was trained on."
            )

    def lent_to(self, env: Any, config: Config) -> Interface:
        """An interface that came from logs, in the form that `env` uses."""
        space = self.observations_in(env)
        return Interface.of(space, env.action_space, config, self.actions.command_range, self.columns)

    def observations_in(self, env: Any) -> Any:
        """The space in which `env` shows what a log does. Columns fit any space of their size."""
        space, own = env.observation_space, self.observations.space
        if not isinstance(own, spaces.Box):
            self._require_observations(env)
            space = own
        sizes = ObservationCodec(space).size, int(np.prod(env.action_space.shape or 1))
        if sizes != (self.observations.size, self.actions.size):
            raise UsageError(
                f"This environment has {sizes[0]} observations and {sizes[1]} actions, but the log has "
                f"{self.observations.size} and {self.actions.size}. Give the environment that the log came from."
            )
        return space

    def _require_observations(self, env: Any) -> None:
        found, own = (ObservationCodec(space).names for space in (env.observation_space, self.observations.space))
        if sorted(found) != sorted(own):
            raise UsageError(
                f"This environment observes {env.observation_space}, but the run was trained on "
                f"{self.observations.space}. Give the environment that the run was trained on."
            )


def _describe(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[key, _describe(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [_describe(part) for part in space]}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": np.array(space.n).tolist()}
    return {"kind": "Box", "low": space.low.tolist(), "high": space.high.tolist(), "dtype": space.dtype.name}


def _build(stored: dict[str, Any]) -> spaces.Space[Any]:
    match stored["kind"]:
        case "Dict":
            # Pairs keep their order; Gymnasium would sort a dict.
            return spaces.Dict([(key, _build(part)) for key, part in stored["parts"]])
        case "Tuple":
            return spaces.Tuple([_build(part) for part in stored["parts"]])
        case "Discrete":
            return spaces.Discrete(stored["n"], start=stored["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored["n"], start=stored["start"])
        case "MultiBinary":
            return spaces.MultiBinary(stored["n"])
        case _:
            low, high = (np.array(stored[bound], stored["dtype"]) for bound in ("low", "high"))
            return spaces.Box(low, high, dtype=stored["dtype"])
