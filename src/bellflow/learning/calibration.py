"""The noise that the agent meets in a model, sized by how the model missed steps that it had not yet seen.

A model's own deviation comes from its training data. Early on it is about half of the error on new steps, and on a
settled gait it is about equal to it. It also treats columns as independent, where one contact moves many.
"""

import numpy as np

from bellflow.types import Array

_REMEMBERED_STEPS = 1_000
_LARGEST_MISS = 3.0
"""A step's root mean square, in the model's deviations. One surprise must not blur the next thousand steps."""
_RIDGE = 1e-3


def with_misses(moments: Array, changes: Array, means: Array, deviations: Array) -> Array:
    """The fading second moments of misses, after new `changes` of state. Predictions are [member, step, column]."""
    known = ~np.isnan(changes).any(-1)
    if not known.any():
        return moments
    misses = ((changes - means) / deviations)[:, known].reshape(-1, len(moments)).astype(float)
    misses /= np.maximum(np.sqrt((misses * misses).mean(-1, keepdims=True)) / _LARGEST_MISS, 1)
    kept = np.exp(-known.sum() / _REMEMBERED_STEPS)
    return kept * moments + (1 - kept) * misses.T @ misses / len(misses)


def noise_mixer(moments: Array, ignored: Array) -> Array:
    """[source, column]: gives independent normal numbers these `moments`. Ignored columns get no noise."""
    read = np.delete(np.arange(len(moments)), ignored)
    mixer = np.zeros((len(read), len(moments)))
    mixer[:, read] = np.linalg.cholesky(moments[np.ix_(read, read)] + _RIDGE * np.eye(len(read)), upper=True)
    return mixer
