"""The compare command: several runs' policies, judged by one log."""

from dataclasses import replace
from typing import Any

from bellflow.config import parse_config
from bellflow.deployment.agent import Agent
from bellflow.errors import UsageError
from bellflow.io.columns import Columns
from bellflow.io.user_code import find_functions, name_of
from bellflow.logs.reading import read_logs
from bellflow.logs.stored import share_in, to_transitions
from bellflow.messages import notify
from bellflow.training.yardstick import fit_yardstick
from bellflow.trust.findings import Comparison
from bellflow.trust.off_policy import judge, logged_return, try_policy
from bellflow.types import RULES


def compare_agents(agents: dict[str, Agent], logs: Any, columns: Columns, settings: dict[str, Any]) -> Comparison:
    """No code that a run names is imported: rules count only if `settings` gives them."""
    first = next((one for one in agents.values() if one.run.interface.columns.state), next(iter(agents.values())))
    like = first.run.interface
    for name, agent in agents.items():
        own = agent.run.interface
        named = own.columns.state and like.columns.state
        if (own.sizes.sensed, own.sizes.action) != (like.sizes.sensed, like.sizes.action) or (
            named and (own.observations.names, own.action_names) != (like.observations.names, like.action_names)
        ):
            raise UsageError(
                f"{name} and {first.folder} differ in their observations or actions, or in their order."
            )

    limits = [agent.config.max_episode_steps for agent in agents.values() if agent.config.max_episode_steps]
    given = {name: value for name, value in settings.items() if value is not None}
    plain = {name: name_of(value) if callable(value) else value for name, value in given.items()}
    chosen = {
        "history": max(a.config.history for a in agents.values()),
        "max_episode_steps": min(limits, default=None),
    }
    functions = find_functions(parse_config(plain), given, RULES)
    log = read_logs(logs, columns, like.columns)
    yardstick = fit_yardstick(log, like, chosen | plain, functions)

    rows, ranking = to_transitions(log, like), []
    for name, agent in agents.items():
        found = judge(name, try_policy(agent, yardstick), yardstick.baseline, agent.config.gamma)
        if share_in(rows, agent.transitions(), like.sizes.sensed).mean() > 0.5:
            notify(f"{name} was trained on this log, and may lean on its gaps. A new log is a sterner test.")
            found = replace(found, trained_on_log=True)
        ranking.append(found)
    return Comparison(
        ranking=sorted(ranking, key=lambda found: -found.estimate),
        logging_policy=logged_return(yardstick.baseline, first.config.gamma, "undiscounted"),
        episodes=len(yardstick.baseline.episodes),
        episode_steps=yardstick.baseline.steps,
    )
