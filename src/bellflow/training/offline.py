"""Learning from logs: putting a dataset, a run's folder and the loop together."""

import json
from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from bellflow.config import sized_defaults
from bellflow.deployment.agent import Agent
from bellflow.deployment.world_model import WorldModel
from bellflow.errors import UsageError
from bellflow.io.columns import Columns
from bellflow.io.files import write_atomically
from bellflow.io.interrupts import Interrupts
from bellflow.io.journal import Journal
from bellflow.io.labelling import Labeller
from bellflow.io.rig import Rig
from bellflow.io.run_folder import JOURNAL, VALIDATION, Run, new_folder, require_unused
from bellflow.io.user_code import find_functions
from bellflow.learning.state import State
from bellflow.logs.inspection import Inspection
from bellflow.logs.reading import read_logs
from bellflow.logs.stored import interface_for, to_transitions
from bellflow.messages import notify
from bellflow.report.page import write_report
from bellflow.training.fitting import with_trend
from bellflow.training.holdout import hold_out, merge
from bellflow.training.inheritance import configure, inherited_state
from bellflow.training.log_learner import LogLearner
from bellflow.training.loop import algorithm_1
from bellflow.training.monitor import Monitor
from bellflow.training.progress_bar import ProgressBar
from bellflow.training.session import Call, created, current_state, saved_on_exit
from bellflow.trust.validation import validate
from bellflow.types import RULES, Method, Transitions, Use, UserFunctions

FEWEST_TRANSITIONS = 10


class LogSource:
    """All the data is there from the start, and no more comes."""

    def __init__(self, rows: Transitions, last_round: int) -> None:
        self._rows, self._last_round = rows, last_round

    def collect(self, state: State) -> bool:
        return False

    def data_for(self, round_index: int) -> Transitions | None:
        return self._rows if round_index < self._last_round else None


def start_from_logs(
    call: Call,
    method: Method,
    logs: Any,
    columns: Columns,
    out: Path | None,
    init: Path | None,
    settings: Mapping[str, Any],
) -> Agent:
    config, earlier = configure(settings, method, init)
    functions = find_functions(config, settings, RULES)
    if out is not None:
        require_unused(out)
    log = read_logs(logs, columns, earlier.interface.columns if earlier else None)
    notify(f"Read {Inspection.of(log).headline}")
    if earlier is None:
        require_enough(log.transitions)
        interface = interface_for(log, config)
    else:
        interface = earlier.interface.under(config, log.columns)
    config = config.model_copy(update=sized_defaults(config, interface.sizes) | {"warmup_steps": None})
    label = Labeller(interface, functions)
    new = to_transitions(log, interface)
    del log
    rows = merge(earlier.transitions() if earlier else new[:0], new, interface.sizes.sensed)
    if method == "bc":  # there is no model to test
        rows["use"] = hold_out(rows, testing=False)
    if method == "offline" and not label.reward_rule and np.isnan(rows["reward"]).all():
        raise UsageError(
            "The log has no rewards. Name their column with --reward, or give --reward-fn module:function. "
            "`bellflow fit` learns the dynamics alone."
        )

    folder = (out or new_folder(Path("runs"), method)).absolute()
    run = Run(folder, config, interface, None, "", method)
    if earlier:  # its environment, if it had one, still serves to evaluate
        config = config.model_copy(update=earlier.config.model_dump(include={"env_kwargs", "simulator"}))
        run = Run(folder, config, interface, earlier.env, earlier.env_class, method)
    with created(run, rows, inherited_state(earlier, run, label, rows) if earlier else None):
        del rows, new
        return learn_from_logs(run, call, functions)


def require_enough(transitions: int) -> None:
    if transitions < FEWEST_TRANSITIONS:
        raise UsageError(
            f"The log has {transitions} transitions, and learning needs at least {FEWEST_TRANSITIONS}. "
            "`bellflow inspect` shows how it was read."
        )


def learn_from_logs(run: Run, call: Call, functions: UserFunctions, eval_env: Any = None) -> Agent:
    """Call it under the run's lock."""
    start = run.initial_state()
    first_round, rounds = int(start.rounds), run.config.rounds if run.method == "offline" else 1
    learner = LogLearner(run, functions, start)
    with (
        Interrupts().handled() as interrupts,
        nullcontext()
        if eval_env is None
        else Rig(eval_env, run.interface, run.config, functions.observation_check, interrupts) as rig,
        closing(Journal(run.folder / JOURNAL, run.interface.sizes, 0)) as journal,
    ):
        state = current_state(run)
        with ProgressBar("round", first_round, first_round + rounds, shown=call.progress) as bar:
            monitor = Monitor(run, state, journal, rig, call.callback, bar, call.started)
            with saved_on_exit(monitor):
                algorithm_1(state, LogSource(journal.transitions, first_round + rounds), learner, monitor)
    agent = Agent(run, monitor.state)
    if agent.state.has_model:
        _validate(agent, learner.label, journal.transitions)
    write_report(agent, journal.transitions)
    return agent


def _validate(agent: Agent, label: Labeller, rows: Transitions) -> None:
    state, is_test = agent.state, rows["use"] == Use.TESTING
    linear = with_trend(state.model, rows[~is_test], label, state.statistics).shrunk(0)
    baseline = WorldModel(agent.run.interface, state._replace(model=linear))
    if found := validate(agent.model, baseline, rows[is_test]):
        write_atomically(agent.folder / VALIDATION, json.dumps(asdict(found)).encode())
        notify(found.verdict)
