"""Online training: putting an environment, a run's folder and the loop together."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bellflow.config import Config, parse_config, sized_defaults
from bellflow.deployment.agent import Agent
from bellflow.errors import StorageError, UsageError, describe
from bellflow.io import environments
from bellflow.io.interface import Interface
from bellflow.io.interrupts import Interrupts
from bellflow.io.journal import Journal, require_within_limit
from bellflow.io.rig import Rig
from bellflow.io.run_folder import CHECKPOINT, JOURNAL, Run, locked, new_folder
from bellflow.io.user_code import find_functions, name_of
from bellflow.messages import notify
from bellflow.report.page import write_report
from bellflow.training.collector import Collector
from bellflow.training.learner import Learner
from bellflow.training.loop import algorithm_1
from bellflow.training.monitor import Callback, Monitor, StopRequested
from bellflow.training.progress_bar import ProgressBar
from bellflow.types import UserFunctions


@dataclass(frozen=True)
class Call:
    """What belongs to one call of train or resume, and is not stored with the run."""

    env: Any
    eval_env: Any
    callback: Callback | None
    progress: bool
    started: float


def start_run(call: Call, out: Path | None, settings: Mapping[str, Any]) -> Agent:
    names = {key: name_of(settings[key]) for key in UserFunctions._fields if callable(settings.get(key))}
    config = parse_config({**settings, **names})
    if config.env_kwargs and environments.is_instance(call.env):
        raise UsageError("env_kwargs has no effect on an environment that is already made. Give its id.")
    if not environments.is_json(config.env_kwargs):
        raise UsageError("env_kwargs must be JSON, to be stored. Make the environment yourself and pass it.")
    functions = find_functions(config, settings)

    with environments.opened(call.env, config.env_kwargs) as env:
        interface = Interface.of(env, config)
        require_within_limit(interface.sizes, config.steps)
        config, env_name = _settle(config, call.env, env, interface)
        learner = Learner(config, interface, functions)
        with _second_environment(call, env, config, interface) as eval_env:
            folder = out or new_folder(Path("runs"), env_name or environments.class_name(env).rpartition(".")[2])
            run = Run(folder.absolute(), config, interface, env_name, environments.class_name(env))
            with locked(folder):
                run.create()
                try:
                    return _train(run, call, env, eval_env, learner, functions)
                except BaseException:
                    run.discard_if_empty()
                    raise


def resume_run(
    call: Call, folder: Path, steps: int | None, simulator: bool | None, given: Mapping[str, Any]
) -> Agent:
    Run.open(folder)  # a mistyped path must not be created by the lock
    with locked(folder):
        run = Run.open(folder)
        if steps is not None:
            run = replace(run, config=parse_config(run.config.model_dump() | {"steps": steps}))
        require_within_limit(run.interface.sizes, run.config.steps)
        functions = find_functions(run.config, given)
        learner = Learner(run.config, run.interface, functions)
        with run.opened(call.env) as env:
            run = replace(run, config=run.config_for(env, simulator), env_class=environments.class_name(env))
            if isinstance(call.env, str) and run.env not in (None, call.env):  # later commands use this one
                run = replace(run, config=run.config.model_copy(update={"env_kwargs": {}}), env=call.env)
            call = replace(call, env=run.env if call.env is None else call.env)
            with _second_environment(call, env, run.config, run.interface) as eval_env:
                return _train(run, call, env, eval_env, learner, functions)


def _settle(config: Config, given: Any, env: Any, interface: Interface) -> tuple[Config, str | None]:
    """Fix the settings that depend on the environment, and find the name that makes it again."""
    name, kwargs = given, config.env_kwargs
    if not isinstance(given, str):
        name, kwargs = (environments.is_instance(given) and environments.registration(env)) or (None, kwargs)
    limits = [limit for limit in (config.max_episode_steps, environments.time_limit(env)) if limit]
    settled = {
        "env_kwargs": kwargs,
        "simulator": environments.is_known_simulator(env) if config.simulator is None else config.simulator,
        **sized_defaults(config, interface.sizes.observation, interface.sizes.action),
        "max_episode_steps": min(limits, default=None),
    }
    return config.model_copy(update=settled), name


@contextmanager
def _second_environment(call: Call, env: Any, config: Config, interface: Interface) -> Iterator[Any]:
    """The environment for evaluation during training, if that was asked for."""
    if config.eval_every is None:
        if call.eval_env is not None:
            raise UsageError("eval_env has no effect unless eval_every is set too.")
        yield None
        return
    source = call.env if call.eval_env is None else call.eval_env
    if source is env:
        if call.eval_env is not None or not config.simulator:
            raise UsageError("eval_every needs a second environment. Pass one as eval_env.")
        try:
            source = copy.deepcopy(env)
        except Exception as error:
            raise UsageError(f"Cannot copy the environment: {describe(error)}. Pass eval_env.") from error
    with environments.opened(source, config.env_kwargs) as eval_env:
        interface.require_match(eval_env)
        yield eval_env


def _train(run: Run, call: Call, env: Any, eval_env: Any, learner: Learner, functions: UserFunctions) -> Agent:
    config = run.config
    with ExitStack() as stack:
        interrupts = stack.enter_context(Interrupts().handled())
        journal = stack.enter_context(closing(Journal(run.folder / JOURNAL, run.interface.sizes, config.steps)))
        if len(journal) > config.steps:
            raise UsageError(f"The run has {len(journal):,} steps already. --steps is the new total.")
        run.save_config()
        if not (run.folder / CHECKPOINT).exists():
            run.save_state(run.initial_state())
        state = run.load_state()
        _announce(run)

        def rig_for(env: Any) -> Rig:
            return Rig(env, run.interface, config, functions.observation_check, interrupts)

        bar = stack.enter_context(ProgressBar(config.steps, shown=call.progress))
        eval_rig = None if eval_env is None else stack.enter_context(rig_for(eval_env))
        monitor = Monitor(run, state, journal, eval_rig, call.callback, bar, call.started)
        try:
            with suppress(StopRequested), rig_for(env) as rig:
                algorithm_1(state, Collector(rig, journal, config, functions.controller), learner, monitor)
        except BaseException as stop:
            with suppress(StorageError):  # the journal and the older checkpoint are enough to resume from
                monitor.save()
            if len(journal):
                stop.add_note(f"{len(journal):,} real steps are stored. Go on with: bellflow resume {run.folder}")
            raise
        monitor.save()
    if not monitor.state.rounds:
        notify(f"Nothing is learned yet: warm-up takes {config.warmup_steps:,} steps. Resume with more.")
    agent = Agent(run, monitor.state)
    write_report(agent, journal.transitions)
    return agent


def _announce(run: Run) -> None:
    if run.config.simulator:
        notify("Treating the environment as a simulator: it pauses for learning, and resuming replays it.")
    else:
        notify("Treating the environment as real hardware: learning waits for episode ends (else: --simulator).")
    notify(f"The run is in {run.folder}")
