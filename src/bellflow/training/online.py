"""Online training: putting an environment, a run's folder and the loop together."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bellflow.config import Config, sized_defaults
from bellflow.deployment.agent import Agent
from bellflow.errors import UsageError, describe
from bellflow.io import environments
from bellflow.io.interface import Interface
from bellflow.io.interrupts import Interrupts
from bellflow.io.journal import Journal, require_within_limit
from bellflow.io.labelling import Labeller
from bellflow.io.rig import Rig
from bellflow.io.run_folder import JOURNAL, Run, new_folder
from bellflow.io.user_code import find_functions
from bellflow.learning.state import State
from bellflow.messages import notify
from bellflow.report.page import write_report
from bellflow.training.collector import Collector
from bellflow.training.gail_learner import GailLearner
from bellflow.training.inheritance import configure, inherited_state
from bellflow.training.learner import Learner
from bellflow.training.loop import algorithm_1
from bellflow.training.monitor import Monitor
from bellflow.training.progress_bar import ProgressBar
from bellflow.training.session import Call, created, current_state, saved_on_exit
from bellflow.types import Actor, Transitions, Use, UserFunctions


def start_online(call: Call, out: Path | None, init: Path | None, settings: Mapping[str, Any]) -> Agent:
    config, earlier = configure(settings, "online", init)
    if earlier and earlier.env == call.env and "env_kwargs" not in settings:
        config = config.model_copy(update={"env_kwargs": earlier.config.env_kwargs})
    if earlier and config.controller:
        raise UsageError("controller has no effect under --init: the earlier run's policy acts first.")
    functions = find_functions(config, settings)

    with opened_for_training(call, config) as env:
        interface = _interface(env, config, earlier)
        require_within_limit(interface.sizes, config.steps)
        rows = start = None
        run = Run(Path(), config, interface, None, environments.class_name(env))
        if earlier:
            rows = earlier.transitions()
            rows["actor"], rows["use"] = Actor.LOG, Use.TRAINING
            start = inherited_state(earlier, run, Labeller(interface, functions), rows)
            # GAIL's model has yet to learn the rewards, so it needs a whole warm-up.
            if config.warmup_steps is None and start.has_improved and earlier.method != "gail":
                config = config.model_copy(update={"warmup_steps": config.round_steps})
        config, env_name = settle(config, call.env, env, interface)
        return run_in_folder(replace(run, config=config, env=env_name), out, rows, start, call, env, functions)


def opened_for_training(call: Call, config: Config) -> AbstractContextManager[Any]:
    if config.env_kwargs and environments.is_instance(call.env):
        raise UsageError("env_kwargs has no effect on an environment that is already made. Give its id.")
    if not environments.is_json(config.env_kwargs):
        raise UsageError("env_kwargs must be JSON, to be stored. Make the environment yourself and pass it.")
    return environments.opened(call.env, config.env_kwargs)


def run_in_folder(
    run: Run,
    out: Path | None,
    imported: Transitions | None,
    start: State | None,
    call: Call,
    env: Any,
    functions: UserFunctions,
) -> Agent:
    """Give a new run its folder, and train it."""
    with _second_environment(call, env, run.config, run.interface) as eval_env:
        folder = out or new_folder(Path("runs"), run.env or run.env_class.rpartition(".")[2])
        run = replace(run, folder=folder.absolute())
        with created(run, imported, start):
            return _train(run, call, env, eval_env, functions)


def resume_online(run: Run, call: Call, simulator: bool | None, functions: UserFunctions) -> Agent:
    """Call it under the run's lock."""
    require_within_limit(run.interface.sizes, run.config.steps)
    with run.opened(call.env) as env:
        run = run.meeting(env, simulator)
        if isinstance(call.env, str) and run.env not in (None, call.env):  # later commands use this one
            run = replace(run, config=run.config.model_copy(update={"env_kwargs": {}}), env=call.env)
        call = replace(call, env=run.env if call.env is None else call.env)
        with _second_environment(call, env, run.config, run.interface) as eval_env:
            return _train(run, call, env, eval_env, functions)


def _interface(env: Any, config: Config, earlier: Run | None) -> Interface:
    if earlier is None:
        return Interface.of(env.observation_space, env.action_space, config)
    interface = earlier.meeting(env, None).interface.under(config)
    if not np.allclose(
        interface.actions.command_range.ravel(), np.append(env.action_space.low, env.action_space.high)
    ):
        notify(f"Actions stay from {interface.actions.low} to {interface.actions.high}, as in {earlier.folder}.")
    return interface


def settle(
    config: Config, given: Any, env: Any, interface: Interface, warmup_share: float = 1.0
) -> tuple[Config, str | None]:
    """Fix the settings that depend on the environment, and find the name that makes it again."""
    name, kwargs = given, config.env_kwargs
    if not isinstance(given, str):
        name, kwargs = (environments.is_instance(given) and environments.registration(env)) or (None, kwargs)
    limits = config.max_episode_steps, environments.time_limit(env, config.action_repeat)
    episode_steps = min(filter(None, limits), default=None)
    settled = {
        "env_kwargs": kwargs,
        "simulator": environments.is_known_simulator(env) if config.simulator is None else config.simulator,
        **sized_defaults(config, interface.sizes, warmup_share, episode_steps),
        "max_episode_steps": episode_steps,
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


def _train(run: Run, call: Call, env: Any, eval_env: Any, functions: UserFunctions) -> Agent:
    config, start = run.config, run.initial_state()
    first_round, imitates = int(start.rounds), run.method == "gail"
    learner = GailLearner(run, functions, start) if imitates else Learner(run, functions, first_round)
    with ExitStack() as stack:
        interrupts = stack.enter_context(Interrupts().handled())
        journal = stack.enter_context(closing(Journal(run.folder / JOURNAL, run.interface.sizes, config.steps)))
        if (taken := journal.steps * config.action_repeat) > config.steps:
            raise UsageError(f"The run has {taken:,} steps already. --steps is the new total.")
        if config.simulator:
            notify("Treating the environment as a simulator: it pauses for learning, and resuming replays it.")
        else:
            notify(
                "Treating the environment as real hardware: learning waits for episode ends (else: --simulator)."
            )
        state = current_state(run)

        def rig_for(env: Any, reads_rewards: bool = True) -> Rig:
            return Rig(env, run.interface, config, functions.observation_check, interrupts, reads_rewards)

        bar = stack.enter_context(ProgressBar("steps", 0, config.steps, shown=call.progress))
        eval_rig = None if eval_env is None else stack.enter_context(rig_for(eval_env))
        monitor = Monitor(run, state, journal, eval_rig, call.callback, bar, call.started)
        with saved_on_exit(monitor), rig_for(env, reads_rewards=not imitates) as rig:
            algorithm_1(
                state,
                Collector(rig, journal, config, functions.controller, first_round, imitates),
                learner,
                monitor,
            )
    if monitor.state.rounds == first_round:
        warmup = (config.warmup_steps or 0) * config.action_repeat
        notify(f"Nothing is learned yet: warm-up takes {warmup:,} steps. Resume with more.")
    agent = Agent(run, monitor.state)
    write_report(agent, journal.transitions)
    return agent
