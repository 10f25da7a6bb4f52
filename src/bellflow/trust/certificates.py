"""The paper's bounds for one audited model: those that apply, and why the others do not."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bellflow.deployment.world_model import WorldModel
from bellflow.errors import HypothesisError
from bellflow.theory import paper_bounds, sharper_bounds
from bellflow.theory.intervals import betting_interval, t_interval
from bellflow.theory.occupancy import branch_ratio
from bellflow.trust.findings import Bound
from bellflow.trust.lipschitz import Constants, standardised_norm
from bellflow.trust.returns import Task, bounded_mean_step
from bellflow.types import Array, Transitions

_NO_TV = "No sample bounds the TV or KL error of a continuous model from above."
_DETERMINISTIC = "The audited policy is deterministic, so it is not smooth in TV, and its TV from any other is 1."
NEVER_APPLICABLE = {
    **dict.fromkeys(["theorem2", "corollary3", "corollary4", "eq5", "sharp_tv", "sharp_kl_model"], _NO_TV),
    **dict.fromkeys(["theorem1", "corollary1", "theorem4_linear", "theorem4_sqrt", "corollary6"], _DETERMINISTIC),
    "corollary2": "It compares an imitator with its expert.",
    "eq6_corrected": "It needs the Lipschitz constant of the model's value; sharp_l2 does without.",
}
DISTANCE_BOUNDS = "theorem3", "sharp_l2", "sharp_l2_pathwise", "corollary5", "sharp_branched"

_GAP = "real return - mean model's return"
_BRANCHED_GAP = "real return - mean model's rescaled branched return"
_ROUNDING = 1e-7
"""Added to every error: the networks compute in float32, and the certificates are for exact arithmetic."""
_UNSEEN_WEIGHT = 1e-3


def evaluate_bounds(
    model: WorldModel, constants: Constants, episodes: list[Transitions], task: Task, beta: float
) -> tuple[list[Bound], dict[str, str]]:
    """For the deterministic policy that ran `episodes`, none of which ended before its time limit."""
    gamma, span, h = task.gamma, task.span, 1 / (1 - task.gamma)
    k, eta = constants.reward_under_policy, constants.eta
    distances, reward_errors = zip(*(_one_step_errors(model, rows, task) for rows in episodes), strict=True)
    # The two one-sided limits share the 5% of doubt.
    eps_l2, eps_reward = (
        t_interval(x=[_discounted(errors, gamma) / h for errors in kind])[1] for kind in (distances, reward_errors)
    )
    lipschitz: dict[str, Any] = {
        "l_r": max(constants.reward_by_state, constants.reward_by_action),
        "l_mu": constants.policy,
        "l_sigma": 0,
        "dim_a": 1,
        "eta": eta,
    }

    def variation(discount: float, distance: Array) -> Array:
        return sharper_bounds.value_variation(gamma=discount, span=span, k=k, eta=eta, x=distance)

    def pathwise() -> float:
        """Telescoping bounds each episode's own gap, and a betting interval the mean of that."""
        if not task.range_is_declared:
            raise HypothesisError("A guarantee needs the range of rewards: give --reward-range.")
        most = span * task.weights.discounted
        gaps = [
            min(most, _discounted(reward_error + gamma * variation(gamma, distance), gamma))
            for distance, reward_error in zip(distances, reward_errors, strict=True)
        ]
        return betting_interval(x=gaps, lo=0, hi=most, alpha=0.1)[1]

    def branched(bound: Callable[[float], float]) -> float:
        if gamma**task.steps > _UNSEEN_WEIGHT:
            raise HypothesisError(
                f"It needs the whole occupancy, of which {gamma**task.steps:.1%} is past the time limit."
            )
        ratio = branch_ratio(gamma=gamma, beta=beta)
        return bound(ratio * eps_l2) + h * ratio * eps_reward + span * h * gamma**task.steps

    on_policy: dict[str, Any] = {"gamma": gamma, "span": span, "eps_pi": 0}
    statements: dict[str, Callable[[], float]] = {
        "theorem3": lambda: (
            paper_bounds.model_gap_contracting(gamma=gamma, eps_l2=eps_l2, **lipschitz) + h * eps_reward
        ),
        "sharp_l2": lambda: sharper_bounds.sharp_gap_l2(k=k, eta=eta, eps_l2=eps_l2, **on_policy) + h * eps_reward,
        "sharp_l2_pathwise": pathwise,
        "corollary5": lambda: branched(
            lambda eps: paper_bounds.branched_gap_contracting(
                beta=beta, eps_pi_model=0, eps_l2=eps, **on_policy, **lipschitz
            )
        ),
        "sharp_branched": lambda: branched(
            lambda eps: sharper_bounds.sharp_branched_gap(
                beta=beta, m_beta=variation(beta, eps), eps_pi_w=0, **on_policy
            )
        ),
    }
    bounds, reasons = [], {}
    for name, statement in statements.items():
        try:
            value = float(statement())
        except HypothesisError as failure:
            reasons[name] = str(failure)
            continue
        bounds.append(
            Bound(
                name=name,
                value=value,
                status="guaranteed" if statement is pathwise else "approximate",
                limits=_BRANCHED_GAP if name in ("corollary5", "sharp_branched") else _GAP,
                vacuous=bool(value >= gamma * span * task.weights.discounted),
            )
        )
    return bounds, reasons


def _one_step_errors(model: WorldModel, rows: Transitions, task: Task) -> tuple[Array, Array]:
    predicted, reward, _ = bounded_mean_step(model, task)(rows["observation"], rows["action"])
    distance = np.linalg.norm((predicted - rows["next_observation"]) / standardised_norm(model).observation, axis=1)
    return distance + _ROUNDING, np.abs(reward - rows["reward"])


def _discounted(values: Array, gamma: float) -> float:
    return float(gamma ** np.arange(len(values)) @ values)
