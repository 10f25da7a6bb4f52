"""How well a round uses the processor."""

import hashlib
import os
import sys
from pathlib import Path

import numpy as np

from jobs import Job, run_all, save, training_job

TASK = "HalfCheetah-v5"


def matrix_rate(work: Path) -> None:
    job = Job(work / "matrix-rate", (sys.executable, Path(__file__).with_name("matrix_rate.py")))
    run_all([job])
    save("matrix_rate", job.rows()[0])


def cores(work: Path) -> None:
    """The same run on one core and twice on two, with nothing else running. The first rounds never overlap."""
    pair, results = sorted(os.sched_getaffinity(0))[:2], {}
    for name, used in (("one", pair[:1]), ("two", pair), ("two_again", pair)):
        job = training_job(work / f"cores-{name}", TASK, 4_000, 0)
        job.run(",".join(map(str, used)))
        seconds = [row["seconds"] for row in job.rows("metrics.jsonl") if row["round"] > 20]
        weights = hashlib.sha256((job.folder / "checkpoint.safetensors").read_bytes()).hexdigest()[:12]
        results[name] = {"round_ms": round(1000 * np.diff(seconds).mean()), "checkpoint": weights}
    save("cores", results)
