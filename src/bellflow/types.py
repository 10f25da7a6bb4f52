"""Vocabulary shared by all layers."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

type Array = Any
"""A NumPy or JAX array. Much of the code serves both, so that acting needs no compilation."""

type Observation = Any
"""An observation as the environment gives it: an array, or dicts and tuples of arrays."""

type Transitions = np.ndarray
"""Real transitions, one record each, with the fields of `bellflow.io.journal.record_dtype`."""


type Method = Literal["online", "offline", "fit", "bc", "gail"]
"""How a run learns."""
IMITATION: tuple[Method, ...] = "bc", "gail"


class Sizes(NamedTuple):
    observation: int
    """With any history."""
    sensed: int
    action: int
    memory: int
    """Of the previous action, under a rate limit."""


class UserFunctions(NamedTuple):
    """The user's code that a run calls. Each field is described under the setting of the same name."""

    reward_fn: Callable[[Observation, Array, Observation], Array] | None = None
    termination_fn: Callable[[Observation, Array, Observation], Array] | None = None
    controller: Callable[[Observation], Array] | None = None
    observation_check: Callable[[Observation], bool] | None = None


RULES = "reward_fn", "termination_fn"
"""The user's functions that learning calls. The others only touch an environment."""


class Actor(IntEnum):
    """What chose a real action."""

    RANDOM = 0
    CONTROLLER = 1
    POLICY = 2
    LOG = 3
    """Unknown: the row came from a log or an earlier run."""


class Use(IntEnum):
    """What a run that learns from logs does with a row."""

    TRAINING = 0
    STOPPING = 1
    """Says when to stop fitting."""
    TESTING = 2


class Phase(IntEnum):
    """The uses of randomness. Each has its own stream, so that none can shift another."""

    WEIGHTS = 0
    RESET = 1
    ACT = 2
    FIT = 3
    IMPROVE = 4
    CLONE = 5
    AUDIT = 6
    RECORD = 7
    DISCRIMINATE = 8

    def rng(self, seed: int, index: int = 0) -> np.random.Generator:
        """The generator of one round, episode or step. Nothing carries over, so nothing needs saving."""
        return np.random.default_rng([self.value, index, seed])
