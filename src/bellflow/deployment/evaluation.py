"""The real return of a policy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from bellflow.io import environments
from bellflow.io.interrupts import Interrupts
from bellflow.io.rig import Rig
from bellflow.io.run_folder import Run
from bellflow.io.user_code import find_function
from bellflow.learning.policy import Policy
from bellflow.messages import notify

UNLIMITED_EPISODE_STEPS = 10_000
"""Where an evaluation episode is cut if the task has no known time limit."""


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    """Undiscounted, one for each episode."""
    lengths: list[int]

    @property
    def mean_return(self) -> float:
        return fmean(self.returns)


def run_episodes(
    policy: Policy, rig: Rig, episodes: int, seed: int, watch: Callable[[], None] = lambda: None
) -> Evaluation:
    """Episode i of the deterministic policy starts from reset(seed=seed + i). `watch` comes before each step."""
    limit = rig.max_episode_steps or UNLIMITED_EPISODE_STEPS
    returns, lengths, cut = [], [], 0
    for episode in range(episodes):
        rig.reset(seed + episode, f"evaluation episode {episode + 1}")
        total = 0.0
        for step in range(1, limit + 1):
            watch()
            when = f"step {step} of evaluation episode {episode + 1}"
            outcome = rig.step(rig.interface.actions.chosen_by(policy, rig.observation, rig.previous_action), when)
            total += outcome.reward
            if not rig.is_safe(when) or outcome.terminated or outcome.truncated:
                break
        else:
            cut += 1
        rig.end_episode()
        returns.append(total)
        lengths.append(rig.episode_step)
    if cut:
        notify(f"{cut} episodes had not ended after {limit:,} steps and were cut. Set max_episode_steps.")
    return Evaluation(returns, lengths)


@contextmanager
def opened_rig(
    run: Run,
    env: Any,
    simulator: bool | None,
    max_episode_steps: int | None,
    observation_check: Any,
    *,
    renders: bool = False,
) -> Iterator[Rig]:
    """`env`, or else the environment that the run names, under the run's limits and safeguards."""
    check = find_function("observation_check", run.config, {"observation_check": observation_check})
    with (
        run.opened(env, {"render_mode": "rgb_array"} if renders else {}) as made,
        Interrupts().handled() as interrupts,
    ):
        own_limit = None if env in (None, run.env) else environments.time_limit(made, run.config.action_repeat)
        limit = max_episode_steps or own_limit or run.config.max_episode_steps
        run = run.meeting(made, simulator)
        config = run.config.model_copy(update={"max_episode_steps": limit})
        with Rig(made, run.interface, config, check, interrupts) as rig:
            yield rig
