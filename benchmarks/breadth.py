"""Every command and public call, at a usual size and at ten times it."""

import sys
from pathlib import Path

import numpy as np

from jobs import Job, bellflow_job, run_all, save, training_job

TASK, SIZES, TIMED_STEPS = "HalfCheetah-v5", (20_000, 200_000), 1_250
EPISODE_STEPS = 2_000
"""A size of this many transitions counts as one episode, so the usual size is the default of ten."""
HERE = Path(__file__).parent


def calls(work: Path, peers_python: str) -> None:
    """A long random warm-up fills the store; the rounds after it are timed, and then each public call."""
    runs = {size: _stored(work, size) for size in SIZES}
    run_all(list(runs.values()))
    timed = {
        size: Job(work / f"calls-{size}", (sys.executable, HERE / "calls.py", runs[size].folder)) for size in SIZES
    }
    peer = Job(work / "sb3-predict", (peers_python, HERE / "peers.py", "predict", TASK))
    run_all([*timed.values(), peer])

    results: dict = {"stable_baselines3": peer.rows()[0]}
    for size, run in runs.items():
        rounds = np.diff([row["seconds"] for row in run.rows("metrics.jsonl") if row["round"]])
        results[size] = {
            "round_ms": round(1000 * rounds.mean()),
            "peak_megabytes": round(run.usage["peak_megabytes"]),
        }
        results[size] |= timed[size].rows()[0]
    save("calls", results)


def commands(work: Path) -> None:
    """Each in a fresh process. Those that add to a run's folder take turns."""
    run_all([_stored(work, size) for size in SIZES])
    jobs = {size: _commands(work, size) for size in SIZES}
    for name in jobs[SIZES[0]]:
        run_all([jobs[size][name] for size in SIZES])
    save(
        "commands",
        {
            name: {key: [round(jobs[size][name].usage[key], 1) for size in SIZES] for key in job.usage}
            for name, job in jobs[SIZES[0]].items()
        },
    )


def _stored(work: Path, size: int) -> Job:
    return training_job(work / f"stored-{size}", TASK, size + TIMED_STEPS, 0, "--warmup-steps", size)


def _commands(work: Path, size: int) -> dict[str, Job]:
    run, folder, episodes = _stored(work, size).folder, work / f"commands-{size}", size // EPISODE_STEPS
    log = folder / "log.npz"
    arguments = {
        "record": ("record", run, "--steps", size, "--out", log),
        "inspect": ("inspect", log),
        "evaluate": ("evaluate", run, "--episodes", episodes),
        "export": ("export", run, "--out", folder / "policy.onnx"),
        "resume": ("resume", run),
        "audit": ("audit", run, "--episodes", episodes),
        "audit_data": ("audit", run, "--data", log),
        "imitate": ("imitate", log, "--method", "bc", "--out", folder / "clone"),
        "fit": ("fit", log, "--out", folder / "model"),
        "compare": ("compare", run, folder / "clone", "--data", log),
    }
    return {name: bellflow_job(folder / name, *given) for name, given in arguments.items()}
