"""GAIL's reward: how much more like the expert's than the policy's a step is, and an ending."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from bellflow.config import Recipe
from bellflow.learning.dynamics import Imagined, LearnedDynamics, Wrapper
from bellflow.learning.networks import Network, forward, join, new_network, soft_step
from bellflow.learning.optimiser import Trainable, compiled, descend, trainable
from bellflow.learning.scaling import Scale
from bellflow.types import Array, Sizes, Transitions

REWARD_LIMIT = 4.0
UPDATES = 20
"""In a round."""
_ACTION_WEIGHT = 0.5
"""Where the policy goes says more than what it does, which exploration blurs."""
_WIDTH = 64
_LEARNING_RATE = 1e-3


class Discriminator(NamedTuple):
    """Each network gives the log odds that a standardised state and action are the expert's."""

    steps: Trainable[Network]
    endings: Trainable[Network]
    """Judges the absorbing state that an episode enters when it terminates, by the step that led there."""


class Contest(NamedTuple):
    """States joined to actions, [update, row, column]."""

    expert: Array
    policy: Array
    expert_share: Array
    """The expert's weight in the loss. The policy has the rest."""
    blends: Array
    """[update, row, 1]: where between the two the slope is charged."""


def new_judge(rng: np.random.Generator, sizes: Sizes) -> Trainable[Network]:
    return trainable(new_network(rng, [sizes.observation + sizes.action, _WIDTH, _WIDTH], [1]))


def pair(state: Array, action: Array) -> Array:
    return join(state, _ACTION_WEIGHT * action)


def pairs_of(rows: Transitions, observations: Scale, actions: Scale) -> Array:
    return pair(observations.state(rows["observation"]), actions.standardise(rows["action"]))


def contest(expert: Array, policy: Array, expert_share: float, rng: np.random.Generator) -> Contest:
    """A round's batches, from as many pairs of each side."""
    shape = UPDATES, len(expert) // UPDATES, -1
    blends = rng.random(len(expert), np.float32)
    return Contest(expert.reshape(shape), policy.reshape(shape), np.float32(expert_share), blends.reshape(shape))


def log_odds(judge: Network, pairs: Array) -> Array:
    return forward(judge, pairs)[0][..., 0]


def js_lower_bound(expert_odds: Array, policy_odds: Array, expert_share: Array = 0.5) -> Array:
    """log 2 less the cross-entropy. At even shares, no discriminator's mean exceeds the JS divergence."""
    softplus = expert_odds.__array_namespace__().logaddexp
    misses = softplus(0, -expert_odds).mean(), softplus(0, policy_odds).mean()
    return np.log(2) - expert_share * misses[0] - (1 - expert_share) * misses[1]


@compiled
def fit_judge(judge: Trainable[Network], contest: Contest, recipe: Recipe) -> tuple[Trainable[Network], Array]:
    """One pass. The charge on its slope makes the odds rise steadily towards the expert, from however far."""

    def loss(weights: Network, expert: Array, policy: Array, blend: Array) -> tuple[Array, Array]:
        found = js_lower_bound(log_odds(weights, expert), log_odds(weights, policy), contest.expert_share)
        slope = jax.grad(lambda pairs: log_odds(weights, pairs).sum())(policy + blend * (expert - policy))
        return recipe.discriminator_penalty * (slope**2).sum(-1).mean() - found, found

    def update(judge: Trainable[Network], batch: tuple[Array, ...]) -> tuple[Trainable[Network], Array]:
        gradient, found = jax.grad(loss, has_aux=True)(judge.weights, *batch)
        return descend(judge, gradient, _LEARNING_RATE), found

    judge, found = jax.lax.scan(update, judge, (contest.expert, contest.policy, contest.blends))
    return judge, found.mean()


def _reward(judge: Network, pairs: Array) -> Array:
    """Twice the log odds, levelled off."""
    return REWARD_LIMIT * (2 * soft_step(log_odds(judge, pairs)) - 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Imitating(Wrapper):
    """The discriminator's rewards. The absorbing state earns its own for ever, so their sign favours no length."""

    inner: LearnedDynamics
    steps: Network
    endings: Network
    horizon: Array

    def step(self, state: Array, command: Array, noise: Array, pick: Array) -> Imagined:
        pairs = pair(state, command)
        absorbed = self.horizon * jax.lax.stop_gradient(_reward(self.endings, pairs))
        values = absorbed, self.inner.ending_values[1]
        return self.inner.step(state, command, noise, pick, values)._replace(reward=_reward(self.steps, pairs))
