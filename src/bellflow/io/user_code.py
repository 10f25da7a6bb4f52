"""Finding the user's modules and functions, and checking them before any real step."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp

from bellflow.config import Config
from bellflow.errors import UsageError, describe
from bellflow.io.interface import Interface
from bellflow.messages import notify
from bellflow.types import Array, UserFunctions

GIVEN_IN_PYTHON = "<given in Python>"
"""Stands in a run's settings for a function that no name can bring back."""


def import_module(name: str) -> ModuleType:
    """Import a module, which may lie in the current folder, and say so: importing runs its code."""
    notify(f"Importing module {name}.")
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    try:
        importlib.invalidate_caches()
        return importlib.import_module(name)
    except Exception as error:
        raise UsageError(
            f"Cannot import module {name!r}: {describe(error)}. It must be installed or lie in the current folder."
        ) from error


def name_of(function: Callable[..., Any]) -> str:
    """The module:function name that leads back to `function` from another process, if there is one."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
    importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is function
    return f"{module}:{name}" if importable else GIVEN_IN_PYTHON


def find_function(setting: str, config: Config, given: Mapping[str, Any]) -> Callable[..., Any] | None:
    """The function that `setting` names, unless it is among those `given`."""
    name = getattr(config, setting)
    if callable(given.get(setting)):
        if name is None:
            raise UsageError(f"This run has no {setting}, and one cannot be added to it. Start a new run.")
        return given[setting]
    if name is None:
        return None
    if name == GIVEN_IN_PYTHON:
        raise UsageError(f"This run's {setting} has no importable name. Pass it again, from Python: {setting}=...")
    module, _, attribute = name.partition(":")
    function = getattr(import_module(module), attribute, None) if attribute else None
    if not callable(function):
        raise UsageError(f"{setting} = {name!r} names no function. Write it as module:function.")
    return function


def find_functions(
    config: Config, given: Mapping[str, Any], settings: Sequence[str] = UserFunctions._fields
) -> UserFunctions:
    return UserFunctions(**{setting: find_function(setting, config, given) for setting in settings})


@dataclass(frozen=True)
class BatchedRule:
    """A user's reward or termination function of one transition, applied to batches of flat rows."""

    function: Callable[..., Any]
    interface: Interface = field(repr=False)

    def __call__(self, observation: Array, action: Array, next_observation: Array) -> Array:
        def one(observation: Array, action: Array, next_observation: Array) -> Array:
            before, after = (
                self.interface.observations.unflatten(flat, native=False)
                for flat in (observation, next_observation)
            )
            result = self.function(before, action.reshape(self.interface.actions.space.shape), after)
            return jnp.asarray(result, jnp.float32).reshape(())

        return jax.vmap(one)(observation, action, next_observation)


def batched_rule(setting: str, function: Callable[..., Any] | None, interface: Interface) -> BatchedRule | None:
    if function is None:
        return None
    rule = BatchedRule(function, interface)
    observations, actions = jnp.zeros((2, interface.sizes.observation)), jnp.zeros((2, interface.sizes.action))
    try:
        jax.eval_shape(rule, observations, actions, observations)
    except Exception as error:
        raise UsageError(
            f"{setting} cannot run inside the model: {describe(error)}. It must take one (observation, action, "
            "next_observation), return one number, and use jax.numpy: jnp.where in place of `if`, & and | in "
            "place of `and` and `or`, and no float() or NumPy functions."
        ) from error
    return rule
