"""Everything a run has learned. It is immutable, so a failed round leaves the last good one whole."""

from typing import NamedTuple

import jax
import numpy as np

from bellflow.config import Recipe
from bellflow.learning.discriminator import Discriminator, new_judge
from bellflow.learning.improvement import PARTICLE_BATCHES, ActorCritic, new_actor_critic
from bellflow.learning.model import Model, Predictor, new_model
from bellflow.learning.networks import Network
from bellflow.learning.optimiser import trainable
from bellflow.learning.policy import Policy, with_constant_std
from bellflow.learning.scaling import Statistics
from bellflow.types import Array, Phase, Sizes

EXPLORING_STD = 0.22
"""A clone explores by about a tenth of the action range: enough to show the model what actions do."""
_POOLED_ROUNDS, _TESTED_STEPS = 20, 50


class State(NamedTuple):
    rounds: Array
    statistics: Statistics
    model: Model
    agent: ActorCritic
    particles: Array
    """[batch, row, state], standardised by `statistics`."""
    policy: Policy
    """Collects the next data."""
    averaged_policy: Policy
    """What the user gets."""
    data_policy: Policy
    """Collected the latest data, or is cloned from logs: the centre of the KL ball."""
    data_round: Array
    """The round in which that data arrived."""
    branch_errors: Array
    """[round, step]: the reward errors of the latest rounds' branches, for the automatic beta; NaN if none."""
    miss_moments: Array | None
    """[sensed, sensed]: of the model's errors on new steps, in its own deviations, if they size the noise."""
    discriminator: Discriminator | None = None
    """Only GAIL has one."""

    @property
    def predictor(self) -> Predictor:
        return self.model.predictor(self.statistics.endings)

    @property
    def has_model(self) -> bool:
        return bool(self.model.ending.updates)

    @property
    def has_improved(self) -> bool:
        """Whether the policy is more than untrained or a clone."""
        return bool(self.agent.actor.updates)

    def exploring(self) -> State:
        """A clone ready for real steps. Its own deviation may vanish off its data, where the ball would pin it."""
        policy = self.policy._replace(actor=with_constant_std(self.policy.actor, EXPLORING_STD))
        agent = self.agent._replace(actor=trainable(policy.actor))
        return self._replace(agent=agent, policy=policy, data_policy=policy)

    def for_fewer_inputs(self, share: float) -> State:
        """Untrained networks, as they would have been drawn had only this share of their inputs been there."""

        model, agent = jax.tree.map(
            lambda part: part.with_input_gain(share**-0.5) if isinstance(part, Network) else part,
            (self.model, self.agent),
            is_leaf=lambda part: isinstance(part, Network),
        )
        return self._replace(model=model, agent=agent)


def initial_state(sizes: Sizes, recipe: Recipe, seed: int, *, discriminates: bool = False) -> State:
    rng = Phase.WEIGHTS.rng(seed)
    state_size = sizes.observation + sizes.memory
    statistics = Statistics.empty(sizes, recipe.damp_impulses, recipe.robust_scale, recipe.ignore_derived)
    agent = new_actor_critic(rng, state_size, sizes.action, recipe)
    policy = Policy(agent.actor.weights, statistics.observation_scale())
    return State(
        rounds=np.int64(0),
        statistics=statistics,
        model=new_model(rng, sizes, recipe),
        agent=agent,
        particles=np.zeros((PARTICLE_BATCHES, recipe.batch_size, state_size), np.float32),
        policy=policy,
        averaged_policy=policy,
        data_policy=policy,
        data_round=np.int64(0),
        branch_errors=np.full((_POOLED_ROUNDS, _TESTED_STEPS), np.nan),
        miss_moments=np.eye(sizes.sensed) if recipe.calibrate_noise and recipe.model == "stochastic" else None,
        discriminator=Discriminator(new_judge(rng, sizes), new_judge(rng, sizes)) if discriminates else None,
    )
