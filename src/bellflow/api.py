"""The public functions. Each imports what it needs when called, so `import bellflow` loads no JAX."""

from __future__ import annotations

import time
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bellflow.config import parse_config
from bellflow.errors import UsageError, unknown_name
from bellflow.messages import notify
from bellflow.types import UserFunctions

if TYPE_CHECKING:
    from bellflow.deployment.agent import Agent
    from bellflow.deployment.evaluation import Evaluation
    from bellflow.training.monitor import Callback

Folder = str | PathLike[str]


def train(
    env: Any,
    *,
    out: Folder | None = None,
    config: str | PathLike[str] | None = None,
    callback: Callback | None = None,
    eval_env: Any = None,
    progress: bool = True,
    **settings: Any,
) -> Agent:
    """Learn a controller online.

    Args:
        env: A Gymnasium id, `module:Id`, `module:Class`, an environment, or a function that makes one.
        out: The run's folder, which must not hold a run. By default, a new one under `runs/`.
        config: A TOML file of settings. Keyword arguments override it.
        callback: Called with a `Progress` for each row of metrics. Returning False stops training.
        eval_env: The second environment that `eval_every` uses, where Bellflow cannot make one.
        progress: Whether to show a progress bar.
        **settings: `steps`, `seed` and any other field of `Config`. Functions may be given as they are.
    """
    started = time.perf_counter()
    from bellflow.io.settings_file import read_settings
    from bellflow.training.online import Call, start_run

    from_file = {} if config is None else read_settings(Path(config))[0]
    call = Call(env, eval_env, callback, progress, started)
    return start_run(call, None if out is None else Path(out).expanduser(), from_file | settings)


def resume(
    run: Folder,
    *,
    steps: int | None = None,
    env: Any = None,
    callback: Callback | None = None,
    eval_env: Any = None,
    progress: bool = True,
    **functions: Any,
) -> Agent:
    """Carry on a stopped or finished run, to `steps` real steps in all.

    `env`, and functions such as `controller=`, are needed only if the run has no importable name for them.
    """
    started = time.perf_counter()
    from bellflow.training.online import Call, resume_run

    for name, function in functions.items():
        if name not in UserFunctions._fields:
            raise unknown_name("argument of resume", name, ["steps", "env", "callback", *UserFunctions._fields])
        if not callable(function):
            raise UsageError(f"{name} must be a function, not {function!r}.")
    call = Call(env, eval_env, callback, progress, started)
    return resume_run(call, Path(run).expanduser(), steps, functions)


def load(run: Folder) -> Agent:
    """A run's agent. It needs no environment, and runs no code that the run names."""
    from bellflow.deployment.agent import Agent
    from bellflow.io.run_folder import Run

    stored = Run.open(Path(run).expanduser())
    state = stored.load_state()
    if not state.rounds:
        notify(f"The run in {run} stopped in warm-up, so its policy is untrained.")
    return Agent(stored, state)


def evaluate(
    run: Folder,
    *,
    env: Any = None,
    episodes: int = 10,
    seed: int = 0,
    max_episode_steps: int | None = None,
    observation_check: Any = None,
) -> Evaluation:
    """The undiscounted return of a run's deterministic policy, under the run's limits and safeguards.

    Args:
        run: The run's folder.
        env: The environment, if not the one that the run names.
        episodes: How many to run. Episode i starts from `reset(seed=seed + i)`.
        seed: The first episode's seed.
        max_episode_steps: Where to cut episodes, if not where the run did.
        observation_check: The run's check, if it has no importable name.
    """
    from bellflow.deployment.evaluation import evaluate_agent

    parse_config({"seed": seed, "max_episode_steps": max_episode_steps})
    if episodes < 1:
        raise UsageError(f"episodes must be at least 1, not {episodes}.")
    return evaluate_agent(load(run), env, episodes, seed, max_episode_steps, observation_check)
