"""report.html: one file that needs no network and runs no script."""

import base64

import jinja2
import numpy as np

from bellflow.deployment.agent import Agent
from bellflow.io.files import write_atomically
from bellflow.io.journal import split_episodes
from bellflow.io.metrics import read_metrics
from bellflow.io.run_folder import METRICS, REPORT
from bellflow.report.charts import accuracy_chart, learning_chart, trajectory_chart, validation_chart
from bellflow.trust.accuracy import open_loop_trajectory
from bellflow.trust.findings import Audit, LogAudit, Trajectory
from bellflow.trust.imitation_gap import measure_gap
from bellflow.types import IMITATION, Actor, Transitions

_RECENT_ROWS = 2_000

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bellflow.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["number"] = lambda value: "–" if value is None else f"{value:.4g}"  # noqa: RUF001
_TEMPLATES.filters["svg_url"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def write_report(agent: Agent, transitions: Transitions, audit: Audit | LogAudit | None = None) -> None:
    """Describe the run from its own `transitions` and metrics, and from an audit of it if there is one."""
    metrics = read_metrics(agent.folder / METRICS)
    charts, validation = {}, agent.validation
    imitates = agent.run.method in IMITATION and agent.state.rounds
    if agent.run.is_online and agent.state.has_model:
        charts["learning"] = learning_chart(metrics)
    if validation:
        charts["validation"] = validation_chart(validation["errors"])
    if audit:
        charts["trajectory"] = trajectory_chart(audit.trajectory)
        charts["accuracy"] = accuracy_chart(audit.rollouts, audit.calibration)
    elif validation:
        charts["trajectory"] = trajectory_chart(Trajectory(**validation["trajectory"]))
    elif agent.state.has_model:
        episode = max(reversed(split_episodes(transitions[-_RECENT_ROWS:])), key=len)
        charts["trajectory"] = trajectory_chart(open_loop_trajectory(agent.model, episode))
    page = _TEMPLATES.get_template("page.html").render(
        run=agent.run,
        steps=np.count_nonzero(transitions["actor"] != Actor.LOG) * agent.config.action_repeat,
        imported=np.count_nonzero(transitions["actor"] == Actor.LOG),
        validation=validation,
        imitation=measure_gap(agent, transitions, metrics) if imitates else None,
        by_log=isinstance(audit, LogAudit),
        seconds=metrics[-1]["seconds"] if metrics else 0,
        settings=agent.config.model_dump(),
        charts=charts,
        audit=audit,
    )
    write_atomically(agent.folder / REPORT, page.encode())
