"""Between a dataset and the records that a run stores."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from bellflow.config import Config
from bellflow.errors import UsageError
from bellflow.io.interface import Interface
from bellflow.io.journal import episode_indices, read_journal, record_dtype, require_within_limit
from bellflow.io.run_folder import CONFIG, JOURNAL, Run
from bellflow.logs.dataset import Dataset
from bellflow.logs.episodes import Rows, changes, cut_episodes
from bellflow.types import Actor, Array, Transitions


def read_stored(folder: Path) -> Dataset:
    """A run's folder, or a folder inside it that holds an audit's or a recording's transitions."""
    home = next((place for place in (folder, *folder.resolve().parents[1:2]) if (place / CONFIG).exists()), None)
    if home is None or not (folder / JOURNAL).exists():
        raise UsageError(f"{folder} is neither a run's folder nor a Minari dataset. Give the files in it instead.")
    interface = Run.open(home).interface
    return from_transitions(read_journal(folder / JOURNAL, interface.sizes), interface, str(folder))


def from_transitions(stored: Transitions, interface: Interface, source: str) -> Dataset:
    sensed = interface.history.sensed
    rows = Rows(
        source=source,
        observations=stored["observation"][:, :sensed],
        actions=stored["action"],
        rewards=stored["reward"],
        next_observations=stored["next_observation"][:, :sensed],
        terminated=stored["terminated"],
        truncated=stored["truncated"],
        unsafe=stored["unsafe"],
        new_episode=changes(stored["episode"]) & (stored["step"] == 0),
    )
    spaces = interface.observations.space, interface.actions.space
    return replace(cut_episodes(rows), spaces=spaces, columns=interface.columns)


def interface_for(log: Dataset, config: Config) -> Interface:
    """Actions keep to the limits given, and otherwise to the range that the log shows."""
    size = log.actions.shape[1]
    seen = np.array([log.actions.min(0), log.actions.max(0)])
    given = [None if limit is None else np.resize(limit, size) for limit in (config.action_low, config.action_high)]
    limits = np.array([own if limit is None else limit for own, limit in zip(seen, given, strict=True)])
    if (limits[0] > limits[1]).any():
        raise UsageError(f"The lowest action, {limits[0]}, is above the highest, {limits[1]}.")
    if log.spaces is not None:
        return Interface.of(*log.spaces, config, limits, log.columns)
    reach = np.vstack([limits, np.resize(config.safe_action or limits[0], size)]).astype(np.float32)
    observations = Box(-np.inf, np.inf, log.observations.shape[1:], np.float64)
    with warnings.catch_warnings(action="ignore"):  # Gymnasium warns of an action that never changes
        return Interface.of(observations, Box(reach.min(0), reach.max(0)), config, limits, log.columns)


def to_transitions(log: Dataset, interface: Interface, owner: str = "the run") -> Transitions:
    """Records with the interface's columns and history."""
    sizes, history, rest = interface.sizes, interface.history, interface.actions.rest
    log = log.in_order_of(interface.columns, (sizes.sensed, sizes.action), owner)
    require_within_limit(sizes, len(log))
    rows = np.zeros(len(log), record_dtype(sizes))
    rows["episode"], rows["step"] = np.repeat(np.arange(len(log.lengths)), log.lengths), log.steps
    rows["action"], rows["actor"] = log.actions, Actor.LOG
    rows["reward"] = np.nan if log.rewards is None else log.rewards
    for flag in ("terminated", "truncated", "unsafe"):
        rows[flag] = log.on_last_rows(getattr(log, flag))

    is_first, is_last = changes(rows["episode"]), log.on_last_rows(True)
    rows["previous_action"] = np.where(is_first[:, None], rest, np.roll(log.actions, 1, axis=0))
    rows["observation"] = history.start(log.observations, rest)
    # Each block of the past is the block before it, one row earlier.
    width = sizes.sensed + sizes.action
    block = np.hstack([log.next_observations - log.observations, log.actions])
    for start in range(sizes.sensed, sizes.observation, width):
        rows["observation"][1:, start : start + width][~is_first[1:]] = block[~is_last]
        block = rows["observation"][:, start : start + width]
    rows["next_observation"] = history.push(rows["observation"], log.actions, log.next_observations)
    return rows


def fingerprints(rows: Transitions, sensed: int) -> Array:
    """A number for each row that is equal wherever the row turns up, even if saved in single precision."""
    found = np.zeros(len(rows), np.uint64)
    for column in (*rows["observation"].T[:sensed], *rows["action"].T):
        found = (found ^ (column + 0.0).astype(np.float32).view(np.uint32)) * np.uint64(0x9E3779B97F4A7C15)
        found ^= found >> np.uint64(29)
    return found


def share_in(rows: Transitions, others: Transitions, sensed: int) -> Array:
    """For each row, the share of its episode that stands in `others` too."""
    known = np.isin(fingerprints(rows, sensed), fingerprints(others, sensed))
    episode = episode_indices(rows)
    return (np.bincount(episode, known) / np.bincount(episode))[episode]
