"""Minari datasets, through Minari's own reader and writer."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from bellflow.errors import UsageError
from bellflow.io.observations import ObservationCodec
from bellflow.logs.arrays import align_observations
from bellflow.logs.dataset import Dataset, concatenate, require_within_limit
from bellflow.logs.episodes import Rows, cut_episodes


def minari_folder(path: Path) -> Path | None:
    return next((folder for folder in (path / "data", path) if (folder / "metadata.json").is_file()), None)


def read_minari(folder: Path) -> Dataset:
    """The storage is read directly: unlike the dataset round it, it never looks at the environment's spec."""
    from gymnasium.spaces import Box
    from minari.dataset.minari_storage import MinariStorage

    if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
        raise UsageError(
            f"{folder} does not state its spaces, and Minari would import the code that it names to find them. "
            "If you trust it, load it with Minari and save it again."
        )
    storage = MinariStorage.read(folder)
    if not isinstance(storage.action_space, Box):
        raise UsageError(f"{folder} has the action space {storage.action_space}, but Bellflow needs a Box.")
    codec, action_size = ObservationCodec(storage.observation_space), int(np.prod(storage.action_space.shape))
    require_within_limit(storage.total_steps * (codec.size + action_size), folder)

    parts = []
    for episode in storage.get_episodes(range(storage.total_episodes)):
        rewards = np.asarray(episode["rewards"], np.float64).ravel()
        if len(rewards):
            rows = Rows(
                source=f"{folder}, episode {episode['id']},",
                observations=codec.flatten(episode["observations"], gaps=True),
                actions=np.asarray(episode["actions"], np.float64).reshape(-1, action_size),
                rewards=rewards,
                terminated=np.asarray(episode["terminations"], bool).ravel(),
                truncated=np.asarray(episode["truncations"], bool).ravel(),
            )
            parts.append(cut_episodes(align_observations(rows)))
    if not parts:
        raise UsageError(f"{folder} has no steps.")
    spaces = storage.observation_space, storage.action_space
    return replace(concatenate(parts), spaces=spaces, sources=(f"{folder} (Minari)",))


def write_minari(dataset: Dataset, folder: Path, name: str) -> None:
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    assert dataset.spaces is not None and dataset.rewards is not None
    observation_space, action_space = dataset.spaces
    codec = ObservationCodec(observation_space)
    terminated, truncated = (dataset.on_last_rows(flags) for flags in (dataset.terminated, dataset.truncated))

    def episode(length: int, last: int, final: np.ndarray) -> EpisodeBuffer:
        rows = slice(last + 1 - length, last + 1)
        return EpisodeBuffer(
            observations=codec.unflatten(np.vstack([dataset.observations[rows], final])),
            actions=dataset.actions[rows].reshape(-1, *action_space.shape).astype(action_space.dtype),
            rewards=dataset.rewards[rows],  # type: ignore[index]
            terminations=terminated[rows],
            truncations=truncated[rows],
        )

    folder.mkdir()
    storage = MinariStorage.new(folder / "data", observation_space, action_space)
    storage.update_episodes(
        map(episode, dataset.lengths, dataset.last_rows, dataset.final_observations, strict=True)
    )
    name = re.sub(r"[^\w-]", "-", name)
    identifier = name if re.search(r"-v\d+$", name) else f"{name}-v0"
    storage.update_metadata({"dataset_id": identifier, "minari_version": minari.__version__})
