"""The steps of a round when the reward is a discriminator's."""

import numpy as np

from bellflow.io.metrics import Row
from bellflow.io.run_folder import Run
from bellflow.learning.discriminator import (
    REWARD_LIMIT,
    UPDATES,
    Discriminator,
    Imitating,
    contest,
    fit_judge,
    pair,
    pairs_of,
)
from bellflow.learning.dynamics import Dynamics, LearnedDynamics
from bellflow.learning.policy import distribution
from bellflow.learning.state import State
from bellflow.logs.episodes import changes
from bellflow.training.learner import FIRST_PASSES, Learner
from bellflow.training.sampling import Window
from bellflow.types import Array, Phase, Transitions, UserFunctions

_RECENT_ROWS = 5_000
"""Of the policy's, in which its endings are counted."""


class GailLearner(Learner):
    """The demonstrations are the first rows of the data. The policy starts as their clone."""

    _reward_range = -REWARD_LIMIT, REWARD_LIMIT

    def __init__(self, run: Run, functions: UserFunctions, start: State) -> None:
        super().__init__(run, functions, int(start.rounds))
        self._demonstrated, self._time_limit = start.statistics.transitions, run.config.max_episode_steps
        self._expert_endings: Transitions | None = None

    def truncate(self, state: State, data: Transitions) -> Window:
        demonstrations, own = np.split(data, [self._demonstrated])
        return super().truncate(state, own)._replace(demonstrations=demonstrations)

    def fit(self, state: State, window: Window) -> tuple[State, Row]:
        state, measurements = super().fit(state, window)
        rng = Phase.DISCRIMINATE.rng(self._seed, int(state.rounds))
        for _ in range(FIRST_PASSES if self._is_first(state) else 1):
            discriminator, js = self._discriminate(state, window, rng)
            state = state._replace(discriminator=discriminator)
        return state, measurements | {"js": js}

    def _discriminate(self, state: State, window: Window, rng: np.random.Generator) -> tuple[Discriminator, Array]:
        assert state.discriminator is not None and window.demonstrations is not None
        recipe, count = self._recipe, UPDATES * self._recipe.batch_size

        def drawn(rows: Transitions) -> Array:
            return self._pairs(state, rows.take(rng.integers(len(rows), size=count)))

        policy = self._pairs(state, window._replace(demonstrations=None).sample(rng, count, recent=True))
        if not self._is_first(state):  # the model shows what the latest policy does, at no cost in real steps
            policy[::2] = self._imagined_pairs(state, rng, count // 2)
        steps, js = fit_judge(
            state.discriminator.steps, contest(drawn(window.demonstrations), policy, 0.5, rng), recipe
        )

        endings = state.discriminator.endings
        if state.statistics.endings[0]:
            if self._expert_endings is None:
                self._expert_endings = self._possible_endings(window.demonstrations)
            recent = window.rows[-_RECENT_ROWS:]
            sides = self._expert_endings, recent[self.label(recent).endings[:, 0] > 0]
            rates = np.array([len(sides[0]) / len(window.demonstrations), len(sides[1]) / len(recent)])
            if rates.any():  # a side with no endings has no weight, and the other's rows fill its place
                expert, own = (drawn(side if len(side) else np.concatenate(sides)) for side in sides)
                endings, _ = fit_judge(endings, contest(expert, own, rates[0] / rates.sum(), rng), recipe)
        return Discriminator(steps, endings), js

    def _possible_endings(self, demonstrations: Transitions) -> Transitions:
        """A log may not flag terminations. An early stop counts as one; it matters only where the task can end."""
        is_last = np.append(changes(demonstrations["episode"])[1:] & (demonstrations["step"][1:] == 0), True)
        is_cut = demonstrations["truncated"] | demonstrations["unsafe"]
        is_early = demonstrations["step"] + 1 < (self._time_limit or np.inf)
        return demonstrations[(self.label(demonstrations).endings[:, 0] > 0) | (is_last & is_early & ~is_cut)]

    def _pairs(self, state: State, rows: Transitions) -> Array:
        return pairs_of(rows, state.statistics.observation_scale(), self._actions.scale)

    def _imagined_pairs(self, state: State, rng: np.random.Generator, count: int) -> Array:
        particles = state.particles.reshape(-1, state.particles.shape[-1])
        particles = particles[rng.integers(len(particles), size=count)]
        noise = rng.standard_normal((count, self._actions.size), np.float32)
        command, _ = distribution(state.agent.actor.weights, particles).sample(noise)
        observed, memory = np.split(particles, [self._interface.sizes.observation], axis=-1)
        action = self._actions.from_command(command, self._actions.scale.restore(memory) if memory.size else None)
        return pair(observed, self._actions.scale.standardise(action))

    def _amend(self, state: State, window: Window, dynamics: LearnedDynamics) -> Dynamics:
        assert state.discriminator is not None
        steps, endings = state.discriminator
        return Imitating(dynamics, steps.weights, endings.weights, 1 / (1 - self._recipe.gamma))
