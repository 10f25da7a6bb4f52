"""Named arrays: npz files, D4RL's HDF5, and dicts in Python."""

import math
import zipfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bellflow.errors import UsageError
from bellflow.io.columns import fold
from bellflow.logs.dataset import Dataset, require_within_limit
from bellflow.logs.episodes import Rows, changes, cut_episodes
from bellflow.types import Array

_KEYS = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew"),
    "next_observations": ("next_observations", "next_observation", "next_obs", "next_states", "next_state"),
    "terminated": ("terminated", "terminations", "terminals", "terminal", "terminateds"),
    "truncated": ("truncated", "truncations", "timeouts", "timeout", "truncateds"),
    "done": ("dones", "done"),
    "starts": ("episode_starts", "episode_start", "is_first"),
    "episode": ("episode", "episodes", "episode_ids", "episode_id", "episode_index"),
}
_TABLES = "observations", "actions", "next_observations"


def holds_arrays(names: Mapping[str, Any]) -> bool:
    return any(fold(name) in _KEYS["observations"] for name in names)


def read_npz(path: Path) -> Dataset:
    with zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as arrays:
        sizes = {part.filename.removesuffix(".npy"): part.file_size for part in archive.infolist()}
        require_within_limit(sum(sizes[key] for key in _find_keys(arrays, str(path)).values()) // 8, path)
        return read_arrays(arrays, str(path))


def read_hdf5(path: Path) -> Dataset:
    import h5py

    with h5py.File(path, "r") as file:
        arrays = {name: part for name, part in file.items() if isinstance(part, h5py.Dataset)}
        require_within_limit(sum(arrays[key].size for key in _find_keys(arrays, str(path)).values()), path)
        return read_arrays(arrays, str(path))


def read_arrays(arrays: Mapping[str, Any], source: str) -> Dataset:
    keys = _find_keys(arrays, source)
    found = {role: _load(arrays, key, role, source) for role, key in keys.items()}
    if found["observations"].ndim == 3 and found["observations"].shape[1] > 1 and _is_batch_of_episodes(found):
        found = _one_after_another(found)
    count = len(found["actions"])
    for role, array in found.items():
        found[role] = array.reshape(len(array), math.prod(array.shape[1:]))
        if role not in _TABLES and found[role].shape[1] != 1:
            raise UsageError(f"{source}: {keys[role]!r} has shape {array.shape}, not one value for each step.")
        if role != "observations" and len(array) != count:
            raise UsageError(f"{source} has {count} {keys['actions']!r} but {len(array)} {keys[role]!r}.")
    found = {role: array if role in _TABLES else array[:, 0] for role, array in found.items()}
    if found.get("next_observations", found["observations"]).shape[1] != found["observations"].shape[1]:
        raise UsageError(f"{source}: {keys['observations']!r} and {keys['next_observations']!r} differ in width.")

    terminated, truncated, done, starts = (
        found[role] == 1 if role in found else None for role in ("terminated", "truncated", "done", "starts")
    )
    if done is not None:
        terminated, truncated = _split_done(done, terminated, truncated)
    rows = Rows(
        source=source,
        observations=found["observations"],
        actions=found["actions"],
        rewards=found.get("rewards"),
        next_observations=found.get("next_observations"),
        terminated=terminated,
        truncated=truncated,
        new_episode=changes(found["episode"]) if "episode" in found else starts,
    )
    described = f"{source} (keys {', '.join(map(repr, keys.values()))})"
    return replace(cut_episodes(align_observations(rows)), sources=(described,))


def align_observations(rows: Rows) -> Rows:
    """Allow for each episode's final observation standing among the others, or for one too few."""
    count, surplus = len(rows.actions), len(rows.observations) - len(rows.actions)
    if not surplus:
        return rows
    ends = np.arange(count) == count - 1
    for flags in (
        rows.terminated,
        rows.truncated,
        None if rows.new_episode is None else np.roll(rows.new_episode, -1),
    ):
        ends |= False if flags is None else flags
    if count and surplus == ends.sum():
        at = np.arange(count) + ends.cumsum() - ends
        return replace(rows, observations=rows.observations[at], next_observations=rows.observations[at + 1])
    if count and surplus == 1:
        following = np.where(np.append(ends[:-1], False)[:, None], np.nan, rows.observations[1:])
        return replace(rows, observations=rows.observations[:-1], next_observations=following)
    if surplus == -1 and ends.sum() == 1:
        unknown = np.full((1, rows.observations.shape[1]), np.nan)
        return replace(rows, observations=np.vstack([rows.observations, unknown]))
    raise UsageError(
        f"{rows.source} has {len(rows.observations)} observations for {count} actions in {ends.sum()} episodes. "
        "Give one for each action, and at most a final one more for each episode."
    )


def _find_keys(arrays: Mapping[str, Any], source: str) -> dict[str, str]:
    by_name = {fold(key): key for key in arrays}
    matches = {role: [by_name[name] for name in names if name in by_name] for role, names in _KEYS.items()}
    for role in ("observations", "actions"):
        if not matches[role]:
            raise UsageError(f"{source} has no {role}: its keys are {list(arrays)}. Name one of {_KEYS[role]}.")
    for role, keys in matches.items():
        if len(keys) > 1:
            raise UsageError(
                f"{source} has both {keys[0]!r} and {keys[1]!r}. Keep only the one that is the {role}."
            )
    return {role: keys[0] for role, keys in matches.items() if keys}


def _load(arrays: Mapping[str, Any], key: str, role: str, source: str) -> Array:
    try:
        array = np.atleast_1d(np.asarray(arrays[key]))
        return array if role == "episode" else array.astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{source}: {key!r} is not a plain array of numbers, and no pickle is opened.") from error


def _is_batch_of_episodes(found: dict[str, Array]) -> bool:
    """[episode, step, column], as opposed to steps whose observations are matrices."""
    per_step = found.get("rewards", found["actions"][..., 0])
    return per_step.ndim > 1 and found["observations"].shape[1] - per_step.shape[1] in (0, 1)


def _one_after_another(found: dict[str, Array]) -> dict[str, Array]:
    episodes, steps = found["actions"].shape[:2]
    flat = {role: array.reshape(-1, *array.shape[2:]) for role, array in found.items()}
    return flat | {"episode": np.repeat(np.arange(episodes), steps)}


def _split_done(done: Array, terminated: Array | None, truncated: Array | None) -> tuple[Array, Array]:
    """`done` may mean either ending. Failing other signs, a longest length that recurs is a time limit."""
    if terminated is not None:
        return terminated, (done & ~terminated) | (False if truncated is None else truncated)
    if truncated is None:
        ends, truncated = np.flatnonzero(done), np.zeros_like(done)
        lengths = np.diff(ends, prepend=-1)
        if len(ends) and Counter(lengths)[lengths.max()] > 1:
            truncated[ends[lengths == lengths.max()]] = True
    return done & ~truncated, truncated
