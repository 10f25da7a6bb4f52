"""Running an audit's fresh episodes. They are stored beside the run's own, and never learned from."""

from contextlib import closing
from itertools import repeat
from pathlib import Path

import numpy as np

from bellflow.deployment.agent import Agent
from bellflow.deployment.evaluation import UNLIMITED_EPISODE_STEPS
from bellflow.io.journal import Journal, ends_episode, longest_cut, require_within_limit, split_episodes
from bellflow.io.labelling import Labeller
from bellflow.io.recording import record_episode
from bellflow.io.rig import Rig
from bellflow.learning.policy import noise_stream
from bellflow.messages import notify
from bellflow.trust.assessment import Evidence
from bellflow.types import Array, Phase, Transitions

_MODEL_STEPS = 100_000
"""How much simulation an audit spends on each policy."""


def start_count(time_limit: int) -> int:
    return min(max(_MODEL_STEPS // time_limit, 32), 1_000)


def gather_evidence(
    agent: Agent, rig: Rig, label: Labeller, folder: Path, episodes: int, baseline_episodes: int, seed: int
) -> Evidence:
    sizes, trained_on = rig.interface.sizes, agent.transitions()
    rig.max_episode_steps = rig.max_episode_steps or UNLIMITED_EPISODE_STEPS
    time_limit = min(rig.max_episode_steps, longest_cut(trained_on) or rig.max_episode_steps)
    capacity = (episodes + baseline_episodes) * rig.max_episode_steps
    require_within_limit(sizes, capacity)
    notify(f"Running {episodes} episodes of the policy, and {baseline_episodes} of the exploring policy before it.")

    with closing(Journal(folder / "transitions.bin", sizes, capacity)) as journal:
        for index in range(episodes):
            no_noise = repeat(np.zeros(sizes.action, np.float32))
            record_episode(rig, journal, agent.state.averaged_policy, no_noise, index, seed + index)
        for index in range(baseline_episodes):
            noises = noise_stream(Phase.AUDIT.rng(seed, 1 + index), (sizes.action,), agent.config.noise_correlation)
            record_episode(rig, journal, agent.state.data_policy, noises, episodes + index, seed + index)
    found = [_until_ending(rows) for rows in split_episodes(label.relabelled(journal.transitions))]

    if rig.is_hardware:  # resetting it just to see where it starts is not ours to do
        starts = known_starts(trained_on, found[:episodes], time_limit)
    else:
        starts = _sample_starts(rig, seed + max(episodes, baseline_episodes), start_count(time_limit))
    return Evidence(found[:episodes], found[episodes:], starts, time_limit, len(journal))


def known_starts(trained_on: Transitions, episodes: list[Transitions], time_limit: int) -> Array:
    """The training episodes' first observations or, if there are too few, those of `episodes`."""
    starts = trained_on["observation"][trained_on["step"] == 0][-start_count(time_limit) :]
    return starts if len(starts) > 1 else np.stack([rows["observation"][0] for rows in episodes])


def _until_ending(rows: Transitions) -> Transitions:
    """The user's termination rule may end an episode before the environment does."""
    endings = np.flatnonzero(ends_episode(rows))
    return rows[: endings[0] + 1] if len(endings) else rows


def _sample_starts(rig: Rig, seed: int, count: int) -> Array:
    starts = []
    for index in range(count):
        rig.reset(seed + index, "the model's episodes")
        starts.append(rig.observation)
    return np.stack(starts)
