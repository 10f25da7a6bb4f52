"""Carrying on a stored run of any kind."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bellflow.config import parse_config, unused_by
from bellflow.deployment.agent import Agent
from bellflow.errors import UsageError
from bellflow.io.run_folder import Run, locked
from bellflow.io.user_code import find_functions
from bellflow.training.offline import learn_from_logs
from bellflow.training.online import resume_online
from bellflow.training.session import Call
from bellflow.types import RULES


def resume_run(
    call: Call, folder: Path, totals: Mapping[str, int], simulator: bool | None, given: Mapping[str, Any]
) -> Agent:
    """`totals` may hold a new total of steps or of rounds."""
    Run.open(folder)  # a mistyped path must not be created by the lock
    with locked(folder):
        run = Run.open(folder)
        if set(totals) & set(unused_by(run.method)) or (call.env is not None and not run.is_online):
            extent = "--steps" if run.is_online else "--rounds" if run.method == "offline" else "no option"
            raise UsageError(
                f"Resuming this kind of run ({run.method}) takes {extent}. To go on in another way, start a new "
                f"run with `bellflow train --init {folder}`."
            )
        run = replace(run, config=parse_config(run.config.model_dump() | dict(totals)))
        if run.is_online:
            return resume_online(run, call, simulator, find_functions(run.config, given))
        return learn_from_logs(run, call, find_functions(run.config, given, RULES))
