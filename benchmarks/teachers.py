"""The runs whose stages record the logs, and whose best are the experts. Their recipe is fixed, so the data is."""

import json
import sys
from pathlib import Path

from bellflow.config import CAUTIOUS
from jobs import Job

_SETTINGS = CAUTIOUS | {"steps": 20_000, "early_rounds": 240, "stuck_steps": 0, "eval_every": 2_500}
_SIX_ACTIONS = {"actor_learning_rate": 3.5e-4, "warmup_steps": 2_250}
_BY_TASK = {"Hopper-v5": {}, "HalfCheetah-v5": _SIX_ACTIONS, "Walker2d-v5": _SIX_ACTIONS}


def job(work: Path, task: str, seed: int) -> Job:
    folder, settings = work / f"teacher-{task}-{seed}", _SETTINGS | _BY_TASK[task] | {"seed": seed}
    return Job(folder, (sys.executable, Path(__file__).with_name("teach.py"), task, folder, json.dumps(settings)))
