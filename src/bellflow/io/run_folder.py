"""A run's folder: which files it holds, and who may write them."""

import json
import platform
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import filelock

from bellflow.config import Config, parse_config
from bellflow.errors import UsageError
from bellflow.io import environments
from bellflow.io.checkpoint import load_checkpoint, save_checkpoint
from bellflow.io.files import write_atomically, writing
from bellflow.io.interface import Interface
from bellflow.io.journal import read_journal, record_dtype, write_journal
from bellflow.io.metrics import read_metrics
from bellflow.io.settings_file import read_settings, write_settings
from bellflow.learning.state import State, initial_state
from bellflow.types import Actor, Method, Transitions

FORMAT_VERSION = 4
CONFIG, SPACES, JOURNAL = "config.toml", "spaces.json", "transitions.bin"
CHECKPOINT, METRICS, LOCK = "checkpoint.safetensors", "metrics.jsonl", "lock"
REPORT, START, VALIDATION = "report.html", "start.safetensors", "validation.json"
AUDITS, RECORDINGS, TENSORBOARD = "audits", "recordings", "tensorboard"
_RUN_FILES = CONFIG, SPACES, JOURNAL, CHECKPOINT, METRICS, REPORT, START, VALIDATION


@dataclass(frozen=True)
class Run:
    """A run's description. Opening one imports nothing that it names."""

    folder: Path
    config: Config
    interface: Interface
    env: str | None
    """The name that makes the environment again, if it has one."""
    env_class: str
    """Empty if the run has seen only logs."""
    method: Method = "online"

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / CONFIG).is_file():
            raise UsageError(f"{folder} holds no run: it has no {CONFIG}. Give the folder that train wrote.")
        settings, about = read_settings(folder / CONFIG)
        if (found := about.get("format_version")) not in range(1, FORMAT_VERSION + 1):
            raise UsageError(
                f"{folder} has format version {found}, and this Bellflow reads up to version {FORMAT_VERSION}. "
                "If a later Bellflow wrote it, upgrade."
            )
        config = parse_config(settings)
        try:
            interface = Interface.from_json(json.loads((folder / SPACES).read_bytes()), config)
        except (OSError, LookupError, TypeError, json.JSONDecodeError) as error:
            raise UsageError(f"Cannot read {folder / SPACES}: {error}. Restore it from a copy.") from error
        described = about.get("env"), about.get("env_class", ""), about.get("method", "online")
        return cls(folder.absolute(), config, interface, *described)

    @property
    def is_online(self) -> bool:
        """Whether the run takes real steps of its own."""
        return self.method in ("online", "gail")

    def create(self, imported: Transitions | None = None, start: State | None = None) -> None:
        """Write a new run's files, with any rows and any state that it begins from. Call it under the lock."""
        layout = self.interface.to_json() | {"record": record_dtype(self.interface.sizes).descr}
        write_atomically(self.folder / SPACES, json.dumps(layout).encode())
        if imported is not None:
            write_journal(self.folder / JOURNAL, imported)
        if start is not None:
            save_checkpoint(self.folder / START, start)
        self.save_config()

    def discard_if_empty(self) -> None:
        """Free the folder of a new run that failed before it made anything, so that it can be tried again."""
        if (self.transitions()["actor"] == Actor.LOG).all() and not read_metrics(self.folder / METRICS):
            for name in _RUN_FILES:
                (self.folder / name).unlink(missing_ok=True)

    def save_config(self) -> None:
        versions = {name: version(name) for name in ("bellflow", "jax", "numpy", "gymnasium")}
        versions["python"] = platform.python_version()
        about: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "method": self.method,
            "env_class": self.env_class,
        }
        about |= {"versions": versions}
        write_settings(self.folder / CONFIG, self.config, about | ({"env": self.env} if self.env else {}))

    def opened(self, env: Any, more_kwargs: dict[str, Any] | None = None) -> AbstractContextManager[Any]:
        """`env`, or else the run's own. The run's `env_kwargs` go only to the one that they were given for."""
        if env is None and not self.env_class:
            raise UsageError(
                "This run learned from logs, so it names no environment. Give one with --env, or judge the run "
                "by a new log, with `bellflow audit --data` or `bellflow compare`."
            )
        if env is None and self.env is None:
            raise UsageError(
                "This run's environment was given as a Python object, so it has no name to make it from. "
                "Give it again: --env module:Class, or env=... in Python."
            )
        is_own = env is None or self.env in (None, env)
        kwargs = (self.config.env_kwargs if is_own else {}) | (more_kwargs or {})
        return environments.opened(self.env if env is None else env, kwargs)

    def meeting(self, env: Any, simulator: bool | None) -> Run:
        """The run with the settings and spaces in force with `env`, which is refused if it does not fit.

        A run's word that it had a simulator does not cover an environment of another class: that may be the rig.
        """
        env_class, interface = environments.class_name(env), self.interface
        if self.env_class:
            interface.require_match(env)
        else:
            interface = interface.lent_to(env, self.config)
        if simulator is None:
            is_known = environments.is_known_simulator(env) and self.config.simulator is not False
            simulator = is_known or bool(self.config.simulator and env_class == self.env_class)
        config = self.config.model_copy(update={"simulator": simulator})
        return replace(self, config=config, interface=interface, env_class=env_class)

    def fresh_state(self) -> State:
        return initial_state(
            self.interface.sizes, self.config, self.config.seed, discriminates=self.method == "gail"
        )

    def initial_state(self) -> State:
        fresh = self.fresh_state()
        return load_checkpoint(self.folder / START, fresh) if (self.folder / START).exists() else fresh

    def load_state(self) -> State:
        return load_checkpoint(self.folder / CHECKPOINT, self.initial_state())

    def save_state(self, state: State) -> None:
        save_checkpoint(self.folder / CHECKPOINT, state)

    def transitions(self) -> Transitions:
        return read_journal(self.folder / JOURNAL, self.interface.sizes)


def require_unused(folder: Path) -> None:
    if found := [name for name in _RUN_FILES if (folder / name).exists()]:
        raise UsageError(
            f"{folder} already holds a run ({found[0]}), which is never overwritten. "
            "Choose another --out, or carry that run on with `bellflow resume`."
        )


def new_folder(parent: Path, label: str) -> Path:
    """An unused folder, named after `label` and the time."""
    name = re.sub(r"[^\w.-]+", "-", label)[:80] + time.strftime("-%Y%m%d-%H%M%S")
    folder, taken = parent / name, 1
    with writing(parent):
        parent.mkdir(exist_ok=True)
        while True:
            with suppress(FileExistsError):
                folder.mkdir()
                return folder
            taken += 1
            folder = parent / f"{name}-{taken}"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock however the process ends."""
    if folder.is_file():
        raise UsageError(f"{folder} is a file. A run needs a folder.")
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(f"Another process is writing {folder}. Stop it, or wait for it to end.") from None
    try:
        yield
    finally:
        lock.release()
