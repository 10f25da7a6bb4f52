"""Handing a sweep's unfinished runs to Ray, and storing each as it comes back."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bellflow.errors import BellflowError, UsageError
from bellflow.io.devices import parse_device
from bellflow.io.run_folder import locked
from bellflow.messages import notify
from bellflow.sweeping.cluster import connected, usable_cores
from bellflow.sweeping.plan import Trial, claim_folders, require_sound
from bellflow.sweeping.results import Sweep, summarise_sweep
from bellflow.sweeping.worker import local_modules, pack, run_elsewhere, run_in_place, unpack

_RETRIES = 3


def run_sweep(
    trials: Sequence[Trial], out: Path, address: str | None, workers: int | None, device: str | None
) -> Sweep:
    waiting = [trial for trial in trials if trial.result is None]
    require_sound(waiting)
    kind, _ = parse_device(device or "cpu")
    with locked(out):
        claim_folders(trials)
        notify(f"{len(waiting)} of {len(trials)} runs are still to do.")
        failures = []
        if waiting:
            workers = min(workers or (len(waiting) if address else usable_cores()), len(waiting))
            with connected(address, workers) as ray:
                failures = _dispatch(ray, waiting, workers, address is None, kind)
        found = summarise_sweep(trials, out)
    if failures:
        raise BellflowError(
            f"{len(failures)} of {len(trials)} runs failed, and the same command tries them again. The others are "
            f"summed up in {found.plot}. The first failure: {failures[0]}"
        )
    return found


def _dispatch(ray: Any, trials: Sequence[Trial], workers: int, is_local: bool, kind: str) -> list[str]:
    """Returns the failures. Ray runs a task again if its worker or its node dies."""
    if kind == "gpu" and not ray.cluster_resources().get("GPU"):
        raise UsageError("Ray finds no GPU. Leave out --device.")
    needs = {"num_cpus": 1, "num_gpus": int(kind == "gpu"), "max_retries": _RETRIES}
    task = ray.remote(**needs)(run_in_place if is_local else run_elsewhere)
    modules = None if is_local else ray.put(local_modules())
    running: dict[object, Trial] = {}
    queued, failures = list(reversed(trials)), []
    while queued or running:
        while queued and len(running) < workers:
            trial = queued.pop()
            extras = (Path.cwd(),) if is_local else (pack(trial.folder), modules)
            running[task.remote(trial, kind, *extras)] = trial
        (done,), _ = ray.wait(list(running))
        trial = running.pop(done)
        try:
            failure, files = ray.get(done)
            unpack(files, trial.folder)
        except ray.exceptions.RayError as error:
            failure = str(error).strip().rpartition("\n")[2]
        outcome = failure or f"return {(trial.result or {})['mean_return']:.5g}"
        notify(f"{len(trials) - len(queued) - len(running)}/{len(trials)} {trial.folder}: {outcome}")
        failures += [f"{trial.folder}: {failure}"] * bool(failure)
    return failures
