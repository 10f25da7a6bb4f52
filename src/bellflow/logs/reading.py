"""Telling a log's format, and reading any number of logs as one dataset."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from bellflow.errors import UsageError, describe, missing_extra
from bellflow.io.columns import Columns
from bellflow.logs.arrays import holds_arrays, read_arrays, read_hdf5, read_npz
from bellflow.logs.dataset import Dataset, concatenate, require_within_limit
from bellflow.logs.minari_format import minari_folder, read_minari

MAX_FILE_BYTES = 16 * 2**30
_REFUSED_SUFFIXES = {
    **dict.fromkeys([".pkl", ".pickle", ".pt", ".pth", ".joblib"], "is a pickle, which could run code"),
    **dict.fromkeys(
        [".npy", ".json", ".jsonl", ".mat", ".xls", ".ods", ".gz", ".zip"], "is not a supported format"
    ),
}


def read_logs(logs: Any, asked: Columns, remembered: Columns | None = None) -> Dataset:
    """`logs` is a path, a data frame, a dict of arrays or a `Dataset`, or a list of those.

    A table is read by the columns `asked` for, or else by those `remembered` from a run if it has them.
    """
    parts: list[Dataset] = []
    for index, log in enumerate(logs if isinstance(logs, list | tuple) else [logs]):
        source = str(log) if isinstance(log, str | PathLike) else f"log {index + 1} given in Python"
        with needing_libraries(f"Reading {source}"):
            parts += _read_remembering(log, source, asked, remembered or Columns())
        require_within_limit(sum(part.observations.size + part.actions.size for part in parts), source)
    if not parts:
        raise UsageError("Give at least one log.")
    if asked != Columns() and all(part.columns == Columns() for part in parts):
        raise UsageError(f"Columns can be named only for a table, and {parts[0].sources[0]} is none.")
    return concatenate(parts)


@contextmanager
def needing_libraries(job: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise missing_extra(job, "logs") from error


def _read_remembering(log: Any, source: str, asked: Columns, remembered: Columns) -> list[Dataset]:
    if remembered == Columns():
        return _read(log, source, asked)
    try:
        return _read(log, source, asked.completed_by(remembered))
    except UsageError as error:
        try:
            return _read(log, source, asked)  # as `record` writes it
        except UsageError:
            raise error from None


def _read(log: Any, source: str, asked: Columns) -> list[Dataset]:
    if isinstance(log, Dataset):
        return [log]
    if isinstance(log, Mapping) and not asked.state and holds_arrays(log):
        return [read_arrays(log, source)]
    if isinstance(log, Mapping) or hasattr(log, "columns"):
        from bellflow.logs.frames import read_frame

        return [read_frame(log, asked, source)]
    if not isinstance(log, str | PathLike):
        raise UsageError(f"A log is a path, a data frame or a dict of arrays, not a {type(log).__name__}.")
    try:
        return _read_path(Path(log).expanduser(), asked)
    except UsageError, ImportError, MemoryError:
        raise
    except zipfile.BadZipFile as error:
        raise UsageError(f"{source} is damaged, or is not what its suffix says: {error}.") from error
    except OSError as error:
        raise UsageError(f"Cannot read {source}: {error.strerror or error}.") from error
    except Exception as error:  # each format's library has its own errors for a damaged file
        raise UsageError(f"Cannot read {source}: {describe(error)}.") from error


def _read_path(path: Path, asked: Columns) -> list[Dataset]:
    suffix = path.suffix.lower()
    if path.is_dir():
        if folder := minari_folder(path):
            return [read_minari(folder)]
        from bellflow.logs.stored import read_stored

        return [read_stored(path)]
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**30} GiB. Use a part of it.")
    if suffix in _REFUSED_SUFFIXES:
        raise UsageError(f"{path} {_REFUSED_SUFFIXES[suffix]}. Save it as CSV, Parquet, xlsx, npz or HDF5.")
    if suffix == ".npz":
        return [read_npz(path)]
    if suffix in (".h5", ".hdf5"):
        return [read_hdf5(path)]
    from bellflow.logs import delimited, frames

    if suffix in (".parquet", ".pq"):
        return [frames.read_parquet(path, asked)]
    if suffix in (".xlsx", ".xlsm"):
        return frames.read_workbook(path, asked)
    return [delimited.read_delimited(path, asked)]
