"""Time and memory on HalfCheetah, beside peers."""

import hashlib
import os
import sys
from pathlib import Path

import numpy as np

import learning
from jobs import SEEDS, Job, run_all, save, training_job

TASK, GOAL = "HalfCheetah-v5", 4_000
HERE = Path(__file__).parent


def first_at_goal(curve: list[dict]) -> dict:
    """The first evaluation at the goal. If none is, the last: its time is then a lower bound."""
    return next((row for row in curve if row["return"] >= GOAL), curve[-1])


def per_step(row: dict, warmup: int) -> float:
    """Milliseconds for each real step after warm-up, with start-up and warm-up charged to them."""
    return round(1000 * row["seconds"] / (row["steps"] - warmup), 2)


def speed(work: Path, peers_python: str, prototype: str | None) -> None:
    def peer(name: str, seed: int) -> Job:
        return Job(work / f"{name}-{seed}", (peers_python, HERE / "peers.py", name, TASK, seed, GOAL))

    ours = [learning.job(work, TASK, seed) for seed in SEEDS]
    sac, mbpo = peer("sac", 0), peer("mbpo", 0)
    draft = Job(work / "prototype", (sys.executable, prototype, TASK, "--steps", 10_000, "--episodes", 1))
    run_all([ours[0], sac, ours[1], *[draft] * bool(prototype), mbpo, ours[2]])

    warmup = next(row["steps"] for row in ours[0].rows("metrics.jsonl") if row["round"])
    at_10_000 = [next(row for row in job.curve() if row["steps"] == 10_000) for job in ours]
    results = {
        "milliseconds_per_step": {
            "bellflow": [per_step(row, warmup) for row in at_10_000],
            "prototype": per_step(draft.rows()[-1], 2_500) if prototype else None,
            "mbpo": per_step(mbpo.rows()[-1], 1_249),  # it makes no update before its first fit
            "sac": per_step(sac.rows()[-1], 1_000),
        },
        "to_goal": {
            "bellflow": [first_at_goal(job.curve()) for job in ours],
            "sac": first_at_goal(sac.rows()),
        },
    }
    save("speed", results)


def scaling(work: Path, peers_python: str) -> None:
    """A long random warm-up fills the store; the rounds after it are timed, and then each public call."""
    sizes = 20_000, 200_000
    runs = [training_job(work / f"stored-{size}", TASK, size + 5_000, 0, "--warmup-steps", size) for size in sizes]
    run_all(runs)
    calls = [
        Job(work / f"calls-{size}", (sys.executable, HERE / "calls.py", run.folder))
        for size, run in zip(sizes, runs, strict=True)
    ]
    peer = Job(work / "sb3-predict", (peers_python, HERE / "peers.py", "predict", TASK, 0, 0))
    run_all([*calls, peer])

    results = {"stable_baselines3": peer.rows()[0]}
    for size, run, timed in zip(sizes, runs, calls, strict=True):
        rounds = np.diff([row["seconds"] for row in run.rows("metrics.jsonl") if row["round"]])
        results[size] = {
            "round_ms": round(1000 * rounds.mean()),
            "peak_megabytes": round(run.usage["peak_megabytes"]),
        }
        results[size] |= timed.rows()[0]
    save("scaling", results)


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
