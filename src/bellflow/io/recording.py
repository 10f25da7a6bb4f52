"""Taking a real step and storing it, as one act."""

from collections.abc import Iterator
from typing import Any

from bellflow.io.journal import Journal
from bellflow.io.rig import Rig
from bellflow.learning.policy import Policy
from bellflow.types import Actor, Array

Choice = dict[str, Any]
"""An action, and the journal's fields that say how it was chosen."""


def policy_choice(rig: Rig, policy: Policy, noise: Array) -> Choice:
    actions = rig.interface.actions
    law = policy(rig.observation, actions.memory(rig.previous_action))
    return {
        "actor": Actor.POLICY,
        "action": actions.from_command(law.sample(noise)[0], rig.previous_action),
        "policy_mean": law.mean,
        "policy_log_std": law.log_std,
        "noise": noise,
    }


def record_step(rig: Rig, journal: Journal, episode: int, choice: Choice, when: str) -> bool:
    """Returns whether the episode goes on."""
    journal.reserve()
    before = {"step": rig.episode_step, "observation": rig.observation, "previous_action": rig.previous_action}
    with rig.interrupts.held():
        outcome = rig.step(choice["action"], when)
        unsafe = False
        try:
            unsafe = not rig.is_safe(when)
        finally:  # the step happened, whatever the user's check does
            journal.append(episode=episode, unsafe=unsafe, **before, **choice, **outcome._asdict())
    if outcome.terminated or outcome.truncated or unsafe:
        rig.end_episode()
        return False
    return True


def record_episode(
    rig: Rig, journal: Journal, policy: Policy, noises: Iterator[Array], index: int, seed: int
) -> None:
    rig.reset(seed, f"episode {index + 1}")
    for noise in noises:
        when = f"step {rig.episode_step + 1} of episode {index + 1}"
        if not record_step(rig, journal, index, policy_choice(rig, policy, noise), when):
            break
    journal.sync()
