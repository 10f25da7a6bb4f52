"""The real transitions on disk: fixed-size records, each with a checksum, written as they arrive."""

import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from bellflow.errors import UsageError
from bellflow.io.files import write_atomically, writing
from bellflow.messages import notify
from bellflow.types import Actor, Array, Sizes, Transitions

MAX_JOURNAL_BYTES = 4 * 2**30


def record_dtype(sizes: Sizes) -> np.dtype[Any]:
    """The layout of one transition; docs/formats.md describes the fields."""
    observation, action = (sizes.observation,), (sizes.action,)
    return np.dtype([
        ("episode", "<i8"),
        ("step", "<i8"),
        ("observation", "<f8", observation),
        ("action", "<f8", action),
        ("reward", "<f8"),
        ("next_observation", "<f8", observation),
        ("previous_action", "<f8", action),
        ("policy_mean", "<f4", action),
        ("policy_log_std", "<f4", action),
        ("noise", "<f4", action),
        ("policy_round", "<i4"),
        ("actor", "u1"),
        ("terminated", "?"),
        ("truncated", "?"),
        ("unsafe", "?"),
        ("use", "u1"),
        ("checksum", "<u4"),
    ])  # fmt: skip


def require_within_limit(sizes: Sizes, steps: int) -> None:
    most = MAX_JOURNAL_BYTES // record_dtype(sizes).itemsize
    if steps > most:
        raise UsageError(
            f"{steps:,} steps of this task are over the limit of {MAX_JOURNAL_BYTES // 2**30} GiB of "
            f"transitions. Ask for at most {most:,}."
        )


def ends_episode(transitions: Transitions) -> Array:
    return transitions["terminated"] | transitions["truncated"] | transitions["unsafe"]


def knows_next_state(transitions: Transitions) -> Array:
    """False for the rows of a log that does not say where they led."""
    return ~np.isnan(transitions["next_observation"][:, 0])


def with_next_state(transitions: Transitions) -> Transitions:
    return transitions[knows_next_state(transitions)]


def longest_cut(transitions: Transitions) -> int:
    """The time limit that the data shows, or 0 if no episode reached one."""
    return int((transitions["step"][transitions["truncated"]] + 1).max(initial=0))


def episode_indices(transitions: Transitions) -> Array:
    """Each row's episode, counted from 0 among these rows."""
    episode = transitions["episode"]
    return np.diff(episode, prepend=episode[:1]).astype(bool).cumsum()


def split_episodes(transitions: Transitions) -> list[Transitions]:
    return np.split(transitions, np.flatnonzero(np.diff(transitions["episode"])) + 1)


def read_journal(path: Path, sizes: Sizes) -> Transitions:
    return _read(path, record_dtype(sizes), capacity=0)[0]


def write_journal(path: Path, transitions: Transitions) -> None:
    """Start a journal with rows from elsewhere."""
    raw = transitions.view(np.uint8).reshape(len(transitions), transitions.itemsize)
    transitions["checksum"] = np.fromiter(map(_checksum, raw), np.uint32)
    write_atomically(path, raw.data)


def _checksum(record: Array) -> int:
    return zlib.crc32(record[:-4])


def _read(path: Path, dtype: np.dtype[Any], capacity: int) -> tuple[Transitions, Transitions, int]:
    """The whole records, their buffer with room for `capacity` more, and where they end in the file."""
    stored = path.stat().st_size // dtype.itemsize if path.exists() else 0
    buffer = np.zeros(stored + capacity, dtype)  # untouched pages take no memory
    raw = buffer[:stored].view(np.uint8).reshape(stored, dtype.itemsize)
    if stored:
        with path.open("rb") as file:
            file.readinto(raw.data)
    whole = np.flatnonzero(buffer["checksum"][:stored] == np.fromiter(map(_checksum, raw), np.uint32))
    end = int(whole[-1]) + 1 if len(whole) else 0
    if end > len(whole):
        notify(f"{end - len(whole)} damaged transitions in {path} are left out. The file keeps them.")
        buffer[: len(whole)] = buffer[whole]
    return buffer[: len(whole)], buffer, end * dtype.itemsize


class Journal:
    """Adds transitions to the file, and keeps them in memory for learning."""

    def __init__(self, path: Path, sizes: Sizes, capacity: int) -> None:
        self._path = path
        self.transitions, self._buffer, self._end = _read(path, record_dtype(sizes), capacity)
        self.imported = int(np.count_nonzero(self.transitions["actor"] == Actor.LOG))
        """Rows from logs or an earlier run. They come first."""
        with writing(path):
            path.touch()
            self._file = path.open("r+b", buffering=0)

    def __len__(self) -> int:
        return len(self.transitions)

    @property
    def steps(self) -> int:
        """The real steps that this run took."""
        return len(self) - self.imported

    def reserve(self) -> None:
        """Claim the next record's space, so that a full disk stops the run before a step and not after."""
        self._write(bytes(self._buffer.itemsize))

    def append(self, **fields: Any) -> None:
        count = len(self)
        record = self._buffer[count : count + 1]
        record[...] = 0
        for name, value in fields.items():
            record[name] = value
        record["checksum"] = _checksum(record.view(np.uint8))
        self._write(record.tobytes())
        self._end += record.itemsize
        self.transitions = self._buffer[: count + 1]

    def sync(self) -> None:
        """Writes outlive the process at once; this makes them outlive a power cut."""
        with writing(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            self.sync()

    def _write(self, content: bytes) -> None:
        with writing(self._path):
            self._file.seek(self._end)
            while content:
                content = content[self._file.write(content) :]
