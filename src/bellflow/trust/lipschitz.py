"""Lipschitz constants of the mean model and the deterministic policy: certified above, sampled below."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bellflow.deployment.world_model import WorldModel
from bellflow.learning.policy import Policy
from bellflow.learning.spectral import certified_lipschitz, spectral_norm
from bellflow.theory.paper_bounds import expansion_factor
from bellflow.trust.findings import Constant
from bellflow.types import Array, Transitions

_SAMPLED_STATES = 32
_NUDGE = 0.02
"""In standard deviations: small, yet far above float32's rounding."""


class Norm(NamedTuple):
    """Distances are Euclidean, after dividing each column by its unit."""

    observation: Array
    action: Array


class Constants(NamedTuple):
    next_by_state: float
    next_by_action: float
    reward_by_state: float
    reward_by_action: float
    policy: float

    @property
    def eta(self) -> float:
        return expansion_factor(
            l_s=self.next_by_state, l_a=self.next_by_action, l_mu=self.policy, l_sigma=0, dim_a=1
        )

    @property
    def reward_under_policy(self) -> float:
        return self.reward_by_state + self.reward_by_action * self.policy


def standardised_norm(model: WorldModel) -> Norm:
    spreads = model.spread.std, model.interface.actions.scale.std
    return Norm(*(np.where(spread > 0, spread, 1.0) for spread in spreads))


def certified_constants(model: WorldModel, policy: Policy, norm: Norm) -> Constants:
    """Products of spectral norms, with all scaling folded in. Clipping never raises a constant."""
    actions, predictor = model.interface.actions, model.predictor
    state_gain, action_gain = norm.observation * model.observation_scale.gain, norm.action * actions.scale.gain
    by_state, by_action = np.append(state_gain, 0 * action_gain), np.append(0 * state_gain, action_gain)
    outcome_std = model.outcome_scale.scale.std
    change_gain, reward_gain = outcome_std[:-1] / norm.observation, outcome_std[-1]
    to_next, to_reward = np.append(change_gain, 0), np.append(0 * change_gain, reward_gain)

    def through_model(input_gain: Array, output_gain: Array) -> float:
        linear = 0.0
        if predictor.trend is not None:
            turning = spectral_norm(input_gain[:, None] * predictor.trend.angles)
            linear += turning * spectral_norm(predictor.trend.waves * output_gain)
            linear += spectral_norm(input_gain[:, None] * predictor.trend.layer.weight * output_gain)
            output_gain = output_gain * predictor.trend.scatter
        members = (predictor.member(index) for index in range(predictor.size))
        return linear + np.mean(
            [certified_lipschitz(net, input_gain, output_gain, residual=True) for net in members]
        )

    policy_gains = norm.observation * policy.scale.gain, actions.scale.std / norm.action
    return Constants(
        next_by_state=1 + float(through_model(by_state, to_next)),
        next_by_action=float(through_model(by_action, to_next)),
        reward_by_state=float(through_model(by_state, to_reward)),
        reward_by_action=float(through_model(by_action, to_reward)),
        policy=certified_lipschitz(policy.actor, *policy_gains, residual=False),
    )


def sampled_constants(model: WorldModel, policy: Policy, norm: Norm, rows: Transitions) -> Constants:
    """The steepest finite-difference slopes at some real states."""
    rows = rows[:: 1 + len(rows) // _SAMPLED_STATES]
    actions, spread = model.interface.actions, standardised_norm(model)

    def outcome(observation: Array, action: Array) -> Array:
        count = max(len(observation), len(action))
        inputs = (np.broadcast_to(part, (count, part.shape[-1])) for part in (observation, action))
        next_observation, reward, _ = model.mean_step(*inputs)
        return np.column_stack([next_observation / norm.observation, reward])

    def act(observation: Array) -> Array:
        return actions.scale.std * policy(observation, np.zeros((len(observation), 0))).mode() / norm.action

    def slopes(row: Transitions) -> list[float]:
        state, action = row["observation"][None], row["action"][None]
        by_state = _jacobian(lambda x: outcome(x, action), state, spread.observation, norm.observation)
        by_action = _jacobian(lambda x: outcome(state, x), action, spread.action, norm.action)
        of_policy = _jacobian(act, state, spread.observation, norm.observation)
        parts = by_state[:, :-1], by_action[:, :-1], by_state[:, -1:], by_action[:, -1:], of_policy
        return [spectral_norm(part) for part in parts]

    return Constants(*np.max([slopes(row) for row in rows], axis=0).tolist())


def _jacobian(function: Callable[[Array], Array], point: Array, spread: Array, unit: Array) -> Array:
    """[input, output], for each `unit` of input."""
    nudges = np.diag(_NUDGE * spread)
    return (function(point + nudges) - function(point - nudges)) * (unit / (2 * _NUDGE * spread))[:, None]


def bracket_constants(model: WorldModel, policy: Policy, norm: Norm, rows: Transitions) -> list[Constant]:
    sampled, certified = sampled_constants(model, policy, norm, rows), certified_constants(model, policy, norm)
    names = (*Constants._fields, "eta")
    return [Constant(name, getattr(sampled, name), getattr(certified, name)) for name in names]
