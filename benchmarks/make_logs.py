"""Record logs of 50,000 steps from the stages of one training run: make_logs.py RUN OUT.

The middling policy is the first stage whose sampled return reaches half of the best stage's. The history has
2,000 steps from each of 25 stages, and a second such log, from other seeds, serves `compare`.
"""

import json
import sys
from pathlib import Path

import numpy as np

import bellflow
from bellflow.logs.writing import write_log

STEPS, STAGES = 50_000, 25


def whole_returns(log: bellflow.Dataset) -> np.ndarray:
    """Without the episodes that the end of a recording cut short."""
    returns = np.add.reduceat(log.rewards, log.last_rows - log.lengths + 1)
    return returns[log.terminated | (log.lengths == 1_000)]


run, out = map(Path, sys.argv[1:])
stages = sorted((run / "stages").iterdir())
stages = [stages[index] for index in np.linspace(0, len(stages) - 1, STAGES).astype(int)]
logs = {}
for name, first_seed in (("history", 10_000), ("fresh", 50_000)):
    parts = [
        bellflow.record(
            stage, steps=STEPS // STAGES, seed=first_seed + 1_000 * index, out=out / name / f"{index}.npz"
        )
        for index, stage in enumerate(stages)
    ]
    write_log(logs.setdefault(name, bellflow.read(parts)), out / f"{name}.npz")
levels = np.array([whole_returns(part).mean() for part in parts])
middling = stages[np.argmax(levels >= levels.max() / 2)]
logs["middling"] = bellflow.record(middling, steps=STEPS, seed=90_000, out=out / "middling.npz")
print(json.dumps({name: round(whole_returns(log).mean(), 1) for name, log in logs.items()}))
