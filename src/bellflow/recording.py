"""The record command: a run's policy in its environment, logged to a file."""

import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

from bellflow.deployment.agent import Agent
from bellflow.deployment.evaluation import UNLIMITED_EPISODE_STEPS, opened_rig
from bellflow.errors import BellflowError
from bellflow.io.files import make_folder
from bellflow.io.journal import Journal, require_within_limit
from bellflow.io.recording import record_episode
from bellflow.io.run_folder import JOURNAL, RECORDINGS, new_folder
from bellflow.learning.policy import noise_stream
from bellflow.logs.dataset import Dataset
from bellflow.logs.stored import from_transitions
from bellflow.logs.writing import require_writable, write_log
from bellflow.types import Phase


def record_agent(
    agent: Agent, out: Path, episodes: int, steps: int | None, seed: int, noise: float, rig_options: dict[str, Any]
) -> Dataset:
    """Steps go to a journal in the run's folder as they arrive. It stays there until `out` is safely written."""
    require_writable(out)
    make_folder(out.parent)
    folder, journal = None, None
    try:
        with opened_rig(agent.run, **rig_options) as rig:
            sizes, limit = rig.interface.sizes, rig.max_episode_steps or UNLIMITED_EPISODE_STEPS
            capacity = min(steps or episodes * limit, episodes * limit)
            require_within_limit(sizes, capacity)
            folder = new_folder(agent.folder / RECORDINGS, out.stem)
            with closing(Journal(folder / JOURNAL, sizes, capacity)) as journal:
                for index in range(episodes):
                    if len(journal) == capacity:
                        break
                    rig.max_episode_steps = min(limit, capacity - len(journal))
                    noises = noise_stream(Phase.RECORD.rng(seed + index), (sizes.action,), 0.0)
                    scaled = (noise * draw for draw in noises)
                    record_episode(rig, journal, agent.state.averaged_policy, scaled, index, seed + index)
        log = from_transitions(journal.transitions, rig.interface, str(out))
        write_log(log, out)
    except (BellflowError, KeyboardInterrupt, SystemExit) as stop:
        if journal:
            stop.add_note(f"The {len(journal):,} steps so far are in {folder}, which any command reads as a log.")
        raise
    shutil.rmtree(folder)
    return log
