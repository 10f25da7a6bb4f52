"""The paper's statements, in forms that are true. Below, D is `span`, the range of the rewards."""

from math import sqrt

from bellflow.theory.hypotheses import horizon, require, statement


@statement
def fixed_point_distance(*, residual: float, modulus: float) -> float:
    """Lemma 1: |rho - rho*| <= |rho - B rho| / (1 - modulus), for a contraction B."""
    require(modulus < 1, f"modulus < 1 (it is {modulus})")
    return residual / (1 - modulus)


@statement
def gap_from_occupancy_tv(*, gamma: float, span: float, tv: float) -> float:
    """Lemma 2: returns differ by at most D h TV."""
    return span * horizon(gamma) * tv


@statement
def branch_shift(*, gamma: float, beta: float) -> float:
    """Lemma 3 as printed: the TV between the occupancy and its branched form. It can exceed 1."""
    return beta / (horizon(gamma) * (gamma - beta))


@statement
def expansion_factor(*, l_s: float, l_a: float, l_mu: float, l_sigma: float, dim_a: int) -> float:
    """Lemma 4's eta: the Bellman flow contracts the 1-Wasserstein distance by gamma * eta."""
    return l_s + l_a * (l_mu + l_sigma * sqrt(dim_a))


@statement
def gap_from_occupancy_w1(*, gamma: float, l_r: float, w1: float) -> float:
    """Lemma 5: returns differ by at most L_r h W1."""
    return l_r * horizon(gamma) * w1


@statement
def policy_gap(*, gamma: float, span: float, eps_pi: float) -> float:
    """Theorem 1: two policies' returns in one system differ by at most D h^2 eps_pi. Tight."""
    return span * horizon(gamma) ** 2 * eps_pi


@statement
def model_gap_tv(*, gamma: float, span: float, eps_m: float) -> float:
    """Theorem 2: the data policy's real and model returns differ by at most D gamma h^2 eps_m. Tight."""
    return span * gamma * horizon(gamma) ** 2 * eps_m


@statement
def cloning_gap(*, gamma: float, span: float, kl_pi: float) -> float:
    """Corollary 1: a clone's return is within D h^2 sqrt(KL / 2) of the expert's."""
    return span * horizon(gamma) ** 2 * sqrt(kl_pi / 2)


@statement
def gail_gap(*, gamma: float, span: float, js: float) -> float:
    """Corollary 2: with occupancies JS nats apart, returns differ by at most D h sqrt(2 JS)."""
    return span * horizon(gamma) * sqrt(2 * js)


@statement
def total_gap_tv(*, gamma: float, span: float, eps_m: float, eps_pi: float, eps_pi_model: float) -> float:
    """Corollary 3: any policy's real and model returns differ by at most the sum of Eq. 8's three terms."""
    return span * horizon(gamma) ** 2 * (gamma * eps_m + eps_pi + eps_pi_model)


@statement
def model_gap_contracting(
    *, gamma: float, l_r: float, l_mu: float, l_sigma: float, dim_a: int, eta: float, eps_l2: float
) -> float:
    """Theorem 3: the data policy's gap for deterministic dynamics. `eta` is the model's."""
    require(gamma * eta < 1, f"discount * eta < 1 ({gamma} * {eta:.4g} = {gamma * eta:.4g})")
    return (1 + l_mu + l_sigma * sqrt(dim_a)) * l_r * gamma * horizon(gamma) * eps_l2 / (1 - gamma * eta)


@statement
def model_gap_smooth_policy(
    *, gamma: float, span: float, l_r: float, lam: float, l_s: float, eps_l2: float
) -> float:
    """Theorem 4, corrected and linear in the error. The policy is `lam`-Lipschitz in TV. Two-sided."""
    require(gamma * l_s < 1, f"gamma * l_s < 1 ({gamma} * {l_s} = {gamma * l_s:.4g})")
    h = horizon(gamma)
    return gamma * h * eps_l2 * (l_r + span * lam * h) / (1 - gamma * l_s)


@statement
def model_gap_smooth_policy_sqrt(
    *, gamma: float, span: float, l_r: float, lam: float, eps_l2: float, l_s: float | None = None
) -> float:
    """Theorem 4, corrected, in its printed shape. It needs L_s <= 2 - gamma, checked if `l_s` is given."""
    require(l_s is None or l_s <= 2 - gamma, f"l_s <= 2 - discount ({l_s} and {2 - gamma:.4g})")
    h = horizon(gamma)
    return (1 + gamma) * h**2 * sqrt(2 * eps_l2 * span * l_r) + 2 * span * h**2.5 * sqrt(eps_l2 * lam)


def _branched(gamma: float, beta: float, span: float, eps_pi: float, eps_pi_model: float, at_beta: float) -> float:
    """Corollaries 4 to 6: policy and branching terms, plus a model bound evaluated at discount beta."""
    h = horizon(gamma)
    shared = span * (h**2 * eps_pi + h * horizon(beta) * eps_pi_model + beta / (gamma - beta))
    return shared + (1 - beta) * h * at_beta


@statement
def branched_gap_tv(
    *, gamma: float, beta: float, span: float, eps_m: float, eps_pi: float, eps_pi_model: float
) -> float:
    """Corollary 4: the real return against the rescaled branched model return."""
    return _branched(gamma, beta, span, eps_pi, eps_pi_model, model_gap_tv(gamma=beta, span=span, eps_m=eps_m))


@statement
def branched_gap_contracting(
    *,
    gamma: float,
    beta: float,
    span: float,
    eps_pi: float,
    eps_pi_model: float,
    l_r: float,
    l_mu: float,
    l_sigma: float,
    dim_a: int,
    eta: float,
    eps_l2: float,
) -> float:
    """Corollary 5, corrected: it concerns the model, and needs beta * eta < 1."""
    at_beta = model_gap_contracting(
        gamma=beta, l_r=l_r, l_mu=l_mu, l_sigma=l_sigma, dim_a=dim_a, eta=eta, eps_l2=eps_l2
    )
    return _branched(gamma, beta, span, eps_pi, eps_pi_model, at_beta)


@statement
def branched_gap_smooth_policy(
    *,
    gamma: float,
    beta: float,
    span: float,
    eps_pi: float,
    eps_pi_model: float,
    l_r: float,
    lam: float,
    eps_l2: float,
    l_s: float | None = None,
) -> float:
    """Corollary 6, corrected. It needs L_s <= 2 - beta, checked if `l_s` is given."""
    at_beta = model_gap_smooth_policy_sqrt(gamma=beta, span=span, l_r=l_r, lam=lam, eps_l2=eps_l2, l_s=l_s)
    return _branched(gamma, beta, span, eps_pi, eps_pi_model, at_beta)


@statement
def worst_case_gap(*, gamma: float, r_max: float, eps_m: float, eps_pi: float) -> float:
    """Eq. 5 (Janner et al. 2019), for |r| <= r_max and errors that are maxima."""
    require(r_max >= 0, f"r_max >= 0 (it is {r_max})")
    h = horizon(gamma)
    return 2 * gamma * r_max * h**2 * (eps_m + 2 * eps_pi) + 4 * r_max * h * eps_pi


@statement
def lipschitz_value_gap(*, gamma: float, l_v: float, eps_l2: float, delta: float, diam_s: float) -> float:
    """Eq. 6 (Luo et al. 2019), corrected: the policy term scales with the value's Lipschitz constant too."""
    reach = gamma * horizon(gamma)
    return reach * l_v * eps_l2 + reach**2 * l_v * diam_s * delta / sqrt(2)
