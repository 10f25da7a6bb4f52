"""Which runs a sweep holds, where each is kept, and what can be refused before any starts."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from bellflow.errors import UsageError
from bellflow.io import environments
from bellflow.io.files import make_folder, write_atomically
from bellflow.io.interface import Interface
from bellflow.io.run_folder import CONFIG
from bellflow.io.user_code import GIVEN_IN_PYTHON, find_functions
from bellflow.training.inheritance import configure

MAX_RUNS = 10_000
ORDER, RESULT = "sweep_order.json", "sweep_result.json"
_LONGEST_NAME = 80


@dataclass(frozen=True)
class Trial:
    """One run of a sweep."""

    env: str
    varied: dict[str, Any]
    seed: int
    settings: dict[str, Any]
    """All that were given, checked and in JSON's types."""
    episodes: int
    folder: Path

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.varied.items())

    @property
    def result(self) -> dict[str, Any] | None:
        path = self.folder / RESULT
        return json.loads(path.read_bytes()) if path.exists() else None


def plan_trials(
    envs: Sequence[str],
    seeds: Sequence[int],
    vary: Mapping[str, Sequence[Any]],
    settings: Mapping[str, Any],
    episodes: int,
    out: Path,
) -> list[Trial]:
    """Seed by seed, so that an unfinished sweep covers every case."""
    if not all(isinstance(env, str) for env in envs):
        raise UsageError("A sweep makes its environments in other processes. Give their ids or module:Class names.")
    for name, values in {"environment": envs, "seed": seeds, **vary}.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise UsageError(f"Give a list of at least one value for {name}.")
    if twice := {"seed", *vary} & set(settings) | {"seed"} & set(vary):
        raise UsageError(f"{min(twice)} is both set and varied. Seeds are given with --seeds.")
    if (count := len(envs) * len(seeds) * math.prod(map(len, vary.values()))) > MAX_RUNS:
        raise UsageError(f"That is {count:,} runs; the limit is {MAX_RUNS:,}.")

    trials: dict[Path, Trial] = {}
    for seed, env, values in product(seeds, envs, product(*vary.values())):
        given = {**settings, **dict(zip(vary, values, strict=True)), "seed": seed}
        checked = configure(given, "online", None)[0].model_dump(mode="json", include=set(given))
        if GIVEN_IN_PYTHON in checked.values():
            raise UsageError("A sweep runs in other processes, so its functions must be importable from a module.")
        varied = {name: checked[name] for name in sorted(vary)}
        parts = env, ",".join(f"{name}={value}" for name, value in varied.items()), f"seed-{checked['seed']}"
        folder = out.absolute().joinpath(*(_folder_name(part) for part in parts if part))
        trials[folder] = Trial(env, varied, checked["seed"], checked, episodes, folder)
    return list(trials.values())


def require_sound(trials: Sequence[Trial]) -> None:
    """Make each environment once, without a step. A sweep runs several at a time and retries, as no rig could."""
    for trial in {(trial.env, trial.label): trial for trial in trials}.values():
        config, _ = configure(trial.settings, "online", None)
        find_functions(config, {})
        with environments.opened(trial.env, config.env_kwargs) as env:
            Interface.of(env.observation_space, env.action_space, config)
            if not (environments.is_known_simulator(env) if config.simulator is None else config.simulator):
                raise UsageError(
                    f"{trial.env} is taken for real hardware, and a sweep would drive several copies of it at "
                    "once. If it is a simulator, pass --simulator."
                )


def claim_folders(trials: Sequence[Trial]) -> None:
    """Write what each run is to be. One that an earlier command made must have been asked for in the same way."""
    orders = [{"env": trial.env, "episodes": trial.episodes, **trial.settings} for trial in trials]
    for trial, order in zip(trials, orders, strict=True):
        path = trial.folder / ORDER
        earlier = json.loads(path.read_bytes()) if path.exists() else {}
        if (trial.folder / CONFIG).exists() and earlier != order:
            name = min(key for key in order | earlier if order.get(key) != earlier.get(key))
            raise UsageError(
                f"{trial.folder} holds a run with another {name}, which is never overwritten. Choose another --out."
            )
    for trial, order in zip(trials, orders, strict=True):
        make_folder(trial.folder)
        write_atomically(trial.folder / ORDER, json.dumps(order).encode())


def _folder_name(text: str) -> str:
    """Different texts get different names."""
    safe = re.sub(r"^\.|[^\w.,=-]+", "-", text)[:_LONGEST_NAME]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
