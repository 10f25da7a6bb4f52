"""Confidence intervals for a mean over independent episodes."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

from bellflow.theory.hypotheses import require, statement
from bellflow.types import Array


@statement
def t_interval(*, x: Array, alpha: float = 0.05) -> tuple[float, float]:
    """Student's interval. Approximate: it misses rare outcomes that the sample does not show."""
    require(len(x) >= 2 and 0 < alpha < 1, "of at least two values and 0 < alpha < 1")
    half_width = stdtrit(len(x) - 1, 1 - alpha / 2) * np.std(x, ddof=1) / np.sqrt(len(x))
    return float(np.mean(x) - half_width), float(np.mean(x) + half_width)


@statement
def betting_interval(*, x: Array, lo: float, hi: float, alpha: float = 0.05) -> tuple[float, float]:
    """Guaranteed for any law on [lo, hi]. Give the values in the order they came."""
    require(len(x) >= 1 and 0 < alpha < 1, "of at least one value and 0 < alpha < 1")
    require(lo < hi and lo <= np.min(x) and np.max(x) <= hi, f"that every value lies in [{lo}, {hi}]")
    y = (np.asarray(x) - lo) / (hi - lo)
    return lo + (hi - lo) * _lowest_mean(y, alpha), hi - (hi - lo) * _lowest_mean(1 - y, alpha)


def _lowest_mean(y: Array, alpha: float) -> float:
    """The mean below which betting against it would have multiplied the stake by 2 / alpha."""
    counts = np.arange(2, len(y) + 2)
    means = (0.5 + y.cumsum()) / counts
    variances = (0.25 + ((y - means) ** 2).cumsum()) / counts
    stakes = np.sqrt(2 * np.log(2 / alpha) / (len(y) * np.append(0.25, variances[:-1])))

    def surplus(mean: float) -> float:
        return np.log1p(np.minimum(stakes, 0.75 / mean) * (y - mean)).sum() - np.log(2 / alpha)

    return 0.0 if surplus(1e-15) <= 0 else brentq(surplus, 1e-15, 1, xtol=1e-15)


@statement
def episode_score(*, gamma: float, rewards: Array, q: Array, v: Array, ratios: Array) -> float:
    """The doubly robust estimate of a return from one episode: unbiased for any fixed Q with V = E Q.

    `v` has one more entry than the others. `ratios` are the evaluated policy's densities over the acting one's.
    """
    require(len(rewards) == len(q) == len(ratios) == len(v) - 1, "that v is one longer than the other lists")
    residuals = np.asarray(rewards) + gamma * np.asarray(v)[1:] - q
    return float(v[0] + (gamma ** np.arange(len(q)) * np.cumprod(ratios)) @ residuals)


def model_assisted_interval(
    real: Array, paired: Array, predicted: Array, sampled: Array, alpha: float = 0.05
) -> tuple[float, float]:
    """An approximate interval for the mean of `real` that a good model narrows, and a bad one cannot widen.

    Args:
        real: The real episodes' returns.
        paired: The mean model's return from each real episode's start.
        predicted: The mean model's return from many other starts.
        sampled: A random member's noisy return from each of those other starts.
    """
    plain = t_interval(x=real, alpha=alpha)
    if len(predicted) < 2 or np.ptp(predicted) == 0:
        return plain
    covariance = np.cov(predicted, sampled)
    weight = np.clip(covariance[0, 1] / covariance[0, 0], 0, 1)
    low, high = t_interval(x=real - weight * paired, alpha=alpha)
    # Model and reality part ways in rare episodes, which a few real ones seldom show. How often the
    # ensemble's members part from their mean sets a floor on the spread.
    floor = ndtri(1 - alpha / 2) * np.std(sampled - weight * predicted, ddof=1) / np.sqrt(len(real))
    start_low, start_high = t_interval(x=weight * predicted, alpha=alpha)
    centre = (low + high + start_low + start_high) / 2
    half_width = np.hypot(max((high - low) / 2, floor), (start_high - start_low) / 2)
    if 2 * half_width >= plain[1] - plain[0]:
        return plain
    return float(centre - half_width), float(centre + half_width)
