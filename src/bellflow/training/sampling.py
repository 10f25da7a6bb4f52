"""Which real transitions a round learns from. The cost depends on the count drawn, not on what is stored."""

from typing import NamedTuple

import numpy as np

from bellflow.config import Recipe
from bellflow.io.journal import episode_indices
from bellflow.types import Array, Transitions

_RANK_POWER, _LEAST_WEIGHT = 5, 0.01
_OPENING_STEPS, _SEARCHED_ROWS = 50, 20_000


class Window(NamedTuple):
    """An episode that cannot end may spend most of its steps stuck after a mishap, or in one steady gait.

    The policy would learn to live there and forget how to start, so early steps then weigh more. Where a mishap
    ends an episode, late steps are instead the best that the policy has reached.
    """

    rows: Transitions
    recipe: Recipe
    episodes_end: bool
    demonstrations: Transitions | None = None
    """They have a fixed share of every sample."""
    traps: Array | None = None
    """Indices of rows that the agent should take to lead nowhere. Samples mark them as unsafe endings."""

    @property
    def late_step_weight(self) -> float:
        automatic = 1.0 if self.episodes_end else 0.1
        return automatic if self.recipe.late_step_weight is None else self.recipe.late_step_weight

    @property
    def branch_share(self) -> float:
        return 1.0 if self.episodes_end else self.recipe.branch_share

    @property
    def trap_reward(self) -> float | None:
        return None if self.traps is None else float(np.median(self.rows["reward"][self.traps]))

    def with_traps(self, ages: Array) -> Window:
        """An age of 1 is the latest row."""
        traps = len(self.rows) - ages[ages <= len(self.rows)]
        return self._replace(traps=traps) if len(traps) else self

    def sample(self, rng: np.random.Generator, count: int, *, recent: bool = False) -> Transitions:
        """With `recent`, the latest rows are favoured: a soft form of truncation."""
        chosen = self._indices(rng, len(self.rows), count, recent)
        if self.late_step_weight < 1:
            steps = self.rows["step"][chosen]
            weights = self.late_step_weight + (1 - self.late_step_weight) * self.recipe.gamma ** (
                steps - steps.min()
            )
            chosen = rng.choice(chosen, count, p=weights / weights.sum())
        drawn = self.rows.take(chosen)
        if self.traps is not None:
            drawn["unsafe"] |= np.isin(chosen, self.traps)
        if self.demonstrations is not None:
            shown = rng.random(count) < self.recipe.demonstration_share
            drawn[shown] = self.demonstrations.take(rng.integers(len(self.demonstrations), size=shown.sum()))
        return drawn

    def starts(self, rng: np.random.Generator, count: int) -> Transitions:
        """The real states that the agent's branches begin at."""
        drawn = self.sample(rng, count, recent=self.recipe.recent_starts)
        if self.episodes_end or not self.recipe.opening_share:
            return drawn
        latest = self.rows[-_SEARCHED_ROWS:]
        if len(openings := np.flatnonzero(latest["step"] < _OPENING_STEPS)):
            replaced = rng.random(count) < self.recipe.opening_share
            chosen = self._indices(rng, len(openings), int(replaced.sum()), self.recipe.recent_starts)
            drawn[replaced] = latest.take(openings[chosen])
        return drawn

    def _indices(self, rng: np.random.Generator, among: int, count: int, recent: bool) -> Array:
        ages = (rng.random(count) ** (self.recipe.recency if recent else 1) * among).astype(np.intp)
        return among - 1 - ages


def truncate(data: Transitions, recipe: Recipe, episodes_end: bool) -> Window:
    return Window(data if recipe.window is None else data[-recipe.window :], recipe, episodes_end)


def favouring_good_episodes(rows: Transitions, rng: np.random.Generator) -> Transitions:
    """As many rows again, three quarters of them from the quarter of the log with the best returns.

    Poor episodes keep a little weight, since they alone may show what to do in some states.
    """
    episode = episode_indices(rows)
    lengths, known = np.bincount(episode), np.bincount(episode, ~np.isnan(rows["reward"]))
    rates = np.bincount(episode, np.nan_to_num(rows["reward"])) / np.maximum(known, 1)
    # An episode that was only cut short is taken to have gone on as it began.
    returns = rates * np.where(np.bincount(episode, rows["terminated"]), lengths, lengths.max())
    returns[(known == 0) | (np.bincount(episode, rows["unsafe"]) > 0)] = -np.inf
    of_rows = returns[episode]
    weights = (np.searchsorted(np.sort(of_rows), of_rows, "right") / len(rows)) ** _RANK_POWER + _LEAST_WEIGHT
    return rows.take(np.sort(rng.choice(len(rows), len(rows), p=weights / weights.sum())))
