"""The audit command: fresh episodes or a log, their assessment, and the files that keep the findings."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from bellflow.deployment.agent import Agent
from bellflow.deployment.evaluation import opened_rig
from bellflow.errors import UsageError
from bellflow.io.columns import Columns
from bellflow.io.files import write_atomically
from bellflow.io.journal import knows_next_state, split_episodes
from bellflow.io.labelling import Labeller
from bellflow.io.run_folder import AUDITS, REPORT, new_folder
from bellflow.io.user_code import find_functions
from bellflow.logs.reading import read_logs
from bellflow.logs.stored import from_transitions, share_in, to_transitions
from bellflow.messages import notify
from bellflow.report.page import write_report
from bellflow.training.yardstick import fit_yardstick
from bellflow.trust.assessment import assess, reward_limits
from bellflow.trust.findings import Audit, LogAudit
from bellflow.trust.log_assessment import assess_by_log, own_episodes
from bellflow.trust.trials import gather_evidence
from bellflow.types import RULES


def audit_agent(
    agent: Agent,
    env: Any,
    simulator: bool | None,
    episodes: int,
    baseline_episodes: int | None,
    seed: int,
    reward_range: tuple[float, float] | None,
    functions: dict[str, Any],
) -> Audit:
    # What can be refused is refused before a real step is spent.
    interface = agent.model.interface
    if not agent.model.has_rewards:
        raise UsageError("This model has learned no rewards, so it predicts no return. Test it with --data FILE.")
    reward_limits(agent, [], reward_range)
    label = Labeller(interface, find_functions(agent.config, functions, RULES))

    with opened_rig(agent.run, env, simulator, None, functions.get("observation_check")) as rig:
        if baseline_episodes is None:
            baseline_episodes = 0 if rig.is_hardware else episodes
        folder = new_folder(agent.folder / AUDITS, f"round-{agent.state.rounds}")
        evidence = gather_evidence(agent, rig, label, folder, episodes, baseline_episodes, seed)
    return _keep(agent, assess(agent, evidence, reward_range, seed), folder)


def audit_by_log(
    agent: Agent,
    logs: Any,
    columns: Columns,
    seed: int,
    reward_range: tuple[float, float] | None,
    given: dict[str, Any],
) -> Audit | LogAudit:
    """A log of the deterministic policy itself is as good as fresh episodes, and gets the same audit."""
    interface, functions = agent.model.interface, find_functions(agent.config, given, RULES)
    rows = to_transitions(read_logs(logs, columns, interface.columns), interface)
    is_new = share_in(rows, agent.transitions(), interface.sizes.sensed) <= 0.5
    if not (is_new & knows_next_state(rows)).any():
        raise UsageError(
            f"The log has no transition that {agent.folder} was not made from, and an audit needs new data."
        )
    if not is_new.all():
        notify(f"{np.count_nonzero(~is_new):,} rows are left out: the run was made from their episodes.")
    rows = Labeller(interface, functions).relabelled(rows[is_new])
    low, high = reward_limits(agent, rows["reward"], reward_range)

    found: Audit | LogAudit
    if evidence := own_episodes(agent, rows):
        found = assess(agent, evidence, reward_range, seed)
    else:
        yardstick = None
        if not np.isnan(rows["reward"]).all():
            settings = agent.config.model_dump(include={"history", "max_episode_steps"}) | {"seed": seed}
            yardstick = fit_yardstick(from_transitions(rows, interface, "The log"), interface, settings, functions)
        found = assess_by_log(agent, split_episodes(rows), yardstick, high - low, seed)
    return _keep(agent, found, new_folder(agent.folder / AUDITS, f"round-{agent.state.rounds}"))


def _keep[Findings: Audit | LogAudit](agent: Agent, audit: Findings, folder: Path) -> Findings:
    write_atomically(folder / "audit.json", json.dumps(asdict(audit)).encode())
    write_report(agent, agent.transitions(), audit)
    notify(f"The full report is {agent.folder / REPORT}")
    return audit
