"""Running benchmark jobs side by side, each pinned to a core of its own, and keeping their results."""

import json
import os
import queue
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

RESULTS = Path(__file__).with_name("results")
SEEDS = 0, 1, 2


@dataclass(frozen=True)
class Job:
    """A command whose output, time and memory are kept in `folder`. One that has finished is not run again."""

    folder: Path
    command: tuple[object, ...]

    def run(self, core: int | str) -> None:
        if (self.folder / "usage.json").exists():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        print(f"core {core}: {self.folder.name}", file=sys.stderr)
        began = time.perf_counter()
        with (self.folder / "stdout").open("w") as out, (self.folder / "stderr").open("w") as err:
            process = subprocess.Popen(
                ["taskset", "-c", str(core), *map(str, self.command)], stdout=out, stderr=err
            )
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{self.folder.name} failed: see its stderr. Remove its folder to run it again.")
        measured = {"seconds": time.perf_counter() - began, "peak_megabytes": usage.ru_maxrss / 1024}
        (self.folder / "usage.json").write_text(json.dumps(measured))

    @property
    def usage(self) -> dict[str, float]:
        return json.loads((self.folder / "usage.json").read_text())

    def rows(self, name: str = "stdout") -> list[dict]:
        return [json.loads(line) for line in (self.folder / name).read_text().splitlines() if line.startswith("{")]

    def curve(self) -> list[dict]:
        """A training job's evaluations."""
        rows = self.rows("metrics.jsonl")
        return [
            {"steps": row["steps"], "seconds": row["seconds"], "return": round(row["eval_return"], 1)}
            for row in rows
            if "eval_return" in row
        ]


def bellflow_job(folder: Path, *arguments: object) -> Job:
    return Job(folder, (sys.executable, "-m", "bellflow", *arguments))


def training_job(folder: Path, task: str, steps: int, seed: int, *flags: object) -> Job:
    return bellflow_job(folder, "train", task, "--steps", steps, "--seed", seed, "--out", folder, *flags)


def run_all(jobs: list[Job]) -> None:
    free = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        free.put(core)

    def run(job: Job) -> None:
        core = free.get()
        try:
            job.run(core)
        finally:
            free.put(core)

    with ThreadPoolExecutor(free.qsize()) as pool:
        list(pool.map(run, jobs))


def save(name: str, results: object) -> None:
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")


def save_tasks(name: str, results: dict) -> dict:
    """Replace these tasks' results and keep the others', so that a long part can be run task by task."""
    path = RESULTS / f"{name}.json"
    merged = (json.loads(path.read_text()) if path.exists() else {}) | results
    save(name, merged)
    return merged
