"""The public functions. Each imports what it needs when called, so `import bellflow` loads no JAX."""

from __future__ import annotations  # inspect.signature would otherwise need the names under TYPE_CHECKING

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bellflow.config import MAX_EPISODES, parse_config, unused_by
from bellflow.errors import UsageError, missing_extra, unknown_name
from bellflow.io.columns import Columns, split_columns
from bellflow.messages import notify
from bellflow.types import IMITATION, Method, UserFunctions

if TYPE_CHECKING:
    from bellflow.deployment.agent import Agent
    from bellflow.deployment.evaluation import Evaluation
    from bellflow.deployment.export import Export
    from bellflow.logs.dataset import Dataset
    from bellflow.logs.inspection import Inspection
    from bellflow.sweeping.results import Sweep
    from bellflow.training.monitor import Callback
    from bellflow.trust.findings import Audit, Comparison, LogAudit

Folder = str | PathLike[str]


def train(
    env: Any = None,
    *,
    data: Any = None,
    out: Folder | None = None,
    init: Folder | None = None,
    config: str | PathLike[str] | None = None,
    callback: Callback | None = None,
    eval_env: Any = None,
    progress: bool = True,
    device: str | None = None,
    **settings: Any,
) -> Agent:
    """Learn a controller: online in `env`, or from the logs in `data` alone.

    Args:
        env: A Gymnasium id, `module:Id`, `module:Class`, an environment, or a function that makes one.
        data: Logs, as for `read`. Its keywords for columns apply here too.
        out: The run's folder, which must not hold a run. By default, a new one under `runs/`.
        init: An earlier run, whose settings, weights and transitions the new one starts from.
        config: A TOML file of settings. Keyword arguments override it.
        callback: Called with a `Progress` for each row of metrics. Returning False stops training.
        eval_env: The second environment that `eval_every` uses, where Bellflow cannot make one.
        progress: Whether to show a progress bar.
        device: "cpu", "gpu" or "gpu:1". By default a GPU, if JAX has one.
        **settings: `steps`, `seed` and any other field of `Config`. Functions may be given as they are.
    """
    started = time.perf_counter()
    if (env is None) == (data is None):
        raise UsageError(
            "Give either an environment (ENV) or --data. To use both, train on the logs, then go on with --init."
        )
    from bellflow.training.offline import start_from_logs
    from bellflow.training.online import start_online
    from bellflow.training.session import Call

    call, (columns, settings) = Call(started, progress, callback, env, eval_env), split_columns(settings)
    settings = _from_file(config, env, "offline" if env is None else "online") | settings
    with _on(device):
        if data is not None:
            return start_from_logs(call, "offline", data, columns, _path(out), _path(init), settings)
        _require_no_columns(columns)
        return start_online(call, _path(out), _path(init), settings)


def fit(
    data: Any,
    *,
    out: Folder | None = None,
    config: str | PathLike[str] | None = None,
    progress: bool = True,
    device: str | None = None,
    **settings: Any,
) -> Agent:
    """Fit a dynamics model to logs, and test it on rows held out from them. No reward is needed.

    The result's `validation` has the test, and its `act` imitates the logging policy. Arguments are `train`'s.
    """
    started = time.perf_counter()
    from bellflow.training.offline import start_from_logs
    from bellflow.training.session import Call

    columns, settings = split_columns(settings)
    settings = _from_file(config, None, "fit") | settings
    with _on(device):
        return start_from_logs(Call(started, progress), "fit", data, columns, _path(out), None, settings)


def imitate(
    data: Any,
    *,
    method: str,
    env: Any = None,
    out: Folder | None = None,
    config: str | PathLike[str] | None = None,
    callback: Callback | None = None,
    eval_env: Any = None,
    progress: bool = True,
    device: str | None = None,
    **settings: Any,
) -> Agent:
    """Learn to act like the demonstrations in `data`, with no reward. Other arguments are `train`'s.

    Args:
        method: "bc" clones them. "gail" goes on from the clone for `steps` real steps in `env`.
        env: For "bc" it is optional, and gives the spaces and the environment that later commands use.
        **settings: With `eval_episodes`, the clone's and the result's returns are measured for the report.
    """
    started = time.perf_counter()
    if method not in IMITATION:
        raise unknown_name("method", str(method), IMITATION)
    if method == "gail" and env is None:
        raise UsageError("GAIL takes real steps, so it needs --env. With demonstrations alone, use --method bc.")
    if method == "bc" and eval_env is not None:
        raise UsageError("eval_env has no effect on cloning, which is evaluated in env.")
    from bellflow.training.imitation import start_imitation
    from bellflow.training.session import Call

    call, (columns, settings) = Call(started, progress, callback, env, eval_env), split_columns(settings)
    with _on(device):
        return start_imitation(call, method, data, columns, _path(out), _from_file(config, env, method) | settings)


def resume(
    run: Folder,
    *,
    steps: int | None = None,
    rounds: int | None = None,
    env: Any = None,
    simulator: bool | None = None,
    callback: Callback | None = None,
    eval_env: Any = None,
    progress: bool = True,
    device: str | None = None,
    **functions: Any,
) -> Agent:
    """Carry on a stopped or finished run, to `steps` real steps in all, or from logs to `rounds` rounds.

    `env`, and functions such as `controller=`, are needed only if the run has no importable name for them.
    An unknown `env` of another class than the run's is taken for hardware, unless `simulator` says otherwise.
    """
    started = time.perf_counter()
    from bellflow.training.resuming import resume_run
    from bellflow.training.session import Call

    _require_functions(functions, "resume", ["steps", "env", "callback"])
    totals = {name: total for name, total in (("steps", steps), ("rounds", rounds)) if total is not None}
    call = Call(started, progress, callback, env, eval_env)
    with _on(device):
        return resume_run(call, Path(run).expanduser(), totals, simulator, functions)


def load(run: Folder) -> Agent:
    """A run's agent. It needs no environment, and runs no code that the run names."""
    from bellflow.deployment.agent import Agent
    from bellflow.io.run_folder import Run

    stored = Run.open(Path(run).expanduser())
    state = stored.load_state()
    if not state.rounds:
        notify(f"The run in {run} stopped before its first round, so its policy is untrained.")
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
    video: str | PathLike[str] | None = None,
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
        video: A new .mp4 file to film the episodes in.
    """
    from bellflow.deployment.evaluation import opened_rig, run_episodes
    from bellflow.deployment.video import filming, require_filmable

    parse_config({"seed": seed, "max_episode_steps": max_episode_steps})
    _require_count("episodes", episodes, 1)
    if film := _path(video):
        require_filmable(film)
    agent = load(run)
    with opened_rig(agent.run, env, simulator, max_episode_steps, observation_check, renders=bool(film)) as rig:
        if film is None:
            return run_episodes(agent.state.averaged_policy, rig, episodes, seed)
        with filming(rig, film) as shoot:
            return run_episodes(agent.state.averaged_policy, rig, episodes, seed, shoot)


def export(run: Folder, *, out: str | PathLike[str] = "policy.onnx") -> Export:
    """Write a run's deterministic policy as ONNX, after checking it against `act` in onnxruntime."""
    try:
        from bellflow.deployment.export import export_agent
    except ImportError as error:
        raise missing_extra("Exporting", "onnx") from error
    return export_agent(load(run), Path(out).expanduser())


def sweep(
    envs: str | Sequence[str],
    *,
    out: Folder,
    seeds: Sequence[int] = (0, 1, 2),
    vary: Mapping[str, Sequence[Any]] | None = None,
    episodes: int = 10,
    address: str | None = None,
    workers: int | None = None,
    config: str | PathLike[str] | None = None,
    device: str | None = None,
    **settings: Any,
) -> Sweep:
    """Train on every environment with every seed and choice of settings, on Ray. Finished runs are skipped.

    Args:
        envs: Simulators, by id or as `module:Class`.
        out: The folder for all the runs, the table and the plot.
        seeds: Each case is run once with each.
        vary: Values to try for some settings, such as `{"beta": [0.5, 0.9]}`. Every combination is run.
        episodes: How many measure each run's return.
        address: A Ray cluster's. By default, an instance is started on this machine.
        workers: The most runs at a time. By default, one for each core.
        device: "gpu" gives each run a GPU of its own. The other arguments are `train`'s.
    """
    from bellflow.sweeping.dispatch import run_sweep
    from bellflow.sweeping.plan import plan_trials

    _require_count("episodes", episodes, 1)
    if workers is not None:
        _require_count("workers", workers, 1)
    envs = envs if isinstance(envs, list | tuple) else [envs]  # type: ignore[list-item]
    vary, folder = vary or {}, Path(out).expanduser()
    filed = _from_file(config, envs[0] if len(envs) == 1 else "", "online")
    settings = {name: value for name, value in filed.items() if name not in {"seed", *vary}} | settings
    return run_sweep(plan_trials(envs, seeds, vary, settings, episodes, folder), folder, address, workers, device)


def record(
    run: Folder,
    *,
    out: str | PathLike[str],
    episodes: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    noise: float = 1.0,
    env: Any = None,
    simulator: bool | None = None,
    max_episode_steps: int | None = None,
    observation_check: Any = None,
) -> Dataset:
    """Log a run's policy in its environment. The arguments that are not listed here are `evaluate`'s.

    Args:
        out: A new file, whose suffix picks the format.
        episodes: How many to run: by default 10, or as many as fit in `steps`.
        steps: Stop after this many steps, even within an episode.
        noise: A multiple of the policy's own noise: 1 samples the policy, and 0 is deterministic.
    """
    from bellflow.recording import record_agent

    parse_config(
        {"seed": seed, "max_episode_steps": max_episode_steps} | ({} if steps is None else {"steps": steps})
    )
    if episodes is not None:
        _require_count("episodes", episodes, 1)
    if not 0 <= noise < math.inf:
        raise UsageError(f"noise must be a finite number, at least 0, not {noise}.")
    rig = {"env": env, "simulator": simulator, "max_episode_steps": max_episode_steps}
    rig["observation_check"] = observation_check
    return record_agent(load(run), Path(out).expanduser(), episodes or steps or 10, steps, seed, noise, rig)


def read(data: Any, **columns: Any) -> Dataset:
    """Logs as one dataset, which every function that takes `data` accepts.

    Args:
        data: A file, a run's or a Minari folder, a data frame or a dict of arrays; or a list of those.
        **columns: For tables: `state` and `action`, each a list of names, and the name of the `reward`,
            `episode`, `time`, `terminated` or `truncated` column.
    """
    from bellflow.logs.reading import read_logs

    named, others = split_columns(columns)
    if others:
        raise unknown_name("kind of column", next(iter(others)), vars(named))
    return read_logs(data, named)


def inspect(data: Any, **columns: Any) -> Inspection:
    """What logs hold, how they were cut into episodes, and what was left out. Arguments are `read`'s."""
    from bellflow.logs.inspection import Inspection

    return Inspection.of(read(data, **columns))


def compare(
    runs: Folder | Sequence[Folder],
    *,
    data: Any,
    seed: int = 0,
    history: int | None = None,
    max_episode_steps: int | None = None,
    reward_fn: Any = None,
    termination_fn: Any = None,
    device: str | None = None,
    **columns: Any,
) -> Comparison:
    """Rank runs' deterministic policies by their undiscounted return, as estimated from logs.

    `data` and `columns` are as for `read`. `history` and `max_episode_steps` default to the runs' own. The rules
    do not: no code that a run names is imported.
    """
    from bellflow.comparing import compare_agents

    named, others = split_columns(columns)
    _require_functions(others, "compare", ["data", "seed", "history", "max_episode_steps", *vars(named)])
    agents = {str(run): load(run) for run in ([runs] if isinstance(runs, str | PathLike) else runs)}
    if not agents:
        raise UsageError("Give at least one run to compare.")
    settings = {"seed": seed, "history": history, "max_episode_steps": max_episode_steps}
    settings |= {"reward_fn": reward_fn, "termination_fn": termination_fn}
    with _on(device):
        return compare_agents(agents, data, named, settings)


def audit(
    run: Folder,
    *,
    data: Any = None,
    env: Any = None,
    simulator: bool | None = None,
    episodes: int | None = None,
    baseline_episodes: int | None = None,
    seed: int = 0,
    reward_range: Sequence[float] | None = None,
    device: str | None = None,
    **functions: Any,
) -> Audit | LogAudit:
    """Test a run's model on fresh episodes or on a new log, and add the findings to its report.html.

    Args:
        run: The run's folder.
        data: Logs to use in place of an environment, as for `read`. Its keywords for columns apply here too.
        env: The environment, if not the one that the run names.
        simulator: Whether it is one. An unknown class other than the run's is taken for hardware.
        episodes: Episodes of the deterministic policy, by default 10. Episode i starts from `reset(seed=seed + i)`.
        baseline_episodes: Further episodes of the exploring policy that gathered the latest data, to compare
            with. By default as many again on a simulator, and none on hardware.
        seed: The first episode's seed.
        reward_range: The lowest and highest reward that a step can give. Guarantees need it.
        device: As for `train`.
        **functions: The run's `observation_check`, `reward_fn` or `termination_fn`, if it has no importable name.
    """
    from bellflow.auditing import audit_agent, audit_by_log

    parse_config({"seed": seed})
    columns, functions = split_columns(functions)
    _require_functions(functions, "audit", ["data", "env", "episodes", "baseline_episodes", "seed", "reward_range"])
    if data is not None and (env, simulator, episodes, baseline_episodes) != (None,) * 4:
        raise UsageError("An audit takes either --data or fresh episodes, not both.")
    episodes = 10 if episodes is None else episodes
    _require_count("episodes", episodes, 2)
    if baseline_episodes:
        _require_count("baseline_episodes, if not 0,", baseline_episodes, 2)
    limits = None
    if reward_range is not None:
        if len(reward_range) != 2 or not -math.inf < reward_range[0] < reward_range[1] < math.inf:
            raise UsageError(f"reward_range must be two finite numbers, the lower first, not {reward_range}.")
        limits = float(reward_range[0]), float(reward_range[1])
    with _on(device):
        if data is not None:
            return audit_by_log(load(run), data, columns, seed, limits, functions)
        _require_no_columns(columns)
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


def _on(device: str | None) -> AbstractContextManager[Any]:
    from bellflow.io.devices import on_device

    return on_device(device)


def _path(given: Folder | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


def _from_file(config: str | PathLike[str] | None, env: Any, method: Method) -> dict[str, Any]:
    from bellflow.io.settings_file import read_settings

    settings, source_run = ({}, {}) if config is None else read_settings(Path(config).expanduser())
    if source_run and source_run.get("env") != env:
        settings.pop("simulator", None)  # that run's simulator may have been a model of this rig
    if source_run:  # it lists every setting, whatever its kind
        unused = {*unused_by(method), *(("env_kwargs", "simulator") if env is None else ())}
        unused |= set() if "eval_every" in settings.keys() - unused else {"eval_episodes"}
        settings = {name: value for name, value in settings.items() if name not in unused}
    return settings


def _require_no_columns(columns: Columns) -> None:
    if columns != Columns():
        raise UsageError("Naming columns has no effect without --data.")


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
