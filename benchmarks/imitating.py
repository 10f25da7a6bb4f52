"""Imitation: GAIL and cloning from one demonstration, and cloning's speed beside the `imitation` package's."""

import sys
from pathlib import Path

import learning
import teachers
from jobs import SEEDS, Job, bellflow_job, run_all, save
from offline import evaluation

HERE = Path(__file__).parent
STEPS, EVERY, EPISODES = 20_000, 2_500, 10
LARGE_TASK, LARGE_ROWS, PEER_EPOCHS = "Hopper-v5", 200_000, 5


def expert(work: Path, task: str) -> Path:
    """The best of the teachers."""
    runs = [teachers.job(work, task, seed) for seed in SEEDS]
    run_all(runs)
    return max(runs, key=lambda run: run.curve()[-1]["return"]).folder


def recording(work: Path, task: str, name: str, *flags: object) -> Path:
    folder = work / f"shown-{task}-{name}"
    run_all([bellflow_job(folder, "record", expert(work, task), "--out", folder / "shown.npz", *flags)])
    return folder / "shown.npz"


def gail_job(work: Path, task: str, seed: int) -> Job:
    """Each seed has a demonstration of its own. The run's first evaluation is that of `--method bc`."""
    shown = recording(work, task, str(seed), "--episodes", 1, "--noise", 0, "--seed", 1_000 + seed)
    folder = work / f"gail-{task}-{seed}"
    flags = "--steps", STEPS, "--eval-every", EVERY, "--eval-episodes", EPISODES, "--seed", seed, "--out", folder
    return bellflow_job(folder, "imitate", shown, "--method", "gail", "--env", task, *flags)


def gail(work: Path, seeds: list[int]) -> None:
    runs = {task: [gail_job(work, task, seed) for seed in seeds] for task in learning.LOCOMOTION}
    experts = {task: evaluation(work, expert(work, task), task) for task in runs}
    run_all([*experts.values(), *(job for group in runs.values() for job in group)])
    results = {
        task: {
            "expert": round(experts[task].rows()[0]["mean_return"]),
            f"returns_every_{EVERY}_steps": [[round(row["return"]) for row in job.curve()] for job in group],
            "seconds": [round(job.curve()[-1]["seconds"]) for job in group],
        }
        for task, group in runs.items()
    }
    save("gail", results)


def cloning(work: Path, seeds: list[int], pendulum: Path | None, peer_python: str | None) -> None:
    large = recording(work, LARGE_TASK, "large", "--steps", LARGE_ROWS)
    cases = {"large": (large, LARGE_TASK, EPISODES)}
    if pendulum:
        cases["pendulum"] = pendulum, "Pendulum-v1", 100
    results = {}
    for name, (shown, task, episodes) in cases.items():
        outs = {seed: work / f"bc-{name}-{seed}" for seed in seeds}
        runs = [
            bellflow_job(out, "imitate", shown, "--method", "bc", "--seed", seed, "--out", out)
            for seed, out in outs.items()
        ]
        run_all(runs)
        flags = "--env", task, "--episodes", episodes, "--json"
        tests = [bellflow_job(work / f"evaluate-{out.name}", "evaluate", out, *flags) for out in outs.values()]
        run_all(tests)
        results[name] = {
            "returns": [round(test.rows()[0]["mean_return"]) for test in tests],
            "seconds": [round(run.usage["seconds"], 1) for run in runs],
        }
    if peer_python:
        peer = Job(work / "bc-peer", (peer_python, HERE / "cloning_peer.py", large, work / "bc-peer", PEER_EPOCHS))
        run_all([peer])
        scores = Job(
            work / "evaluate-bc-peer", (sys.executable, HERE / "score_weights.py", peer.folder, LARGE_TASK)
        )
        run_all([scores])
        results["peer_by_epoch"] = [row | score for row, score in zip(peer.rows(), scores.rows(), strict=True)]
    save("cloning", results)
