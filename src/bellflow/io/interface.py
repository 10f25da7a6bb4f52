"""What a task takes and gives: its two spaces, and how they are written down without a pickle."""

from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from bellflow.config import Config
from bellflow.errors import UsageError
from bellflow.io.actions import ActionCodec
from bellflow.io.observations import ObservationCodec
from bellflow.learning.state import Sizes


class Interface(NamedTuple):
    observations: ObservationCodec
    actions: ActionCodec

    @classmethod
    def of(cls, env: Any, config: Config) -> Self:
        return cls(ObservationCodec(env.observation_space), ActionCodec(env.action_space, config))

    @classmethod
    def from_json(cls, stored: dict[str, Any], config: Config) -> Self:
        return cls(ObservationCodec(_build(stored["observation"])), ActionCodec(_build(stored["action"]), config))

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": _describe(self.observations.space),
            "action": _describe(self.actions.space),
            "observation_names": self.observations.names,
        }

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.observations.size, self.actions.size, self.actions.memory_size)

    def require_match(self, env: Any) -> None:
        """Refuse an environment in which this interface's numbers would mean something else."""
        if sorted(ObservationCodec(env.observation_space).names) != sorted(self.observations.names):
            raise UsageError(
                f"This environment observes {env.observation_space}, but the run was trained on "
                f"{self.observations.space}. Give the environment that the run was trained on."
            )
        if env.action_space != self.actions.space:
            raise UsageError(
                f"This environment takes {env.action_space}, but the run was trained on "
                f"{self.actions.space}. Give the environment that the run was trained on."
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
