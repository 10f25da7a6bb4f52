"""Train as `bellflow train` does, and keep a copy of the run every 500 steps: teach.py TASK OUT SETTINGS_JSON."""

import json
import shutil
import sys
from dataclasses import replace

import bellflow


def keep(at: bellflow.Progress) -> None:
    if at.steps % 500 == 0 and "model_loss" in at.metrics:
        copy = replace(at.agent.run, folder=at.agent.folder / "stages" / f"{at.steps:06}")
        copy.folder.mkdir(parents=True)
        for name in ("config.toml", "spaces.json"):
            shutil.copy(at.agent.folder / name, copy.folder)
        copy.save_state(at.agent.state)


bellflow.train(sys.argv[1], out=sys.argv[2], callback=keep, **json.loads(sys.argv[3]))
