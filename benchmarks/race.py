"""Beside peers: seconds to a given return, and the return after equal steps."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import learning
from jobs import Job, run_all, save_tasks


class Race(NamedTuple):
    goal: float
    lead: float
    """Peers get this many times Bellflow's median time. If none arrives, Bellflow is at least that much sooner."""
    peer_warmup: int
    peer_eval_every: int


RACES = {
    "Pendulum-v1": Race(-200, 2, 200, 250),
    "InvertedPendulum-v5": Race(950, 2, 250, 250),
    "HalfCheetah-v5": Race(4_000, 10, 1_000, 2_500),
    "Hopper-v5": Race(2_500, 10, 1_000, 2_500),
    "Walker2d-v5": Race(2_500, 10, 1_000, 2_500),
}
PEERS = "sac", "droq", "crossq", "mbpo"
_NO_PRESET = {("mbpo", "Pendulum-v1")}


def race(work: Path, most_seeds: dict[str, int], peers_python: str, tasks: list[str]) -> None:
    results = {}
    for task, group in learning.jobs_of(work, tasks, most_seeds).items():
        rules = RACES[task]
        ours = [_arrival(job.curve(), rules.goal) for job in group]
        median = np.median([row["seconds"] if row["return"] >= rules.goal else np.inf for row in ours])
        limit = np.ceil(rules.lead * min(median, max(row["seconds"] for row in ours)))
        settings = task, rules.goal, limit, rules.peer_warmup, rules.peer_eval_every, learning.TASKS[task].episodes
        peers = {
            name: _peer(work, peers_python, name, *settings) for name in PEERS if (name, task) not in _NO_PRESET
        }
        run_all(list(peers.values()))
        results[task] = {"goal": rules.goal, "bellflow": ours, "peers_limit": limit}
        results[task] |= {name: _arrival(job.rows(), rules.goal) for name, job in peers.items()}
    save_tasks("race", results)


def equal_steps(work: Path, most_seeds: dict[str, int], peers_python: str) -> None:
    """Beside SAC, on the tasks that no tuning saw."""
    results = {}
    for name, group in learning.jobs_of(work, list(learning.UNTOUCHED), most_seeds).items():
        task = learning.UNTOUCHED[name]
        # Any return is its goal, so it stops at its first evaluation.
        sac = _peer(work, peers_python, "sac", name, -np.inf, np.inf, 1_000, task.steps, task.episodes)
        run_all([sac])
        results[name] = learning.describe(group) | {"sac": sac.rows()[-1]}
    save_tasks("equal_steps", results)


def _peer(work: Path, peers_python: str, name: str, task: str, *settings: float) -> Job:
    return Job(work / f"{name}-{task}", (peers_python, Path(__file__).with_name("peers.py"), name, task, *settings))


def _arrival(curve: list[dict], goal: float) -> dict:
    """The first evaluation at the goal. If none is, the last: its time is then a lower bound."""
    return next((row for row in curve if row["return"] >= goal), curve[-1])
