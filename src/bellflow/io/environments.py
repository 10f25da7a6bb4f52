"""Making an environment, telling what kind it is, and refusing one that cannot work."""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from typing import Any

import gymnasium

from bellflow.errors import UsageError, describe, install_command, missing_extra
from bellflow.io.user_code import import_module

_SIMULATOR_MODULES = ("gymnasium.envs.", "shimmy.dm_control", "bellflow.")
OLD_API_CURE = (
    "Follow the Gymnasium API: reset(seed=None, options=None) returns (observation, info), and step(action) "
    "returns (observation, reward, terminated, truncated, info)."
)


@contextmanager
def opened(env: Any, kwargs: Mapping[str, Any]) -> Iterator[Any]:
    """An environment from an id, a function that makes one, or itself. Only one made here is closed here."""
    if is_instance(env):
        _require_supported(env)
        yield env
        return
    made = _make(env, kwargs)
    try:
        _require_supported(made)
        yield made
    finally:
        if hasattr(made, "close"):
            made.close()


def is_instance(env: Any) -> bool:
    return not isinstance(env, str | type) and (hasattr(env, "step") or not callable(env))


def class_name(env: Any) -> str:
    """Of the environment under all wrappers."""
    kind = type(getattr(env, "unwrapped", env))
    return f"{kind.__module__}.{kind.__qualname__}"


def is_known_simulator(env: Any) -> bool:
    return class_name(env).startswith(_SIMULATOR_MODULES)


def time_limit(env: Any, action_repeat: int) -> int | None:
    """The shortest limit that the environment's TimeLimit wrappers set, in held actions."""
    limits = [layer._max_episode_steps for layer in _layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]
    return -(-min(limits) // action_repeat) if limits else None


def registration(env: Any) -> tuple[str, dict[str, Any]] | None:
    """The id and keyword arguments that make this environment again, if any do."""
    spec = getattr(env, "spec", None)
    if spec is None or spec.additional_wrappers or spec.id not in gymnasium.registry:
        return None
    kwargs = dict(spec.kwargs)
    if spec.max_episode_steps != gymnasium.registry[spec.id].max_episode_steps:
        kwargs["max_episode_steps"] = spec.max_episode_steps or -1
    return (spec.id, kwargs) if is_json(kwargs) else None


def is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError, ValueError:
        return False
    return True


def _make(env: Any, kwargs: Mapping[str, Any]) -> Any:
    maker = _maker(env) if isinstance(env, str) else env
    try:
        return maker(**kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        if "mujoco" in str(error).lower():
            raise missing_extra(env, "mujoco") from error
        raise UsageError(f"Cannot make the environment {env!r}: {error}") from error
    except gymnasium.error.UnregisteredEnv as error:
        raise UsageError(f"{error} For your own environment, write module:Id or module:Class.") from error
    except Exception as error:
        raise UsageError(f"Cannot make the environment {env!r}: {describe(error)}") from error


def _maker(name: str) -> Any:
    module, _, env_id = name.rpartition(":")
    if module and callable(maker := getattr(import_module(module), env_id, None)):
        return maker
    if env_id.startswith("dm_control/"):
        try:
            import dm_control  # noqa: F401

            with redirect_stdout(StringIO()):  # it prints that the mazes are missing
                import shimmy  # noqa: F401
        except ImportError as error:
            raise UsageError(
                f"{name} needs dm_control, without its dependency labmaze, which has no build for this Python. "
                f"Run: {install_command('dm-control')} && pip install --no-deps dm_control"
            ) from error
    # Bellflow makes its own checks, and names the step at which one fails.
    return lambda **kwargs: gymnasium.make(env_id, **{"disable_env_checker": True, **kwargs})


def _require_supported(env: Any) -> None:
    if isinstance(env, gymnasium.vector.VectorEnv) or hasattr(env, "num_envs"):
        raise UsageError(
            "This is a vector environment. Give a single one, from gymnasium.make rather than make_vec."
        )
    for part in ("observation_space", "action_space", "reset", "step"):
        if getattr(env, part, None) is None:
            raise UsageError(f"The environment has no {part}. Give a Gymnasium id or a gymnasium.Env.")
    if _returns_four_values(env):
        raise UsageError(f"The environment's step returns four values, as in the old Gym. {OLD_API_CURE}")


def _layers(env: Any) -> Iterator[Any]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def _returns_four_values(env: Any) -> bool:
    """Read the user's outermost `step`, since calling it to find out would move real hardware."""
    steps = (layer.step for layer in _layers(env))
    step = next((step for step in steps if not step.__module__.startswith("gymnasium.")), None)
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(step)))  # type: ignore[arg-type]
    except OSError, TypeError, SyntaxError:
        return False
    returned = [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]
    return bool(returned) and all(
        isinstance(value, ast.Tuple)
        and len(value.elts) == 4
        and not any(isinstance(item, ast.Starred) for item in value.elts)
        for value in returned
    )
