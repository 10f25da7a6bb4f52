"""Writing a dataset in the format that a suffix names, with the names that read back without flags."""

import importlib
import tempfile
from pathlib import Path

import numpy as np

from bellflow.errors import UsageError
from bellflow.io.files import writing
from bellflow.logs.dataset import Dataset
from bellflow.logs.minari_format import write_minari
from bellflow.logs.reading import needing_libraries

_LIBRARIES = {
    ".npz": "numpy",
    **dict.fromkeys([".csv", ".tsv", ".parquet"], "polars"),
    **dict.fromkeys([".h5", ".hdf5"], "h5py"),
    **dict.fromkeys([".minari", ""], "minari.dataset._storages.hdf5_storage"),
}


def require_writable(path: Path) -> None:
    """Everything that can be checked before there is data to lose."""
    if (library := _LIBRARIES.get(path.suffix.lower())) is None:
        raise UsageError(
            f"The suffix of {path} names no format. Use .npz, .csv, .tsv, .parquet or .hdf5, or for a Minari "
            "folder .minari or none."
        )
    if path.exists():
        raise UsageError(f"{path} exists, and is never overwritten. Choose another --out.")
    with needing_libraries(f"Writing {path}"):
        importlib.import_module(library)


def write_log(dataset: Dataset, path: Path) -> None:
    """The file appears whole or not at all."""
    with writing(path), tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        draft = Path(scratch).absolute() / path.name.lower()
        if draft.suffix in (".minari", ""):
            write_minari(dataset, draft, path.stem)
        elif _LIBRARIES[draft.suffix] == "polars":
            _write_table(dataset, draft)
        else:
            _write_arrays(dataset, draft)
        require_writable(path)
        draft.rename(path)


def _flags(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """An episode that stopped for any other reason counts as truncated, so that its end shows."""
    return dataset.on_last_rows(dataset.terminated), dataset.on_last_rows(dataset.truncated | ~dataset.terminated)


def _write_arrays(dataset: Dataset, path: Path) -> None:
    arrays = {name: getattr(dataset, name) for name in ("observations", "actions", "rewards", "next_observations")}
    arrays["terminals"], arrays["timeouts"] = _flags(dataset)
    if path.suffix == ".npz":
        np.savez(path, allow_pickle=False, **arrays)
        return
    import h5py

    with h5py.File(path, "w") as file:
        file.update(arrays)


def _write_table(dataset: Dataset, path: Path) -> None:
    import polars as pl

    columns = {"episode": np.repeat(np.arange(len(dataset.lengths)), dataset.lengths)}
    for stem, table in (
        ("obs", dataset.observations),
        ("action", dataset.actions),
        ("next_obs", dataset.next_observations),
    ):
        columns |= {f"{stem}_{index}": column for index, column in enumerate(table.T)}
    columns["reward"] = np.asarray(dataset.rewards)
    columns["terminated"], columns["truncated"] = _flags(dataset)
    if path.suffix == ".parquet":
        pl.DataFrame(columns).write_parquet(path)
    else:
        pl.DataFrame(columns).write_csv(path, separator="\t" if path.suffix == ".tsv" else ",")
