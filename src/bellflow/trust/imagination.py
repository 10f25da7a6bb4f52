"""Long rollouts of a policy in the learned model, in the task's own units."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from bellflow.deployment.world_model import WorldModel
from bellflow.learning.policy import Policy
from bellflow.types import Array

ModelStep = Callable[[Array, Array], tuple[Array, Array, Array]]
"""Observations and actions to next observations, rewards and endings."""


class Moment(NamedTuple):
    """A batch after one more step. A row that has ended earns 0."""

    observation: Array
    reward: Array
    alive: Array
    action: Array
    """That led here."""


class Returns(NamedTuple):
    discounted: Array
    undiscounted: Array


def imagine(
    model: WorldModel,
    step: ModelStep,
    policy: Policy,
    observation: Array,
    previous_action: Array = None,
    noises: Iterator[Array] | None = None,
) -> Iterator[Moment]:
    """Closed-loop steps without end. Without `noises`, the policy is deterministic."""
    actions = model.interface.actions
    action = np.tile(actions.rest, (len(observation), 1)) if previous_action is None else previous_action

    def choose(observation: Array) -> Array:
        nonlocal action
        action = actions.chosen_by(policy, observation, action, None if noises is None else next(noises))
        return action

    return roll(step, choose, observation)


def roll(step: ModelStep, choose: Callable[[Array], Array], observation: Array) -> Iterator[Moment]:
    alive = np.ones(len(observation), bool)
    while True:
        action = choose(observation)
        observation, reward, ends = step(observation, action)
        reward, alive = np.where(alive, reward, 0), alive & ~ends
        yield Moment(observation, reward, alive, action)


def imagined_returns(moments: Iterator[Moment], steps: int, gamma: float) -> Returns:
    discounted = undiscounted = np.zeros(())
    for time, moment in enumerate(islice(moments, steps)):
        discounted, undiscounted = discounted + gamma**time * moment.reward, undiscounted + moment.reward
        if not moment.alive.any():
            break
    return Returns(discounted, undiscounted)
