"""A least-squares fit of the standardised outcome. The networks learn what it leaves."""

from typing import NamedTuple

import numpy as np

from bellflow.learning.networks import Layer, join
from bellflow.learning.scaling import Moments
from bellflow.types import Array

MOST_ANGLES = 2
_LEAST_SCATTER = 1e-6
"""Below this lies only float32's rounding."""


class Trend(NamedTuple):
    """Linear in the inputs, and in the sine and cosine of any that are unwrapped angles.

    Networks cannot learn that a system repeats with each turn from a log in which it made a few.
    """

    layer: Layer
    angles: Array
    """[input, angle]: turns standardised inputs into radians. A column of zeros is unused."""
    waves: Array
    """[2 * angle, outcome]."""
    scatter: Array
    """The unit in which the networks see what is left."""

    @property
    def is_fitted(self) -> bool:
        return bool(self.layer.weight.any())

    def __call__(self, inputs: Array) -> Array:
        return self.layer(inputs) + _waves(inputs, self.angles) @ self.waves


def flat_trend(inputs: int, outcomes: int) -> Trend:
    shapes = (inputs, outcomes), outcomes, (inputs, MOST_ANGLES), (2 * MOST_ANGLES, outcomes)
    weight, bias, angles, waves = (np.zeros(shape, np.float32) for shape in shapes)
    return Trend(Layer(weight, bias), angles, waves, np.ones(outcomes, np.float32))


def fit_trend(inputs: Array, outcome: Array, angles: Array) -> Trend:
    """From rows, with NaN for an unknown outcome."""
    features = np.column_stack([inputs, _waves(inputs, angles), np.ones(len(inputs))])
    solutions = []
    for columns in np.split(outcome, [-1], axis=1):  # the change and the reward are known on different rows
        known = ~np.isnan(columns[:, 0])
        solutions.append(np.linalg.lstsq(features[known], columns[known], rcond=1e-4)[0])
    solution = np.hstack(solutions)
    scatter = Moments.empty(outcome.shape[1]).including(outcome - features @ solution).scale().std
    weight, waves, bias = np.split(solution.astype(np.float32), [inputs.shape[1], -1])
    return Trend(Layer(weight, bias[0]), angles, waves, scatter.clip(_LEAST_SCATTER).astype(np.float32))


def _waves(inputs: Array, angles: Array) -> Array:
    xp, radians = inputs.__array_namespace__(), inputs @ angles
    return join(xp.sin(radians), xp.cos(radians) - 1)
