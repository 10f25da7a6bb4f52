"""One run of a sweep, in a worker's process, and the files that travel to and from another machine."""

import json
import sys
import tempfile
from contextlib import chdir
from dataclasses import asdict, replace
from pathlib import Path
from time import perf_counter

from bellflow.deployment.evaluation import opened_rig, run_episodes
from bellflow.errors import BellflowError, describe
from bellflow.io.devices import on_device
from bellflow.io.files import make_folder, write_atomically
from bellflow.io.run_folder import CONFIG, LOCK
from bellflow.sweeping.plan import RESULT, Trial
from bellflow.training.online import start_online
from bellflow.training.resuming import resume_run
from bellflow.training.session import Call

Files = dict[str, bytes]
"""By path within a folder."""


def run_in_place(trial: Trial, device: str | None, home: Path) -> tuple[str | None, Files]:
    """Train or resume, and evaluate, with `home` as the current folder. Returns any failure, and no files."""
    try:
        with chdir(home), on_device(device):
            if (trial.folder / CONFIG).exists():
                agent = resume_run(Call(perf_counter(), progress=False), trial.folder, {}, None, {})
            else:
                call = Call(perf_counter(), progress=False, env=trial.env)
                agent = start_online(call, trial.folder, None, trial.settings)
            with opened_rig(agent.run, None, None, None, None) as rig:
                found = run_episodes(agent.state.averaged_policy, rig, trial.episodes, seed=0)
        result = {"mean_return": found.mean_return, **asdict(found)}
        write_atomically(trial.folder / RESULT, json.dumps(result).encode())
    except Exception as error:  # one run's fault must not end the others
        return str(error) if isinstance(error, BellflowError) else describe(error), {}
    return None, {}


def run_elsewhere(trial: Trial, device: str | None, so_far: Files, modules: Files) -> tuple[str | None, Files]:
    """The same on a disk of the worker's own. The run's files come back even if it failed."""
    with tempfile.TemporaryDirectory(prefix="bellflow-") as scratch:
        home, folder = Path(scratch, "modules"), Path(scratch, trial.folder.name)
        unpack(modules, home)
        unpack(so_far, folder)
        failure, _ = run_in_place(replace(trial, folder=folder), device, home)
        return failure, pack(folder)


def local_modules() -> Files:
    """The Python files that this process has imported straight from the current folder."""
    home, found = Path.cwd(), {}
    for name, module in list(sys.modules.items()):
        stem = Path(*name.split("."))
        for path in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
            if getattr(module, "__dict__", {}).get("__file__") == str(home / path) and stem.parts[0] != "bellflow":
                found[path.as_posix()] = (home / path).read_bytes()
    return found


def pack(folder: Path) -> Files:
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != LOCK)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def unpack(files: Files, folder: Path) -> None:
    """The result comes last, since it marks a run as whole."""
    make_folder(folder)
    for name in sorted(files, key=lambda name: (name == RESULT, name == CONFIG)):
        make_folder((folder / name).parent)
        write_atomically(folder / name, files[name])
