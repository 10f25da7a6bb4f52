"""Stable-Baselines3 with Bellflow's agent and simulator, and how a sweep scales."""

import os
import subprocess
import sys
import time
from pathlib import Path

import learning
from jobs import Job, run_all, save, training_job

TASK, STEPS = "Hopper-v5", 10_000


def sb3(work: Path) -> None:
    run = learning.job(work, "Pendulum-v1", 0)
    run_all([run])
    job = Job(work / "sb3", (sys.executable, Path(__file__).with_name("with_sb3.py"), run.folder))
    run_all([job])
    save("sb3", job.rows()[-1])


def sweep(work: Path) -> None:
    """Two runs in turn on one core with the other idle, then as a sweep on two."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    in_turn = [training_job(work / f"in-turn-{seed}", TASK, STEPS, seed) for seed in (0, 1)]
    for job in in_turn:
        job.run(cores[0])
    out, began = work / f"sweep-{time.time_ns()}", time.perf_counter()
    command = "sweep", TASK, "--steps", STEPS, "--seeds", 0, 1, "--out", out
    pinned = "taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m", "bellflow"
    subprocess.run([*pinned, *map(str, command)], check=True)
    seconds = {"in_turn": sum(job.usage["seconds"] for job in in_turn), "sweep": time.perf_counter() - began}
    save("sweep", {name: round(value, 1) for name, value in seconds.items()})
