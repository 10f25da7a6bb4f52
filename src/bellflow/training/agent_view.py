"""The learned model as the agent sees it: standardised states, and rewards in units of their own size."""

from collections.abc import Callable

import jax
import numpy as np

from bellflow.config import Recipe
from bellflow.io.actions import ActionCodec
from bellflow.io.labelling import Labeller
from bellflow.learning.calibration import noise_mixer
from bellflow.learning.dynamics import Dynamics, LearnedDynamics, RateLimited
from bellflow.learning.scaling import STATE_LIMIT, Scale
from bellflow.learning.state import State
from bellflow.types import Array

Amendment = Callable[[LearnedDynamics], Dynamics]

_VALUE_MARGIN = 10.0
"""Room for the entropy bonus beyond the values that rewards alone can reach."""


def dynamics_for_agent(
    state: State,
    actions: ActionCodec,
    rules: Labeller,
    recipe: Recipe,
    discount: float,
    amend: Amendment,
    reward_range: tuple[float, float] | None = None,
    trap_reward: float | None = None,
) -> tuple[Dynamics, Array]:
    """The dynamics, and the range of values that are possible in it. By default, rewards span the data's.

    With a `trap_reward`, the model's unsafe endings are traps, where that reward goes on for ever.
    """
    statistics = state.statistics
    centre, unit = statistics.reward_units(bool(statistics.endings[0] or rules.termination_rule))
    worst, best = (np.array(reward_range or statistics.reward_range) - centre) / unit / (1 - discount)
    worst, best = min(worst, 0), max(best, 0)
    observation, outcome = statistics.observation_scale(), statistics.outcome_scale().scale
    gain = np.append(observation.gain[: rules.history.sensed], 1 / unit)
    states = np.array([statistics.observation.low, statistics.observation.high])
    state_bounds = _widened(observation.standardise(states), recipe.range_margin).clip(-STATE_LIMIT, STATE_LIMIT)
    # Were a failed check worth 0, a task with negative rewards would teach the policy to seek it.
    predictor, unsafe_value = state.predictor, worst
    if trap_reward is not None:
        predictor = predictor._replace(endings_seen=np.array([0, 1]))
        unsafe_value = (trap_reward - centre) / unit / (1 - discount)
    learned = LearnedDynamics(
        predictor=predictor,
        ending_values=np.array([0, unsafe_value]),
        has_traps=trap_reward is not None,
        outcome_slope=outcome.std * gain,
        outcome_offset=(outcome.mean - np.append(np.zeros(rules.history.sensed), centre)) * gain,
        noise_gain=recipe.model_noise,
        noise_mixer=None if state.miss_moments is None else noise_mixer(state.miss_moments, statistics.ignored),
        state_bounds=state_bounds,
        reward_bounds=_widened((np.array(statistics.reward_range) - centre) / unit, recipe.range_margin),
        observation_scale=observation,
        action_scale=actions.scale,
        reward_scale=Scale(centre, unit, 1 / unit),
        noise_slope=recipe.noise_slope,
        history=rules.history,
        reward_rule=rules.reward_rule,
        termination_rule=rules.termination_rule,
    )
    dynamics = amend(learned)
    if actions.max_change is not None:
        dynamics = RateLimited(dynamics, actions.max_change * actions.scale.gain)
    value_range = np.array([worst - _VALUE_MARGIN, best + _VALUE_MARGIN])
    return jax.tree.map(_single_precision, (dynamics, value_range))


def _widened(bounds: Array, margin: float) -> Array:
    """Beyond the data a model can promise anything, and its steps can feed on their own errors."""
    room = margin * (bounds[1] - bounds[0]) if margin else np.inf
    return np.array([bounds[0] - room, bounds[1] + room])


def _single_precision(leaf: Array) -> Array:
    return leaf if isinstance(leaf, jax.Array) else np.asarray(leaf, np.float32)
