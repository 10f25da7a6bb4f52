"""The public functions. Each imports what it needs when called, so `import bellflow` loads no JAX."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bellflow.config import MAX_EPISODES, parse_config
from bellflow.errors import UsageError, unknown_name
from bellflow.messages import notify
from bellflow.types import UserFunctions

if TYPE_CHECKING:
    from bellflow.deployment.agent import Agent
    from bellflow.deployment.evaluation import Evaluation
    from bellflow.training.monitor import Callback
    from bellflow.trust.findings import Audit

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

    from_file, source_run = ({}, {}) if config is None else read_settings(Path(config).expanduser())
    if source_run and source_run.get("env") != env:
        from_file.pop("simulator", None)  # that run's simulator may have been a model of this rig
    call = Call(env, eval_env, callback, progress, started)
    return start_run(call, None if out is None else Path(out).expanduser(), from_file | settings)


def resume(
    run: Folder,
    *,
    steps: int | None = None,
    env: Any = None,
    simulator: bool | None = None,
    callback: Callback | None = None,
    eval_env: Any = None,
    progress: bool = True,
    **functions: Any,
) -> Agent:
    """Carry on a stopped or finished run, to `steps` real steps in all.

    `env`, and functions such as `controller=`, are needed only if the run has no importable name for them.
    An unknown `env` of another class than the run's is taken for hardware, unless `simulator` says otherwise.
    """
    started = time.perf_counter()
    from bellflow.training.online import Call, resume_run

    _require_functions(functions, "resume", ["steps", "env", "callback"])
    call = Call(env, eval_env, callback, progress, started)
    return resume_run(call, Path(run).expanduser(), steps, simulator, functions)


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
    simulator: bool | None = None,
    episodes: int = 10,
    seed: int = 0,
    max_episode_steps: int | None = None,
    observation_check: Any = None,
) -> Evaluation:
    """The undiscounted return of a run's deterministic policy, under the run's limits and safeguards.

    Args:
        run: The run's folder.
        env: The environment, if not the one that the run names.
        simulator: Whether it is one. An unknown class other than the run's is taken for hardware.
        episodes: How many to run. Episode i starts from `reset(seed=seed + i)`.
        seed: The first episode's seed.
        max_episode_steps: Where to cut episodes, if not where the run did.
        observation_check: The run's check, if it has no importable name.
    """
    from bellflow.deployment.evaluation import opened_rig, run_episodes

    parse_config({"seed": seed, "max_episode_steps": max_episode_steps})
    _require_count("episodes", episodes, 1)
    agent = load(run)
    with opened_rig(agent.run, env, simulator, max_episode_steps, observation_check) as rig:
        return run_episodes(agent, rig, episodes, seed)


def audit(
    run: Folder,
    *,
    env: Any = None,
    simulator: bool | None = None,
    episodes: int = 10,
    baseline_episodes: int | None = None,
    seed: int = 0,
    reward_range: Sequence[float] | None = None,
    **functions: Any,
) -> Audit:
    """Test a run's model on fresh episodes, and add the findings to its report.html.

    Args:
        run: The run's folder.
        env: The environment, if not the one that the run names.
        simulator: Whether it is one. An unknown class other than the run's is taken for hardware.
        episodes: Episodes of the deterministic policy. Episode i starts from `reset(seed=seed + i)`.
        baseline_episodes: Further episodes of the exploring policy that gathered the latest data, to compare
            with. By default as many again on a simulator, and none on hardware.
        seed: The first episode's seed.
        reward_range: The lowest and highest reward that a step can give. Guarantees need it.
        **functions: The run's `observation_check`, `reward_fn` or `termination_fn`, if it has no importable name.
    """
    from bellflow.auditing import audit_agent

    parse_config({"seed": seed})
    _require_functions(functions, "audit", ["env", "episodes", "baseline_episodes", "seed", "reward_range"])
    _require_count("episodes", episodes, 2)
    if baseline_episodes:
        _require_count("baseline_episodes, if not 0,", baseline_episodes, 2)
    limits = None
    if reward_range is not None:
        if len(reward_range) != 2 or not -math.inf < reward_range[0] < reward_range[1] < math.inf:
            raise UsageError(f"reward_range must be two finite numbers, the lower first, not {reward_range}.")
        limits = float(reward_range[0]), float(reward_range[1])
    return audit_agent(load(run), env, simulator, episodes, baseline_episodes, seed, limits, functions)


def bound(name: str, **inputs: Any) -> Any:
    """Evaluate one statement, such as `bound("theorem2", gamma=0.99, span=1, eps_m=0.001)`.

    docs/theory.md lists the names and inputs. A hypothesis that fails raises `HypothesisError`.
    """
    from bellflow.theory.catalogue import evaluate_statement

    return evaluate_statement(name, inputs)


def claims(out: str | PathLike[str] = "claims.png") -> Path:
    """Draw the paper's claims from exactly solvable systems."""
    from bellflow.report.claims_figure import draw_claims

    draw_claims(Path(out))
    return Path(out)


def _require_count(name: str, count: int, least: int) -> None:
    if not (isinstance(count, Integral) and least <= count <= MAX_EPISODES):
        raise UsageError(
            f"{name} must be a whole number, at least {least} and at most {MAX_EPISODES:,}, not {count}."
        )


def _require_functions(functions: dict[str, Any], command: str, other_arguments: list[str]) -> None:
    for name, function in functions.items():
        if name not in UserFunctions._fields:
            raise unknown_name(f"argument of {command}", name, [*other_arguments, *UserFunctions._fields])
        if not callable(function):
            raise UsageError(f"{name} must be a function, not {function!r}.")
