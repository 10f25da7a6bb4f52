"""The steps of a round: drawing fixed-size batches from the data, and handing them to the learning rules.

Batches are drawn on the host. Compiled code thus never sees the data grow, and a round costs the same
whatever is stored.
"""

import jax
import numpy as np

from bellflow.config import Config
from bellflow.errors import LearningDiverged
from bellflow.io.interface import Interface
from bellflow.io.metrics import Row
from bellflow.io.user_code import batched_rule
from bellflow.learning.cloning import clone
from bellflow.learning.dynamics import Dynamics, LearnedDynamics, RateLimited
from bellflow.learning.improvement import draw, improve
from bellflow.learning.model import ensemble_means, fit_model, to_batches
from bellflow.learning.optimiser import blend, trainable
from bellflow.learning.policy import Policy, agent_state
from bellflow.learning.scaling import Scale, Steps
from bellflow.learning.state import State
from bellflow.learning.trust_region import project
from bellflow.types import Array, Phase, Transitions, UserFunctions

_FIRST_PASSES = 10
"""The first fit, and cloning, start from nothing and so take this many rounds' worth of updates."""
_BALL_STATES = 512
_VALUE_MARGIN = 10.0
"""Room for the entropy bonus beyond the values that rewards alone can reach."""


class Learner:
    def __init__(self, config: Config, interface: Interface, functions: UserFunctions) -> None:
        self._recipe, self._seed = config.recipe, config.seed
        self._actions = interface.actions
        self._clones_controller = config.controller is not None
        self._reward_rule = batched_rule("reward_fn", functions.reward_fn, interface)
        self._termination_rule = batched_rule("termination_fn", functions.termination_fn, interface)

    def absorb(self, state: State, data: Transitions) -> tuple[State, Row]:
        """Take note of the transitions that are new, and test on them the model that has not seen them."""
        new = self._steps(data[state.statistics.transitions :])
        if not len(new.reward):
            return state, {}
        measurements = {}
        if state.rounds:
            tests = to_batches(new, state.statistics, len(new.reward))
            predicted = ensemble_means(jax.device_get(state.model.members.weights), tests.inputs).mean(0)
            measurements["model_error"] = float(np.abs(predicted - tests.outcome).mean())
        statistics = state.statistics.including(new)
        old_scale, scale = state.statistics.observation.scale(), statistics.observation.scale()
        observed, memory = np.split(np.asarray(state.particles), [len(scale.mean)], axis=-1)
        state = state._replace(
            statistics=statistics,
            particles=agent_state(scale, old_scale.restore(observed), memory),
            data_policy=state.policy,
            data_round=state.rounds,
        )
        return state, measurements

    def truncate(self, data: Transitions) -> Transitions:
        return data if self._recipe.window is None else data[-self._recipe.window :]

    def fit(self, state: State, window: Transitions) -> tuple[State, Row]:
        recipe, model = self._recipe, state.model
        rng = Phase.FIT.rng(self._seed, int(state.rounds))
        for _ in range(1 if state.rounds else _FIRST_PASSES):
            rows = _sample(rng, window, recipe.model_updates * recipe.batch_size, recipe.recency)
            batches = to_batches(self._steps(rows), state.statistics, recipe.batch_size)
            model, loss = fit_model(model, batches, recipe)
        _require_finite(state, "model", (loss, model.members.weights, model.ending.weights))
        return state._replace(model=model), {"model_loss": float(loss)}

    def improve(self, state: State, window: Transitions) -> tuple[State, Row]:
        recipe, scale = self._recipe, state.statistics.observation.scale()
        rng = Phase.IMPROVE.rng(self._seed, int(state.rounds))
        if not state.rounds:
            state = self._prepare_agent(state, window)
        dynamics, value_range = self._dynamics(state)
        restarts = self._states(scale, _sample(rng, window, recipe.agent_updates * recipe.batch_size))
        draws, normals = draw(rng, restarts, self._actions.size + dynamics.noise_size, recipe)
        agent, particles, diagnostics = jax.device_get(
            improve(state.agent, state.particles, dynamics, draws, normals, value_range, recipe)
        )
        _require_finite(state, "policy", (diagnostics, agent.actor.weights, agent.critics.weights))

        # Rounds learned in a row, as after an episode on hardware, may go as far as they would one by one.
        radius = recipe.kl_radius * float(state.rounds - state.data_round + 1) ** 2
        probes = _sample(rng, window, _BALL_STATES, recipe.recency)
        memories = self._actions.memory(probes["previous_action"])
        proposal = Policy(agent.actor.weights, scale)
        policy, kl = project(proposal, state.data_policy, probes["observation"], memories, radius)

        # Early policies improve fast, so the average starts short.
        weight = 1 / min(recipe.policy_averaging, 1 + int(state.rounds) / 8)
        state = state._replace(
            rounds=state.rounds + 1,
            agent=agent._replace(actor=agent.actor._replace(weights=policy.actor)),
            particles=particles,
            policy=policy,
            averaged_policy=blend(state.averaged_policy, policy, weight),
        )
        return state, {name: float(value) for name, value in diagnostics._asdict().items()} | {"kl": kl}

    def _prepare_agent(self, state: State, window: Transitions) -> State:
        """Put the particles on real states, and make the policy resemble what acted in warm-up."""
        recipe, scale = self._recipe, state.statistics.observation.scale()
        rng = Phase.CLONE.rng(self._seed)
        starts = self._states(scale, _sample(rng, window, state.particles[..., 0].size))
        actor = state.agent.actor
        for _ in range(_FIRST_PASSES if self._clones_controller else 0):
            rows = _sample(rng, window, recipe.agent_updates * recipe.batch_size)
            commands = self._actions.to_command(rows["action"], rows["previous_action"])
            actor = clone(actor, self._states(scale, rows), commands, recipe)
        weights = jax.device_get(actor.weights)
        return state._replace(
            particles=starts.reshape(state.particles.shape),
            agent=state.agent._replace(actor=trainable(weights)),
            data_policy=Policy(weights, scale),
        )

    def _dynamics(self, state: State) -> tuple[Dynamics, Array]:
        """The model in the agent's units, and the range of values that are possible in it."""
        statistics = state.statistics
        centre, unit = statistics.reward_units(bool(statistics.endings[0] or self._termination_rule))
        rewards = np.array([statistics.outcome.low[-1], statistics.outcome.high[-1]])
        worst, best = (rewards - centre) / unit / (1 - self._recipe.gamma)
        worst, best = min(worst, 0), max(best, 0)
        observation, outcome = statistics.observation.scale(), statistics.outcome.scale()
        gain = np.append(observation.gain, 1 / unit)
        dynamics: Dynamics = LearnedDynamics(
            members=state.model.members.weights,
            ending=state.model.ending.weights,
            endings_seen=statistics.endings,
            # Were a failed check worth 0, a task with negative rewards would teach the policy to seek it.
            ending_values=np.array([0, worst]),
            outcome_slope=outcome.std * gain,
            outcome_offset=(outcome.mean - np.append(np.zeros_like(observation.mean), centre)) * gain,
            observation_scale=observation,
            action_scale=self._actions.scale,
            reward_scale=Scale(centre, unit, 1 / unit),
            reward_rule=self._reward_rule,
            termination_rule=self._termination_rule,
        )
        if self._actions.max_change is not None:
            dynamics = RateLimited(dynamics, self._actions.max_change * self._actions.scale.gain)
        value_range = np.array([worst - _VALUE_MARGIN, best + _VALUE_MARGIN])
        return jax.tree.map(np.float32, (dynamics, value_range))

    def _states(self, scale: Scale, rows: Transitions) -> Array:
        return agent_state(scale, rows["observation"], self._actions.memory(rows["previous_action"]))

    def _steps(self, rows: Transitions) -> Steps:
        """The user's rules are applied here, as data is used, so the stored rewards stay the real ones."""
        transition = rows["observation"], rows["action"], rows["next_observation"]
        reward, terminated = rows["reward"], rows["terminated"]
        if self._reward_rule:
            reward = np.asarray(self._reward_rule(*transition), np.float64)
        if self._termination_rule:
            terminated = np.asarray(self._termination_rule(*transition)) > 0
        return Steps(
            observation=rows["observation"],
            action=self._actions.scale.standardise(rows["action"]),
            next_observation=rows["next_observation"],
            reward=reward,
            endings=np.column_stack([terminated, rows["unsafe"]]),
        )


def _sample(rng: np.random.Generator, window: Transitions, count: int, recency: float = 1.0) -> Transitions:
    ages = (rng.random(count) ** recency * len(window)).astype(np.intp)
    return window.take(len(window) - 1 - ages)


def _require_finite(state: State, part: str, arrays: object) -> None:
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(arrays)):
        raise LearningDiverged(
            f"The {part}'s loss was not finite in round {state.rounds + 1}. The run keeps the last good policy. "
            "Check any reward_fn for NaN in its value or slope, or lower the learning rates in config.toml."
        )
