"""Distances between distributions. Discrete ones lie along the last axis; logarithms are natural."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import erf, rel_entr

from bellflow.errors import UsageError, missing_extra
from bellflow.types import Array

MAX_TRANSPORT_PAIRS = 25_000_000


def require_distributions(*arrays: Array) -> None:
    for array in arrays:
        if not (np.all(np.greater_equal(array, -1e-12)) and np.allclose(np.sum(array, -1), 1)):
            raise UsageError("Probabilities must be at least 0 and sum to 1 along the last axis.")


def total_variation(p: Array, q: Array) -> Array:
    """Half the L1 distance."""
    require_distributions(p, q)
    return np.abs(np.subtract(p, q)).sum(-1) / 2


def kullback_leibler(p: Array, q: Array) -> Array:
    require_distributions(p, q)
    return rel_entr(p, q).sum(-1).clip(0)


def jensen_shannon(p: Array, q: Array) -> Array:
    """The divergence, not its square root."""
    middle = np.add(p, q) / 2
    return (kullback_leibler(p, middle) + kullback_leibler(q, middle)) / 2


def gaussian_kl(shift: Array, covariance: Array) -> Array:
    """Between Gaussians of one covariance whose means differ by `shift`."""
    return np.einsum("...i,ij,...j", shift, np.linalg.inv(covariance), shift) / 2


def gaussian_tv(shift: Array, covariance: Array) -> Array:
    """Between Gaussians of one covariance whose means differ by `shift`."""
    return erf(np.sqrt(gaussian_kl(shift, covariance)) / 2)


def wasserstein(x: Array, y: Array, x_weights: Array = None, y_weights: Array = None) -> float:
    """The exact 1-Wasserstein distance, in the Euclidean norm, between two samples with one point a row."""
    try:
        import ot
    except ImportError as error:
        raise missing_extra("The Wasserstein distance", "all") from error
    x, y = (np.asarray(points, np.float64).reshape(len(points), -1) for points in (x, y))
    x_weights = ot.unif(len(x)) if x_weights is None else np.asarray(x_weights, np.float64)
    y_weights = ot.unif(len(y)) if y_weights is None else np.asarray(y_weights, np.float64)
    require_distributions(x_weights, y_weights)
    if x.shape[1] == y.shape[1] == 1:
        return float(ot.wasserstein_1d(x[:, 0], y[:, 0], x_weights, y_weights))
    if len(x) * len(y) > MAX_TRANSPORT_PAIRS:
        raise UsageError(f"The samples make over {MAX_TRANSPORT_PAIRS:,} pairs of points. Subsample them.")
    # POT's default limit on iterations would return a plan that is not yet the best.
    return float(ot.emd2(x_weights, y_weights, cdist(x, y), numItermax=10**9))
