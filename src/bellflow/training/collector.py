"""Real data from an environment: acting, storing, and knowing when learning may happen."""

from collections.abc import Callable

import numpy as np

from bellflow.config import Config
from bellflow.errors import UsageError
from bellflow.io.journal import Journal, ends_episode
from bellflow.io.recording import Choice, policy_choice, record_step
from bellflow.io.rig import Rig, blamed_on
from bellflow.learning.policy import next_noise
from bellflow.learning.state import State
from bellflow.messages import notify
from bellflow.training.cutting import cut_for
from bellflow.types import Actor, Array, Observation, Phase, Transitions

_LONG_EPISODE = 2_000


class Collector:
    """A simulator pauses after every round's steps. Hardware pauses only between episodes."""

    def __init__(
        self,
        rig: Rig,
        journal: Journal,
        config: Config,
        controller: Callable[[Observation], Array] | None,
        first_round: int,
        imitates: bool,
    ) -> None:
        sensed = journal.transitions["observation"][: journal.imported, : rig.interface.observations.size]
        self._should_cut = cut_for(config, sensed if imitates else None)
        self._rig, self._journal, self._config, self._controller = rig, journal, config, controller
        self._observations, self._actions = rig.interface.observations, rig.interface.actions
        self._first_round, self._last_step = first_round, config.steps // config.action_repeat
        self._warmup_steps = config.warmup_steps or 0
        self._episode = int(journal.transitions["episode"][-1]) if len(journal) else -1
        self._in_episode = False
        self._may_replay = not rig.is_hardware and journal.steps > 0 and not ends_episode(journal.transitions[-1])

    def data_for(self, round_index: int) -> Transitions | None:
        due = (
            self._journal.imported
            + self._warmup_steps
            + (round_index - self._first_round) * self._config.round_steps
        )
        if len(self._journal) < due:
            return None
        # A simulator's round sees just what it first saw, even when it is learned again after a crash.
        return self._journal.transitions if self._rig.is_hardware else self._journal.transitions[:due]

    def collect(self, state: State) -> bool:
        if self._journal.steps >= self._last_step:
            return False
        if self._may_replay:
            self._may_replay, self._in_episode = False, self._replay_open_episode()
        self._step(state)
        while not self._at_pause():
            self._step(state)
        if self._journal.steps == self._last_step:
            self._rig.rest()  # the last rounds may take minutes
        self._journal.sync()
        return True

    def _at_pause(self) -> bool:
        steps, config = self._journal.steps, self._config
        if steps == self._last_step:
            return True
        if self._rig.is_hardware:
            return not self._in_episode
        round_ends = (steps - self._warmup_steps) % config.round_steps == 0
        repeat = config.action_repeat
        return round_ends or (config.eval_every is not None and steps * repeat % config.eval_every < repeat)

    def _step(self, state: State) -> None:
        rig, when = self._rig, f"step {self._journal.steps + 1}"
        if not self._in_episode:
            self._episode += 1
            self._reset(when)
        if self._should_cut:
            is_last = rig.episode_step and self._should_cut(self._journal.transitions[self._journal.imported :])
            rig.max_episode_steps = rig.episode_step + 1 if is_last else self._config.max_episode_steps
        self._in_episode = record_step(rig, self._journal, self._episode, self._choose(state, when), when)
        if self._in_episode and rig.is_hardware and rig.episode_step == _LONG_EPISODE and not rig.max_episode_steps:
            notify(
                f"This episode has lasted {_LONG_EPISODE:,} steps, and on hardware learning waits for its end. "
                "If the task never ends by itself, set --max-episode-steps, or --simulator if it is one."
            )

    def _reset(self, when: str) -> None:
        self._rig.reset(int(Phase.RESET.rng(self._config.seed, self._episode).integers(2**31)), when)

    def _choose(self, state: State, when: str) -> Choice:
        observation, previous = self._rig.observation, self._rig.previous_action
        rng = Phase.ACT.rng(self._config.seed, len(self._journal))
        if state.rounds:
            last = self._journal.transitions[-1]
            follows = self._rig.episode_step > 0 and last["actor"] == Actor.POLICY
            correlation = self._config.noise_correlation
            noise = next_noise(rng, (self._actions.size,), last["noise"] if follows else None, correlation)
            return policy_choice(self._rig, state.policy, noise) | {"policy_round": state.rounds}
        if self._controller is None:
            command = rng.uniform(-1, 1, self._actions.size)
            return {"actor": Actor.RANDOM, "action": self._actions.from_command(command, previous)}
        with blamed_on(f"The controller, at {when},"):
            action = self._actions.flatten(self._controller(self._observations.unflatten(observation)))
            if action.ndim > 1:
                raise UsageError(f"it gave a batch of {len(action)} actions, not one.")
        return {"actor": Actor.CONTROLLER, "action": self._actions.constrain(action, previous)}

    def _replay_open_episode(self) -> bool:
        """Bring a simulator back to where it stopped. False if it does not repeat itself."""
        stored = self._journal.transitions
        episode = stored[np.searchsorted(stored["episode"], self._episode) :]
        notify(f"Replaying the {len(episode):,} steps of the open episode to restore the simulator.")
        self._reset("the replay")
        for row in episode:
            if not np.array_equal(self._rig.observation, row["observation"]):
                break
            self._rig.step(row["action"], f"step {row['step'] + 1} of the replay")
        else:
            if np.array_equal(self._rig.observation, episode[-1]["next_observation"]):
                return True
        notify("The simulator does not repeat itself from a seed, so the run goes on from a fresh episode.")
        return False
