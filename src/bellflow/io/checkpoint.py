"""The learned state as one safetensors file, with each array under its path in the state."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from bellflow.errors import UsageError
from bellflow.io.files import write_atomically
from bellflow.learning.state import State


def save_checkpoint(path: Path, state: State) -> None:
    arrays = {_key(place): np.asarray(leaf, order="C") for place, leaf in jax.tree.leaves_with_path(state)}
    write_atomically(path, safetensors.numpy.save(arrays))


def load_checkpoint(path: Path, template: State) -> State:
    """`template` gives the structure and the shapes that the run's settings call for."""
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise UsageError(
            f"Cannot read {path}: {error}. Without this file, `bellflow resume` learns again from the "
            "stored transitions."
        ) from error
    expected = {_key(place): np.shape(leaf) for place, leaf in jax.tree.leaves_with_path(template)}
    if differences := expected.items() ^ {key: array.shape for key, array in arrays.items()}.items():
        raise UsageError(
            f"{path} does not fit the run's settings, at {min(differences)[0]}. Undo any edit to config.toml."
        )
    return jax.tree.map_with_path(lambda place, _: arrays[_key(place)], template)


def _key(place: Any) -> str:
    return jax.tree_util.keystr(place, simple=True, separator=".")
