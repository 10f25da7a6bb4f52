"""Observations of any supported space, to and from flat float64 rows."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from bellflow.errors import UsageError
from bellflow.io.columns import positions
from bellflow.types import Array, Observation

MAX_OBSERVATION_SIZE = 1_024
_SMALLEST_IMAGE_SIDE = 8

Path = tuple[str | int, ...]


class Leaf(NamedTuple):
    path: Path
    space: Any
    shape: tuple[int, ...]
    columns: slice

    @property
    def name(self) -> str:
        return _name(self.path)

    @property
    def categories(self) -> list[Array]:
        """The values that each entry of a Discrete or MultiDiscrete leaf can take. Other leaves have none."""
        if not isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete):
            return []
        counts = np.ravel(self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec)
        return [first + np.arange(count) for first, count in zip(np.ravel(self.space.start), counts, strict=True)]

    def decode(self, flat: Array) -> Array:
        value, entries = flat[..., self.columns], []
        for options in self.categories:
            entries.append(value[..., : len(options)].argmax(-1) + int(options[0]))
            value = value[..., len(options) :]
        value = flat.__array_namespace__().stack(entries, axis=-1) if entries else value
        return value.reshape(flat.shape[:-1] + self.shape)


class ObservationCodec:
    """Lays the leaves of a space side by side, in the space's key order. Discrete leaves are one-hot."""

    def __init__(self, space: spaces.Space[Any], column_names: Sequence[str] = ()) -> None:
        self.space, self._column_names = space, list(column_names)
        self.size = 0
        self._leaves: dict[Path, Leaf] = {}
        for path, leaf in _walk(space, ()):
            width = spaces.flatdim(leaf)
            self._leaves[path] = Leaf(path, leaf, leaf.shape, slice(self.size, self.size + width))
            self.size += width
        if not 0 < self.size <= MAX_OBSERVATION_SIZE:
            raise UsageError(
                f"The observation holds {self.size:,} numbers; the limit is 1 to {MAX_OBSERVATION_SIZE:,}. "
                "Keep those that describe the state, with gymnasium.wrappers.FilterObservation or "
                "TransformObservation."
            )

    @property
    def leaves(self) -> list[Leaf]:
        return list(self._leaves.values())

    @property
    def names(self) -> list[str]:
        """A name for each flat column."""
        return self._column_names or [
            f"{leaf.name}[{index}]"
            for leaf in self._leaves.values()
            for index in range(leaf.columns.stop - leaf.columns.start)
        ]

    def flatten(self, observation: Observation, *, gaps: bool = False) -> Array:
        """A checked copy of one observation, or of a batch with leading axes on every leaf. `gaps` allows NaN."""
        if isinstance(self.space, spaces.Box) and (hasattr(observation, "keys") or hasattr(observation, "columns")):
            observation = self._by_name(observation)
        parts = [_encode(leaf, observation, gaps) for leaf in self._leaves.values()]
        if len(parts) == 1:
            return parts[0]
        if len({part.shape[:-1] for part in parts}) > 1:
            raise UsageError("The parts of the observation have different batch sizes.")
        return np.concatenate(parts, axis=-1)

    def unflatten(self, flat: Array, *, native: bool = True) -> Observation:
        """The environment's structure. With `native`, also its dtypes; without, `flat` may be traced."""

        def build(space: Any, path: Path) -> Observation:
            if isinstance(space, spaces.Dict):
                return {key: build(part, (*path, key)) for key, part in space.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(build(part, (*path, index)) for index, part in enumerate(space))
            value = self._leaves[path].decode(flat)
            if not native:
                return value
            return (value if space.dtype.kind == "f" else np.rint(value)).astype(space.dtype)

        return build(self.space, ())

    def clip(self, flat: Array) -> Array:
        """The nearest flat observation within the space's bounds."""
        return flat.clip(*self._bounds)

    def _by_name(self, table: Any) -> Array:
        """From a dict, a data frame or one of its rows."""
        keys, columns = list(table.columns if hasattr(table, "columns") else table.keys()), []
        for name in self._column_names or [f"obs_{index}" for index in range(self.size)]:
            if len(found := positions(name, keys)) != 1:
                raise UsageError(f"The observation needs one entry named {name!r}, but it has {keys}.")
            columns.append(np.asarray(table[keys[found[0]]]))
        if len({column.shape for column in columns}) > 1:
            raise UsageError("The parts of the observation have different batch sizes.")
        return np.stack(columns, axis=-1).reshape(columns[0].shape + self._leaves[()].shape)

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        boxes: list[Any] = [spaces.flatten_space(leaf.space) for leaf in self._leaves.values()]
        return np.concatenate([box.low for box in boxes]), np.concatenate([box.high for box in boxes])


def _name(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _walk(space: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _walk(part, (*path, key))
    elif not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise UsageError(
            f"{_name(path)} is a {type(space).__name__} space, which is not supported. Use Gymnasium's Box, "
            "Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple; pad what varies in length."
        )
    elif _is_image(space):
        raise UsageError(
            f"{_name(path)} looks like an image (shape {space.shape}, {space.dtype}). Bellflow learns from "
            "state: give positions, speeds or features of the image instead."
        )
    else:
        yield path, space


def _is_image(space: Any) -> bool:
    sides = sum(side >= _SMALLEST_IMAGE_SIDE for side in space.shape)
    return isinstance(space, spaces.Box) and sides >= 2 and (space.dtype == np.uint8 or len(space.shape) > 2)


def _encode(leaf: Leaf, observation: Observation, gaps: bool) -> Array:
    try:
        for key in leaf.path:
            observation = observation[key]
        value = np.array(observation, np.float64)
    except LookupError, TypeError, ValueError:
        raise UsageError(f"{leaf.name} is missing or is not an array of numbers.") from None
    if value.ndim == 0 and leaf.shape == (1,):
        value = value[None]
    batch_axes = value.ndim - len(leaf.shape)
    if batch_axes < 0 or value.shape[batch_axes:] != leaf.shape:
        raise UsageError(f"{leaf.name} has shape {value.shape}, but its space has shape {leaf.shape}.")
    value = value.reshape(*value.shape[:batch_axes], math.prod(leaf.shape))
    if not gaps and not np.isfinite(value).all():
        where = tuple(np.argwhere(~np.isfinite(value))[0])
        raise UsageError(f"{leaf.name}[{where[-1]}] is {value[where]}, not a finite number.")
    if not (categories := leaf.categories):
        return value
    one_hot = [value[..., [entry]] == options for entry, options in enumerate(categories)]
    if not all(part.any(-1).all() for part in one_hot):
        raise UsageError(f"{leaf.name} is outside its space, {leaf.space}.")
    return np.concatenate(one_hot, axis=-1, dtype=np.float64)
