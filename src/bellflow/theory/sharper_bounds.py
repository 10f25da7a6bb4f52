"""Bounds from the same measurements as the paper's that are never larger, and often far smaller."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import rel_entr, xlog1py

from bellflow.theory.hypotheses import horizon, require, statement
from bellflow.types import Array

_NEGLIGIBLE_WEIGHT = 1e-17
_MOST_TERMS = 1_000_000


@statement
def exact_branch_shift(*, gamma: float, beta: float) -> float:
    """Lemma 3's TV at its worst, which a chain that never repeats attains."""
    h = horizon(gamma)
    if beta == 0:
        return 0.0
    crossing = math.ceil(math.log((1 - beta) * h) / math.log(gamma / beta))
    return beta * (gamma**crossing - beta**crossing) / (h * (gamma - beta))


@statement
def gap_from_value_error(*, gamma: float, span: float, m: float, eps_pi: float) -> float:
    """The master inequality. `m` bounds the data's mean one-step error in the model's value."""
    h = horizon(gamma)
    return gamma * h * min(span, m + span * h * eps_pi)


@statement
def sharp_gap_tv(*, gamma: float, span: float, eps_m: float, eps_pi: float) -> float:
    """Corollary 3 without the policy's error inside the model, and never above the trivial bound."""
    return gap_from_value_error(gamma=gamma, span=span, m=span * horizon(gamma) * eps_m, eps_pi=eps_pi)


def _capped_sum(gamma: float, span: float, growth: float, first: float, added: float, x: Array) -> Array:
    """Sum over t of gamma^t min(span, x (first growth^t + added (1 + ... + growth^t))), for each x."""
    h = horizon(gamma)
    terms = min(math.ceil(math.log(_NEGLIGIBLE_WEIGHT) / math.log(gamma)), _MOST_TERMS) if gamma else 1
    with np.errstate(over="ignore"):
        powers = np.minimum(float(growth) ** np.arange(terms), 1e250)
        slopes = np.minimum(first * powers + added * powers.cumsum(), 1e290)
    # In order of slope, the terms that the cap binds are a tail, so one search serves each x.
    order = np.argsort(slopes, kind="stable")
    slopes, weights = slopes[order], (gamma ** np.arange(terms))[order]
    free = np.searchsorted(slopes, span / np.maximum(x, 1e-300 * max(span, 1)))
    below = np.append(0, (weights * slopes).cumsum())[free]
    capped = np.append(weights[::-1].cumsum()[::-1], 0)[free] + h * gamma**terms
    return x * below + np.where(np.greater(x, 0), span * capped, 0)


@statement
def value_variation(*, gamma: float, span: float, k: float, eta: float, x: Array) -> Array:
    """How far the model's value can differ between states `x` apart. It needs no contraction."""
    require(np.all(np.greater_equal(x, 0)), "x >= 0")
    return _capped_sum(gamma, span, eta, k, 0.0, x)


@statement
def value_variation_smooth_policy(
    *, gamma: float, span: float, l_r: float, lam: float, l_s: float, x: Array
) -> Array:
    """The same for a policy that is `lam`-Lipschitz in TV, whatever its feedback gain."""
    require(np.all(np.greater_equal(x, 0)), "x >= 0")
    return _capped_sum(gamma, span, l_s, l_r, span * lam, x)


@statement
def sharp_gap_l2(*, gamma: float, span: float, k: float, eta: float, eps_l2: float, eps_pi: float) -> float:
    """Theorem 3 for any eta and any policy."""
    m = float(value_variation(gamma=gamma, span=span, k=k, eta=eta, x=eps_l2))
    return gap_from_value_error(gamma=gamma, span=span, m=m, eps_pi=eps_pi)


@statement
def sharp_branched_gap(
    *, gamma: float, beta: float, span: float, m_beta: float, eps_pi: float, eps_pi_w: float
) -> float:
    """Corollaries 4 to 6 in one. `m_beta` is the one-step value error at discount beta, on branched data."""
    h = horizon(gamma)
    shift = span * exact_branch_shift(gamma=gamma, beta=beta) + span * gamma * h * eps_pi
    return h * min(span, shift + beta * (m_beta + span * eps_pi_w * horizon(beta)))


@statement
def gap_from_uniform_tv(*, gamma: float, span: float, eps_max: float) -> float:
    """For a TV error that is at most `eps_max` everywhere (Lobel and Parr). False for an average error."""
    return span * gamma * horizon(gamma) * eps_max / (1 - gamma + gamma * eps_max)


@statement
def gap_from_error_profile(*, gamma: float, span: float, errors: Sequence[float], infinite: bool = False) -> float:
    """From each step's mean TV error, model plus policy. Unless `infinite`, over len(errors) steps."""
    require(gamma <= 1, f"gamma <= 1 (it is {gamma})")
    steps = len(errors)
    decoupled = np.minimum(1, np.cumsum([0, *errors])[:steps])
    unseen = horizon(gamma) * gamma**steps if infinite else 0.0
    return span * float(gamma ** np.arange(steps) @ decoupled + unseen)


def _tv_from_kl(kl: float) -> float:
    """The better of Pinsker's and Bretagnolle and Huber's inequalities."""
    return math.sqrt(min(kl / 2, -math.expm1(-kl)))


@statement
def model_gap_kl(*, gamma: float, span: float, kl_m: float) -> float:
    """The data policy's gap from the model's KL error, which adds along a trajectory."""
    h = horizon(gamma)
    return span * h * _tv_from_kl(gamma * h * kl_m)


@statement
def policy_gap_kl(*, gamma: float, span: float, kl_pi: float) -> float:
    """Corollary 1, smaller by a factor of sqrt(h)."""
    h = horizon(gamma)
    return span * h * _tv_from_kl(h * kl_pi)


@statement
def gap_from_js(*, gamma: float, span: float, js: float) -> float:
    """Corollary 2 with the largest TV that `js` allows. By Jensen, JS is at least log 2 - H((1 + TV) / 2)."""

    def excess(tv: float) -> float:
        return ((1 + tv) * math.log1p(tv) + xlog1py(1 - tv, -tv)) / 2 - js

    return span * horizon(gamma) * (brentq(excess, 0, 1, xtol=1e-15) if excess(1) > 0 else 1.0)


@statement
def real_return_interval_kl(
    *, gamma: float, r_min: float, r_max: float, model_return: float, kl_m: float
) -> tuple[float, float]:
    """Where the real return can lie: rescaled to [0, 1], its binary KL from the model's is at most gamma h kl_m."""
    h = horizon(gamma)
    require(r_min < r_max and h * r_min <= model_return <= h * r_max, "h r_min <= model_return <= h r_max")
    q = min(max((model_return / h - r_min) / (r_max - r_min), 0), 1)
    if q in (0, 1):
        return model_return, model_return

    def excess(p: float) -> float:
        return rel_entr(p, q) + rel_entr(1 - p, 1 - q) - gamma * h * kl_m

    low, high = (end if excess(end) <= 0 else brentq(excess, end, q, xtol=1e-15) for end in (0.0, 1.0))
    return h * (r_min + (r_max - r_min) * low), h * (r_min + (r_max - r_min) * high)


@statement
def gaussian_policy_smoothness(*, l_mu: float, sigma_min: float) -> float:
    """lam for a Gaussian policy of constant covariance, whether clipped or squashed."""
    require(sigma_min > 0, "sigma_min > 0")
    return l_mu / (sigma_min * math.sqrt(2 * math.pi))
