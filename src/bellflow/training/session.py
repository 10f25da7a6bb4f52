"""What every kind of training does round the loop: holding the folder, saving on any exit, and reporting."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from bellflow.errors import StorageError
from bellflow.io.run_folder import CHECKPOINT, Run, locked, require_unused
from bellflow.learning.state import State
from bellflow.messages import notify
from bellflow.training.monitor import Callback, Monitor, StopRequested
from bellflow.types import Transitions


@dataclass(frozen=True)
class Call:
    """What belongs to one call of train or resume, and is not stored with the run."""

    started: float
    progress: bool = True
    callback: Callback | None = None
    env: Any = None
    eval_env: Any = None


@contextmanager
def created(run: Run, imported: Transitions | None, start: State | None) -> Iterator[None]:
    """Write a new run and hold its lock. One that fails with nothing of its own to keep frees the folder."""
    with locked(run.folder):
        require_unused(run.folder)
        try:
            run.create(imported, start)
            yield
        except BaseException:
            run.discard_if_empty()
            raise


def current_state(run: Run) -> State:
    run.save_config()
    if not (run.folder / CHECKPOINT).exists():
        run.save_state(run.initial_state())
    notify(f"The run is in {run.folder}")
    return run.load_state()


@contextmanager
def saved_on_exit(monitor: Monitor) -> Iterator[None]:
    try:
        with closing(monitor), suppress(StopRequested):
            yield
    except BaseException as stop:
        with suppress(StorageError):  # the journal and the older checkpoint are enough to resume from
            monitor.save()
        if progress := monitor.progress():
            stop.add_note(f"{progress} are stored. Go on with: bellflow resume {monitor.folder}")
        raise
    monitor.save()
