"""Coverage, width and cost of the audit, on learned models."""

import sys
from pathlib import Path

import learning
from jobs import SEEDS, Job, bellflow_job, run_all, save, training_job

PENDULUM_REWARDS, HOPPER_REWARDS = (-16.3, 0), (-3, 10)


def audit(work: Path) -> None:
    hopper = learning.job(work, "Hopper-v5", 0)
    # A model too small to fit the data, and too little data: it is confidently wrong.
    crippled = "--model-width", 4, "--model-depth", 1
    cases = {
        "Hopper": (hopper, 1_000, HOPPER_REWARDS),
        **{
            f"Pendulum-{seed}": (learning.job(work, "Pendulum-v1", seed), 4_000, PENDULUM_REWARDS) for seed in SEEDS
        },
        "noisy": (training_job(work / "noisy", "bellflow/LinearGaussian-v0", 1_500, 0), 4_000, (0, 1)),
        "bad-model": (training_job(work / "bad-model", "Pendulum-v1", 400, 0, *crippled), 4_000, PENDULUM_REWARDS),
    }
    run_all([run for run, *_ in cases.values()])
    script = Path(__file__).with_name("audit_case.py")
    trials = {
        name: Job(work / f"coverage-{name}", (sys.executable, script, run.folder, size, *rewards))
        for name, (run, size, rewards) in cases.items()
    }
    timed = bellflow_job(work / "audit-time", "audit", hopper.folder)
    run_all([*trials.values(), timed])
    seconds = {"audit": round(timed.usage["seconds"], 1), "training": round(hopper.curve()[-1]["seconds"], 1)}
    save("audit", {name: job.rows() for name, job in trials.items()} | {"hopper_seconds": seconds})
