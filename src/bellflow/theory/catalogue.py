"""Every statement under the short name that `bellflow bound` takes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bellflow.errors import UsageError, unknown_name
from bellflow.theory import branch_length, intervals, occupancy, paper_bounds, sharper_bounds

STATEMENTS: dict[str, Callable[..., Any]] = {
    "lemma1": paper_bounds.fixed_point_distance,
    "lemma2": paper_bounds.gap_from_occupancy_tv,
    "lemma3_printed": paper_bounds.branch_shift,
    "lemma3_exact": sharper_bounds.exact_branch_shift,
    "lemma4_eta": paper_bounds.expansion_factor,
    "lemma5": paper_bounds.gap_from_occupancy_w1,
    "theorem1": paper_bounds.policy_gap,
    "theorem2": paper_bounds.model_gap_tv,
    "theorem3": paper_bounds.model_gap_contracting,
    "theorem4_linear": paper_bounds.model_gap_smooth_policy,
    "theorem4_sqrt": paper_bounds.model_gap_smooth_policy_sqrt,
    "corollary1": paper_bounds.cloning_gap,
    "corollary2": paper_bounds.gail_gap,
    "corollary3": paper_bounds.total_gap_tv,
    "corollary4": paper_bounds.branched_gap_tv,
    "corollary5": paper_bounds.branched_gap_contracting,
    "corollary6": paper_bounds.branched_gap_smooth_policy,
    "eq5": paper_bounds.worst_case_gap,
    "eq6_corrected": paper_bounds.lipschitz_value_gap,
    "master": sharper_bounds.gap_from_value_error,
    "sharp_tv": sharper_bounds.sharp_gap_tv,
    "sharp_l2": sharper_bounds.sharp_gap_l2,
    "sharp_branched": sharper_bounds.sharp_branched_gap,
    "sharp_max_tv": sharper_bounds.gap_from_uniform_tv,
    "sharp_profile": sharper_bounds.gap_from_error_profile,
    "sharp_kl_model": sharper_bounds.model_gap_kl,
    "sharp_kl_policy": sharper_bounds.policy_gap_kl,
    "sharp_js": sharper_bounds.gap_from_js,
    "sharp_kl_interval": sharper_bounds.real_return_interval_kl,
    "omega_gaussian": sharper_bounds.value_variation,
    "omega_tv_policy": sharper_bounds.value_variation_smooth_policy,
    "lam_gaussian": sharper_bounds.gaussian_policy_smoothness,
    "branch_weight": occupancy.branch_weight,
    "branch_ratio": occupancy.branch_ratio,
    "beta_tv": branch_length.largest_beta_tv,
    "beta_l2": branch_length.largest_beta_l2,
    "episode_score": intervals.episode_score,
    "t_interval": intervals.t_interval,
    "betting_interval": intervals.betting_interval,
}
LIST_INPUTS = {"errors", "rewards", "q", "v", "ratios"}
_SAMPLE_STATEMENTS = {"t_interval", "betting_interval"}


def inputs_of(name: str) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(STATEMENTS[name]).parameters


def evaluate_statement(name: str, inputs: Mapping[str, Any]) -> Any:
    """A number, or the two ends of an interval. Names of inputs may be in any letter case."""
    name = name.lower()
    if name not in STATEMENTS:
        raise unknown_name("statement", name, STATEMENTS)
    parameters = inputs_of(name)
    given = {key.lower(): value for key, value in inputs.items()}
    required = {key for key, parameter in parameters.items() if parameter.default is parameter.empty}
    for problem, keys in (("does not use", given.keys() - parameters), ("needs", required - given.keys())):
        if keys:
            raise UsageError(f"{name} {problem} {', '.join(sorted(keys))}. Its inputs: {', '.join(parameters)}.")
    for key, value in given.items():
        is_list = key in LIST_INPUTS or (key == "x" and name in _SAMPLE_STATEMENTS)
        try:
            numbers = np.array(value, np.float64).ravel()
            given[key] = numbers if is_list else numbers.item()
        except TypeError, ValueError:
            raise UsageError(f"{key} must be {'numbers' if is_list else 'one number'}, not {value!r}.") from None
    return np.asarray(STATEMENTS[name](**given), np.float64).tolist()
