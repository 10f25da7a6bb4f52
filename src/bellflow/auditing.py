"""The audit command: fresh episodes, their assessment, and the files that keep both."""

import json
from dataclasses import asdict
from typing import Any

from bellflow.deployment.agent import Agent
from bellflow.deployment.evaluation import opened_rig
from bellflow.io.files import write_atomically
from bellflow.io.labelling import Labeller
from bellflow.io.run_folder import AUDITS, REPORT, new_folder
from bellflow.io.user_code import find_function
from bellflow.messages import notify
from bellflow.report.page import write_report
from bellflow.trust.assessment import assess, reward_limits
from bellflow.trust.findings import Audit
from bellflow.trust.trials import gather_evidence
from bellflow.types import UserFunctions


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
    reward_limits(agent, [], reward_range)
    rules = {name: find_function(name, agent.config, functions) for name in ("reward_fn", "termination_fn")}
    label = Labeller(interface, UserFunctions(**rules))

    with opened_rig(agent.run, env, simulator, None, functions.get("observation_check")) as rig:
        if baseline_episodes is None:
            baseline_episodes = 0 if rig.is_hardware else episodes
        folder = new_folder(agent.folder / AUDITS, f"round-{agent.state.rounds}")
        evidence = gather_evidence(agent, rig, label, folder, episodes, baseline_episodes, seed)
    audit = assess(agent, evidence, reward_range, seed)
    write_atomically(folder / "audit.json", json.dumps(asdict(audit)).encode())
    write_report(agent, agent.transitions(), audit)
    notify(f"The full report is {agent.folder / REPORT}")
    return audit
