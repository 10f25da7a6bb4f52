"""Return against real steps, with the default settings and with the other way of choosing beta."""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jobs import SEEDS, Job, run_all, save, training_job

# task: real steps, steps between evaluations, episodes in each, target return
TASKS = {
    "Hopper-v5": (20_000, 2_500, 5, 2_900),
    "HalfCheetah-v5": (20_000, 1_250, 5, 6_000),
    "Walker2d-v5": (20_000, 2_500, 5, 2_000),
    "Pendulum-v1": (1_500, 250, 50, -200),
    "InvertedPendulum-v5": (1_500, 250, 10, 950),
}
LOCOMOTION = list(TASKS)[:3]
CURVES = Path(__file__).parents[1] / "docs" / "curves.png"


def job(work: Path, task: str, seed: int, *flags: str) -> Job:
    steps, every, episodes, _ = TASKS[task]
    folder = work / "-".join([task, str(seed), *flags[1::2]])
    if task in LOCOMOTION and not seed and not flags:  # its stages make the logs for learning offline
        settings = json.dumps({"steps": steps, "eval_every": every, "eval_episodes": episodes})
        return Job(folder, (sys.executable, Path(__file__).with_name("teach.py"), task, folder, settings))
    return training_job(folder, task, steps, seed, "--eval-every", every, "--eval-episodes", episodes, *flags)


def describe(jobs: list[Job]) -> dict:
    finals = [job.curve()[-1] for job in jobs]
    return {
        "returns": [row["return"] for row in finals],
        "mean": round(float(np.mean([row["return"] for row in finals])), 1),
        "seconds": [round(row["seconds"]) for row in finals],
        "peak_megabytes": round(max(job.usage["peak_megabytes"] for job in jobs)),
        "beta": [
            round(float(np.mean([row["beta"] for row in job.rows("metrics.jsonl") if "beta" in row])), 2)
            for job in jobs
        ],
    }


def learning(work: Path) -> None:
    jobs = {task: [job(work, task, seed) for seed in SEEDS] for task in TASKS}
    run_all([one for group in jobs.values() for one in group])
    save("learning", {task: describe(group) for task, group in jobs.items()})

    figure = Figure(figsize=(11, 6), layout="constrained")
    for index, (task, group) in enumerate(jobs.items()):
        axes = figure.add_subplot(2, 3, index + 1, title=task, xlabel="real steps", ylabel="return")
        for seed, one in zip(SEEDS, group, strict=True):
            axes.plot(*np.array([(row["steps"], row["return"]) for row in one.curve()]).T, label=f"seed {seed}")
        axes.axhline(TASKS[task][-1], color="grey", linestyle=":", label="target for the mean")
        axes.locator_params("x", nbins=4)
    figure.legend(*axes.get_legend_handles_labels(), loc=(0.76, 0.2), frameon=False)
    figure.savefig(CURVES, dpi=80)


def beta(work: Path) -> None:
    jobs = {task: [job(work, task, seed, "--beta", "auto") for seed in SEEDS] for task in LOCOMOTION}
    run_all([one for group in jobs.values() for one in group])
    save("automatic_beta", {task: describe(group) for task, group in jobs.items()})
