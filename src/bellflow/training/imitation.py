"""Learning from demonstrations: cloning alone, or cloning and then GAIL in an environment."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bellflow.config import Config
from bellflow.deployment.agent import Agent
from bellflow.errors import UsageError
from bellflow.io import environments
from bellflow.io.actions import is_unbounded
from bellflow.io.columns import Columns
from bellflow.io.interface import Interface
from bellflow.io.journal import require_within_limit
from bellflow.io.run_folder import Run, new_folder, require_unused
from bellflow.io.user_code import find_functions
from bellflow.logs.dataset import Dataset
from bellflow.logs.inspection import Inspection
from bellflow.logs.reading import read_logs
from bellflow.logs.stored import interface_for, to_transitions
from bellflow.messages import notify
from bellflow.training.holdout import hold_out
from bellflow.training.inheritance import configure
from bellflow.training.log_learner import LogLearner
from bellflow.training.offline import learn_from_logs, require_enough, start_from_logs
from bellflow.training.online import opened_for_training, run_in_folder, settle
from bellflow.training.session import Call, created
from bellflow.types import Method

_WARMUP_SHARE = 0.25
"""Of the usual warm-up: the demonstrations already show the model much."""


def start_imitation(
    call: Call, method: Method, logs: Any, columns: Columns, out: Path | None, settings: Mapping[str, Any]
) -> Agent:
    if call.env is None:
        for name in ("env_kwargs", "simulator", "eval_episodes"):
            if settings.get(name) is not None:
                raise UsageError(f"{name} has no effect without an environment. Give one with --env.")
        return start_from_logs(call, method, logs, columns, out, None, settings)

    config, _ = configure(settings, method, None)
    functions = find_functions(config, settings)
    if out is not None:
        require_unused(out)
    log = read_logs(logs, columns)
    notify(f"Read {Inspection.of(log).headline}")
    require_enough(log.transitions)
    with opened_for_training(call, config) as env:
        interface = _interface(log, env, config)
        config, env_name = settle(config, call.env, env, interface, _WARMUP_SHARE)
        rows = to_transitions(_as_applied(log, interface), interface, "the environment")
        rows["use"] = hold_out(rows, testing=False)
        run = Run(Path(), config, interface, env_name, environments.class_name(env), method)
        if method == "bc":
            run = replace(run, folder=(out or new_folder(Path("runs"), method)).absolute())
            with created(run, rows, None):
                return learn_from_logs(run, call, functions, env if config.eval_every else None)

        require_within_limit(interface.sizes, len(rows) + config.steps)
        start = run.fresh_state()
        cloner = LogLearner(run, functions, start)
        start, _ = cloner.absorb(start, rows)
        start, _ = cloner.improve(start, cloner.truncate(start, rows))
        return run_in_folder(run, out, rows, start.exploring(), call, env, functions)


def _interface(log: Dataset, env: Any, config: Config) -> Interface:
    """The environment's spaces, with the whole range of its actions unless that has no bounds."""
    logged = interface_for(log, config)
    command_range = logged.actions.command_range if is_unbounded(env.action_space) else None
    return Interface.of(logged.observations_in(env), env.action_space, config, command_range, log.columns)


def _as_applied(log: Dataset, interface: Interface) -> Dataset:
    """Some loggers keep an action as it was before the environment clipped it."""
    low, high = (
        bound.ravel().astype(float) for bound in (interface.actions.space.low, interface.actions.space.high)
    )
    applied = log.actions.clip(low, high)
    if (np.quantile(np.abs(log.actions - applied), 0.9, axis=0) > high - low).any():
        raise UsageError(
            f"The demonstrations' actions run from {log.actions.min(0)} to {log.actions.max(0)}, far outside the "
            f"environment's, {low} to {high}. Are they in other units?"
        )
    return replace(log, actions=applied)
