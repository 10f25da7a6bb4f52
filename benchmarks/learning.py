"""Return against real steps: at each task's goal, long after it, and with the other way of choosing beta."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from jobs import Job, bellflow_job, run_all, save, save_tasks, training_job


class Task(NamedTuple):
    steps: int
    goal: float | None
    eval_every: int
    episodes: int = 10
    action_repeat: int = 1
    seeds: int = 5


TASKS = {
    "Hopper-v5": Task(15_000, 3_000, 2_500),
    "HalfCheetah-v5": Task(15_000, 8_000, 2_500),
    "Walker2d-v5": Task(15_000, 3_000, 2_500),
    "Ant-v5": Task(15_000, 4_000, 5_000),
    "Humanoid-v5": Task(25_000, 5_000, 5_000),
    "dm_control/cheetah-run-v0": Task(50_000, 820, 12_500, episodes=5, action_repeat=2, seeds=3),
    "dm_control/walker-walk-v0": Task(50_000, 950, 12_500, episodes=5, action_repeat=2, seeds=3),
    "dm_control/finger-spin-v0": Task(50_000, 950, 12_500, episodes=5, action_repeat=2, seeds=3),
    "Pendulum-v1": Task(1_500, -200, 250, episodes=50),
    "InvertedPendulum-v5": Task(1_500, 950, 250),
    "InvertedDoublePendulum-v5": Task(4_000, None, 1_000, seeds=2),
    "Reacher-v5": Task(4_000, None, 1_000, episodes=50, seeds=2),
}
UNTOUCHED = {
    "Swimmer-v5": Task(15_000, None, 5_000, seeds=2),
    "Pusher-v5": Task(15_000, None, 5_000, episodes=50, seeds=2),
}
"""No run on these has had a part in any choice."""
ALL_TASKS = TASKS | UNTOUCHED
LOCOMOTION = list(TASKS)[:3]
LONG_STEPS, STEADY_SHARE = 30_000, 0.7
FIRST_SEED = 100
"""Settings were tuned with lower seeds."""
CURVES = Path(__file__).parents[1] / "docs" / "curves.png"


def job(work: Path, name: str, index: int, *flags: str) -> Job:
    seed = FIRST_SEED + index
    task, folder = ALL_TASKS[name], work / "-".join([name.rpartition("/")[2], str(seed), *flags[1::2]])
    evaluation = "--eval-every", task.eval_every, "--eval-episodes", task.episodes
    return training_job(folder, name, task.steps, seed, "--action-repeat", task.action_repeat, *evaluation, *flags)


def jobs_of(work: Path, names: list[str], most_seeds: dict[str, int], *flags: str) -> dict[str, list[Job]]:
    seeds = {name: range(most_seeds.get(name, ALL_TASKS[name].seeds)) for name in names}
    jobs = {name: [job(work, name, index, *flags) for index in seeds[name]] for name in names if seeds[name]}
    run_all([one for group in jobs.values() for one in group])
    return jobs


def describe(jobs: list[Job]) -> dict:
    finals = [job.curve()[-1] for job in jobs]
    return {
        "returns": [row["return"] for row in finals],
        "mean": round(float(np.mean([row["return"] for row in finals])), 1),
        "seconds": [round(row["seconds"]) for row in finals],
        "peak_megabytes": round(max(job.usage["peak_megabytes"] for job in jobs)),
        "curves": [" ".join(f"{row['return']:.4g}" for row in job.curve()) for job in jobs],
    }


def learning(work: Path, most_seeds: dict[str, int]) -> None:
    jobs = jobs_of(work, list(TASKS), most_seeds)
    results = save_tasks("learning", {name: describe(group) for name, group in jobs.items()})

    figure = Figure(figsize=(13, 8), layout="constrained")
    for index, (name, result) in enumerate(results.items()):
        axes = figure.add_subplot(3, 4, index + 1, title=name, xlabel="real steps", ylabel="return")
        returns = np.array([curve.split() for curve in result["curves"]], float).T
        axes.plot(TASKS[name].eval_every * np.arange(1, len(returns) + 1), returns)
        if TASKS[name].goal is not None:
            axes.axhline(TASKS[name].goal, color="grey", linestyle=":")
        axes.locator_params("x", nbins=4)
    figure.savefig(CURVES, dpi=75)


def longer_job(short: Job) -> Job:
    """A copy of the finished run, resumed: that equals an unbroken run."""
    folder = short.folder.with_name(f"{short.folder.name}-longer")
    if not folder.exists():
        shutil.copytree(short.folder, folder, ignore=shutil.ignore_patterns("usage.json"))
    return bellflow_job(folder, "resume", folder, "--steps", LONG_STEPS)


def steadiness(work: Path, most_seeds: dict[str, int]) -> None:
    results = {}
    for name, group in jobs_of(work, LOCOMOTION, most_seeds).items():
        longer, goal = [longer_job(short) for short in group], TASKS[name].goal
        run_all(longer)
        curves = np.array([[row["return"] for row in job.curve()] for job in longer])
        has_reached = np.logical_or.accumulate(curves >= goal, axis=1)
        results[name] = describe(longer) | {
            "worst_over_median": round(curves[:, -1].min() / np.median(curves[:, -1]), 2),
            "runs_that_reached_the_goal": int(has_reached[:, -1].sum()),
            "runs_that_then_fell": int((has_reached & (curves < STEADY_SHARE * goal)).any(1).sum()),
        }
    save_tasks("steadiness", results)


def beta(work: Path, most_seeds: dict[str, int]) -> None:
    jobs = jobs_of(work, LOCOMOTION, most_seeds, "--beta", "auto")
    save("automatic_beta", {name: describe(group) for name, group in jobs.items()})
