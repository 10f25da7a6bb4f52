"""Finding the observations that are only functions of earlier ones, such as the pose of each link of a robot.

A model steps each column with an error of its own. Where most are derived, its states soon contradict themselves.
"""

import numpy as np

from bellflow.types import Array

_LEAST_COLUMNS, _MOST_KEPT = 64, 128
_LEAST_ROWS, _MOST_ROWS = 1_000, 2_000
_FITTED_SHARE = 0.8
_UNEXPLAINED_SHARE = 0.1
_KERNEL_WIDTH, _RIDGE = 8, 1e-3


def redundant_columns(states: Array, is_impulse: Array) -> Array:
    """Which columns of standardised `states`, in the order of time, the networks are better off without.

    None is, unless the columns are many and most of them derived. Then impulses go too.
    """
    states, none = states[:_MOST_ROWS].astype(float), np.zeros_like(is_impulse)
    candidates = np.flatnonzero(states.any(0) & ~is_impulse)
    if len(states) < _LEAST_ROWS or len(candidates) < _LEAST_COLUMNS:
        return none
    is_derived, kept = none.copy(), candidates[:1]
    unexplained = _unexplained(states[:, kept], states)
    for column in candidates[1:]:
        is_derived[column] = unexplained[column] < _UNEXPLAINED_SHARE
        if not is_derived[column]:
            kept = np.append(kept, column)
            if len(kept) > min(len(candidates) / 2, _MOST_KEPT):
                return none
            unexplained = _unexplained(states[:, kept], states)
    return is_derived | is_impulse


def _unexplained(inputs: Array, targets: Array) -> Array:
    """The share of each target that a cubic in `inputs`, fitted to the earlier rows, misses on the later ones."""
    split = int(_FITTED_SHARE * len(inputs))
    linear = 1 + inputs @ inputs[:split].T / (_KERNEL_WIDTH * inputs.shape[1])
    fitted, held_out = np.split(linear * linear * linear, [split])
    predicted = np.linalg.solve(fitted + _RIDGE * np.eye(split), held_out.T).T @ targets[:split]
    return ((predicted - targets[split:]) ** 2).mean(0) / ((targets[split:] ** 2).mean(0) + 1e-12)
