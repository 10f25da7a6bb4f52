"""Learning from logs: offline returns beside d3rlpy's, the verdicts of `compare`, real rigs, and reading speed."""

import json
import sys
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import learning
import teachers
from jobs import Job, bellflow_job, run_all, save

HERE = Path(__file__).parent
KINDS, EPISODES, PEER_TIME = ("middling", "history"), 10, 3
FQE_TASK, FQE_SECONDS = "Hopper-v5", 30
"""For each of ten policies: in all, three times what `compare` takes."""


def logs_job(work: Path, task: str) -> Job:
    folder, teacher = work / f"logs-{task}", teachers.job(work, task, 0)
    run_all([teacher])
    return Job(folder, (sys.executable, HERE / "make_logs.py", teacher.folder, folder))


def offline_job(work: Path, task: str, kind: str, seed: int) -> Job:
    folder, log = work / f"offline-{task}-{kind}-{seed}", logs_job(work, task).folder / f"{kind}.npz"
    return bellflow_job(folder, "train", "--data", log, "--seed", seed, "--out", folder)


def evaluation(work: Path, run: Path, task: str) -> Job:
    folder = work / f"evaluate-{task}-{run.name}"
    return bellflow_job(folder, "evaluate", run, "--env", task, "--episodes", EPISODES, "--json")


def offline(work: Path, seeds: list[int], peer_python: str | None) -> None:
    run_all([logs_job(work, task) for task in learning.LOCOMOTION])
    cases = [(task, kind) for task in learning.LOCOMOTION for kind in KINDS]
    runs = {case: [offline_job(work, *case, seed) for seed in seeds] for case in cases}
    run_all([group[index] for index in range(len(seeds)) for group in runs.values()])
    tests = {case: [evaluation(work, run.folder, case[0]) for run in group] for case, group in runs.items()}
    run_all([test for group in tests.values() for test in group])

    def peer(name: str, task: str, kind: str) -> Job:
        seconds = PEER_TIME * np.mean([run.usage["seconds"] for run in runs[task, kind]])
        log = logs_job(work, task).folder / f"{kind}.npz"
        return Job(
            work / f"{name}-{task}-{kind}", (peer_python, HERE / "offline_peers.py", name, task, log, seconds)
        )

    peers = {case: {name: peer(name, *case) for name in ("iql", "td3bc") if peer_python} for case in cases}
    run_all([job for group in peers.values() for job in group.values()])
    results = {
        f"{task} {kind}": {
            "logging_policy": logs_job(work, task).rows()[0][kind],
            "returns": [round(test.rows()[0]["mean_return"]) for test in tests[task, kind]],
            "seconds": [round(run.usage["seconds"]) for run in runs[task, kind]],
            **{name: job.rows()[-1] for name, job in peers[task, kind].items()},
        }
        for task, kind in cases
    }
    save("offline", results)


def compare(work: Path, seeds: list[int], peer_python: str | None) -> None:
    """Eight stages of one training run and two offline policies, on a log that none of them was trained on."""
    results = {}
    for task in learning.LOCOMOTION:
        logs, trained = logs_job(work, task), [offline_job(work, task, kind, 0) for kind in KINDS]
        run_all([logs])
        run_all(trained)
        stages = sorted((teachers.job(work, task, 0).folder / "stages").iterdir())
        policies = [stages[index] for index in np.linspace(1, len(stages) - 2, 8).astype(int)]
        policies += [job.folder for job in trained]
        truths = {str(policy): evaluation(work, policy, task) for policy in policies}
        flags = "--data", logs.folder / "fresh.npz", "--json"
        rankings = [
            bellflow_job(work / f"compare-{task}-{s}", "compare", *policies, *flags, "--seed", s) for s in seeds
        ]
        run_all([*truths.values(), *rankings])
        results[task] = [_score(job, truths, logs.rows()[0]["fresh"]) for job in rankings]
        if peer_python and task == FQE_TASK:
            results[f"{task} FQE"] = _fqe(work, logs.folder / "fresh.npz", truths, peer_python)
    save("compare", results)


def _fqe(work: Path, log: Path, truths: dict[str, Job], peer_python: str) -> dict:
    folders = {run: work / f"onnx-{FQE_TASK}-{Path(run).name}" for run in truths}
    run_all([bellflow_job(out, "export", run, "--out", out / "policy.onnx") for run, out in folders.items()])
    files = (out / "policy.onnx" for out in folders.values())
    job = Job(work / "fqe", (peer_python, HERE / "fqe_peer.py", log, FQE_SECONDS, *files))
    run_all([job])
    true, values = (
        [truth.rows()[0]["mean_return"] for truth in truths.values()],
        [row["value"] for row in job.rows()],
    )
    return {
        "rank_correlation": round(spearmanr(values, true).statistic, 3),
        "updates_a_policy": job.rows()[0]["updates"],
        "seconds": round(job.usage["seconds"]),
    }


def _score(job: Job, truths: dict[str, Job], logged: float) -> dict:
    ranking = job.rows()[0]["ranking"]
    true = np.array([truths[row["run"]].rows()[0]["mean_return"] for row in ranking])
    estimate, low, high, verdict = (
        np.array([row[key] for row in ranking]) for key in ("estimate", "low", "high", "verdict")
    )
    differs = np.abs(true - logged) >= 0.2 * abs(logged)
    return {
        "rank_correlation": round(spearmanr(estimate, true).statistic, 3),
        "falsely_better": int(((verdict == "better") & (true <= logged)).sum()),
        "falsely_worse": int(((verdict == "worse") & (true >= logged)).sum()),
        "differ_by_a_fifth": int(differs.sum()),
        "of_those_judged": int((differs & (verdict != "cannot tell")).sum()),
        "covered": int(((low <= true) & (true <= high)).sum()),
        "seconds": round(job.usage["seconds"]),
    }


def rigs(work: Path, seeds: list[int], folder: Path) -> None:
    heater = "--state", "Temperature 1 (degC)", "Temperature 2 (degC)", "--action", "Heater 1 (%)", "Heater 2 (%)"
    flags = {
        "tclab_mimo.txt": (*heater, "--time", "Time (sec)"),
        "real_pendulum_sac.csv": ("--state", "position", "velocity", "--action", "torque", "--time", "time"),
    }
    results = {}
    for name, columns in flags.items():
        outs = [work / f"fit-{name}-{seed}" for seed in seeds]
        run_all(
            [
                bellflow_job(out, "fit", folder / name, *columns, "--seed", s, "--out", out)
                for s, out in zip(seeds, outs, strict=True)
            ]
        )
        found = [json.loads((out / "validation.json").read_text())["overall"] for out in outs]
        results[name] = {predictor: [round(one[predictor][19], 4) for one in found] for predictor in found[0]}
    save("rigs", results)


def reading(work: Path) -> None:
    job = Job(work / "reading", (sys.executable, HERE / "reading.py", work / "reading"))
    run_all([job])
    save("reading", job.rows())
