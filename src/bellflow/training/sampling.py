"""Which real transitions a round learns from. The cost depends on the count drawn, not on what is stored."""

import numpy as np

from bellflow.config import Recipe
from bellflow.types import Transitions


def sample(
    rng: np.random.Generator, window: Transitions, count: int, recipe: Recipe, *, recent: bool = False
) -> Transitions:
    """With `recent`, the latest rows are favoured: a soft form of truncation."""
    ages = (rng.random(count) ** (recipe.recency if recent else 1) * len(window)).astype(np.intp)
    rows = window.take(len(window) - 1 - ages)
    if recipe.step_weights == "uniform":
        return rows
    weights = recipe.gamma ** (rows["step"] - rows["step"].min())
    return rows.take(rng.choice(count, count, p=weights / weights.sum()))
