"""Time and memory to read a log, beside Polars's own read of the same file: reading.py SCRATCH_FOLDER."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

NAMES = ["obs_0", "obs_1", "obs_2", "obs_3", "action_0", "action_1", "reward"]
MEASURE = """
import re, time, polars, bellflow, bellflow.logs.reading, bellflow.logs.delimited, bellflow.logs.frames
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before, began = peak(), time.perf_counter()
{call}({path!r})
print(time.perf_counter() - began, peak() - before)
"""


def measure(call: str, path: Path) -> np.ndarray:
    """The least seconds and bytes of three fresh processes."""
    command = [sys.executable, "-c", MEASURE.format(call=call, path=str(path))]
    return np.array([subprocess.check_output(command).split() for _ in range(3)], float).min(0)


for rows in (1_000_000, 10_000_000):
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(rows, len(NAMES))).round(6), NAMES)
    frame = frame.with_columns(episode=pl.int_range(rows) // 1_000)
    for suffix in ("csv", "parquet"):
        path = Path(sys.argv[1]) / f"log.{suffix}"
        getattr(frame, f"write_{suffix}")(path)
        (seconds, memory), (own_seconds, _) = measure("bellflow.read", path), measure(f"polars.read_{suffix}", path)
        path.unlink()
        row = {
            "format": suffix,
            "rows": rows,
            "seconds": round(seconds, 3),
            "polars_seconds": round(own_seconds, 3),
        }
        print(json.dumps(row | {"memory_over_arrays": round(memory / (rows * len(NAMES) * 8), 2)}), flush=True)
