"""Print the GFLOP/s of large float32 products, and of the matrix products in each update loop on HalfCheetah."""

import json
import tempfile
import timeit

import jax
import numpy as np

import bellflow
from bellflow.learning.networks import Network
from bellflow.training.learner import Learner
from bellflow.types import UserFunctions

SIDE = 2_048


def rate(operations: float, call) -> float:
    return round(
        operations / min(timeit.repeat(lambda: jax.block_until_ready(call()), number=1, repeat=8)) / 1e9, 1
    )


def forward_cost(network: Network) -> int:
    """Operations for one row. Each gradient, of the weights or of the inputs, costs as much again."""
    return sum(2 * layer.weight.size for layers in network for layer in layers)


def trained_cost(network: Network) -> int:
    """With both gradients, but for that of the data."""
    return 3 * forward_cost(network) - 2 * (network.linear + network.hidden)[0].weight.size


with tempfile.TemporaryDirectory() as folder:
    agent = bellflow.train("HalfCheetah-v5", steps=2_050, out=folder, progress=False)
    state, recipe, learner = agent.state, agent.config, Learner(agent.run, UserFunctions(), 0)
    window = learner.truncate(state, agent.transitions())

member, actor, critic = state.predictor.member(0), state.policy.actor, state.agent.critics.weights[0]
of_fit = recipe.model_members * trained_cost(member) + trained_cost(state.predictor.ending)
of_step = 2 * forward_cost(member) + 2 * forward_cost(state.predictor.ending) + 3 * forward_cost(actor)
of_agent = recipe.horizon * of_step + trained_cost(actor) + 2 * (2 * forward_cost(critic) + trained_cost(critic))
square = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32)
on_device = jax.device_put(square)
rates = {
    "numpy": rate(2 * SIDE**3, lambda: square @ square),
    "jax": rate(2 * SIDE**3, lambda: on_device @ on_device),
    "model": rate(recipe.model_updates * recipe.batch_size * of_fit, lambda: learner.fit(state, window)),
    "agent": rate(recipe.agent_updates * recipe.batch_size * of_agent, lambda: learner.improve(state, window)),
}
print(json.dumps(rates))
