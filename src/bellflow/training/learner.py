"""The steps of a round: drawing fixed-size batches from the data, and handing them to the learning rules.

Batches are drawn on the host. Compiled code thus never sees the data grow, and a round costs the same
whatever is stored.
"""

import jax
import numpy as np

from bellflow.config import Config
from bellflow.deployment.world_model import WorldModel
from bellflow.errors import LearningDiverged
from bellflow.io.interface import Interface
from bellflow.io.labelling import Labeller
from bellflow.io.metrics import Row
from bellflow.learning.branched_return import maximise_branched_return
from bellflow.learning.cloning import clone
from bellflow.learning.improvement import improve
from bellflow.learning.model import fit_model, fit_trend, to_batches
from bellflow.learning.optimiser import blend, trainable
from bellflow.learning.policy import Gaussian, Policy, agent_state
from bellflow.learning.rollouts import draw
from bellflow.learning.state import State
from bellflow.learning.trust_region import project
from bellflow.training.agent_view import dynamics_for_agent
from bellflow.training.sampling import Window, truncate
from bellflow.trust.branches import pooled_beta, round_errors
from bellflow.types import Actor, Array, Phase, Transitions, UserFunctions

_FIRST_PASSES = 10
"""The first fit, and cloning, start from nothing and so take this many rounds' worth of updates."""
_BALL_STATES = 512
_MIXTURE_STATES = 10_000


class Learner:
    def __init__(self, config: Config, interface: Interface, functions: UserFunctions) -> None:
        self._recipe, self._seed = config.recipe, config.seed
        self._warmup_steps = config.warmup_steps or 1
        self._interface, self._actions = interface, interface.actions
        self._clones_controller = config.controller is not None
        self.label = Labeller(interface, functions)

    def absorb(self, state: State, data: Transitions) -> tuple[State, Row]:
        """Take note of the transitions that are new, and test on them the model that has not seen them."""
        new = data[state.statistics.transitions :]
        if not len(new):
            return state, {}
        statistics = state.statistics.including(self.label(new))
        _require_finite(state, "reward", statistics)
        measurements, branch_errors = {}, state.branch_errors
        if state.rounds:
            tests = to_batches(self.label(new), state.statistics, len(new))
            predicted = state.predictor.outcomes(tests.inputs)[0].mean(0)
            measurements["model_error"] = float(np.abs(predicted - tests.outcome).mean())
        if state.rounds and self._recipe.beta == "auto":
            model = WorldModel(self._interface, state)
            latest = round_errors(model, state, self.label.relabelled(new), self._recipe)
            branch_errors = np.vstack([branch_errors[1:], latest])

        old_scale, scale = state.statistics.observation.scale(), statistics.observation.scale()
        observed, memory = np.split(state.particles, [len(scale.mean)], axis=-1)
        state = state._replace(
            statistics=statistics,
            particles=agent_state(scale, old_scale.restore(observed), memory),
            data_policy=state.policy,
            data_round=state.rounds,
            branch_errors=branch_errors,
        )
        return state, measurements

    def truncate(self, state: State, data: Transitions) -> Window:
        return truncate(data, self._recipe, episodes_end=state.statistics.endings.any())

    def fit(self, state: State, window: Window) -> tuple[State, Row]:
        recipe, model = self._recipe, state.model
        rng = Phase.FIT.rng(self._seed, int(state.rounds))
        for _ in range(1 if state.rounds else _FIRST_PASSES):
            rows = window.sample(rng, recipe.model_updates * recipe.batch_size, recent=True)
            batches = to_batches(self.label(rows), state.statistics, recipe.batch_size)
            if recipe.model_trend:
                trend, batches = fit_trend(batches)
                model = model._replace(trend=trend)
            model, loss = jax.device_get(fit_model(model, batches, recipe))
        _require_finite(state, "model", (loss, model.predictor(0)))
        return state._replace(model=model), {"model_loss": float(loss)}

    def improve(self, state: State, window: Window) -> tuple[State, Row]:
        """Maximise the model's return, then come back inside the ball round the data policy."""
        rng = Phase.IMPROVE.rng(self._seed, int(state.rounds))
        if not state.rounds:
            state = self._prepare_agent(state, window)
        state, measurements = self._optimise(state, window, rng)
        _require_finite(state, "policy", (measurements, state.agent.actor.weights, state.agent.critics.weights))
        policy, kl = self._project(state, window, rng)
        # Early policies improve fast, so the average starts short.
        weight = 1 / min(self._recipe.policy_averaging, 1 + int(state.rounds) / 8)
        state = state._replace(
            rounds=state.rounds + 1,
            agent=state.agent._replace(actor=state.agent.actor._replace(weights=policy.actor)),
            policy=policy,
            averaged_policy=blend(state.averaged_policy, policy, weight),
        )
        return state, measurements | {"kl": kl}

    def _optimise(self, state: State, window: Window, rng: np.random.Generator) -> tuple[State, Row]:
        recipe = self._recipe
        beta = pooled_beta(state.branch_errors, recipe) if recipe.beta == "auto" else recipe.beta
        discount = recipe.gamma if recipe.objective == "actor-critic" else beta
        dynamics, value_range = dynamics_for_agent(state, self._actions, self.label, discount)
        starts = self._states(state, window.sample(rng, recipe.agent_updates * recipe.batch_size))
        draws, normals = draw(rng, starts, self._actions.size + dynamics.noise_size, recipe)
        if recipe.objective == "branched-return":
            actor, value = jax.device_get(
                maximise_branched_return(state.agent.actor, dynamics, draws, normals, np.float32(beta), recipe)
            )
            state, found = state._replace(agent=state.agent._replace(actor=actor)), {"branched_return": value}
        else:
            agent, particles, diagnostics = jax.device_get(
                improve(
                    state.agent, state.particles, dynamics, draws, normals, np.float32(beta), value_range, recipe
                )
            )
            state, found = state._replace(agent=agent, particles=particles), diagnostics._asdict()
        return state, {name: float(value) for name, value in found.items()} | {"beta": beta}

    def _project(self, state: State, window: Window, rng: np.random.Generator) -> tuple[Policy, float]:
        recipe = self._recipe
        probes = window.rows if recipe.kl_centre == "mixture" else window.sample(rng, _BALL_STATES, recent=True)
        probes = probes[-_MIXTURE_STATES:]
        inputs = probes["observation"], self._actions.memory(probes["previous_action"])
        centre = state.data_policy(*inputs)
        if recipe.kl_centre == "mixture":
            # KL is convex, so its mean from each step's own acting law bounds that from their mixture.
            acted = (probes["actor"] == Actor.POLICY)[:, None]
            stored = probes["policy_mean"], probes["policy_log_std"]
            centre = Gaussian(*(np.where(acted, own, latest) for own, latest in zip(stored, centre, strict=True)))
        growth = min(state.statistics.transitions / self._warmup_steps, recipe.kl_growth)
        # Rounds learned in a row, as after an episode on hardware, may go as far as they would one by one.
        radius = recipe.kl_radius * growth * float(state.rounds - state.data_round + 1) ** 2
        proposal = Policy(state.agent.actor.weights, state.statistics.observation.scale())
        return project(proposal, state.data_policy, centre, *inputs, radius)

    def _prepare_agent(self, state: State, window: Window) -> State:
        """Put the particles on real states, and make the policy resemble what acted in warm-up."""
        recipe, actor = self._recipe, state.agent.actor
        rng = Phase.CLONE.rng(self._seed)
        starts = self._states(state, window.sample(rng, state.particles[..., 0].size))
        for _ in range(_FIRST_PASSES if self._clones_controller else 0):
            rows = window.sample(rng, recipe.agent_updates * recipe.batch_size)
            commands = self._actions.to_command(rows["action"], rows["previous_action"])
            actor = jax.device_get(clone(actor, self._states(state, rows), commands, recipe))
        return state._replace(
            particles=starts.reshape(state.particles.shape),
            agent=state.agent._replace(actor=trainable(actor.weights)),
            data_policy=Policy(actor.weights, state.statistics.observation.scale()),
        )

    def _states(self, state: State, rows: Transitions) -> Array:
        memory = self._actions.memory(rows["previous_action"])
        return agent_state(state.statistics.observation.scale(), rows["observation"], memory)


def _require_finite(state: State, part: str, arrays: object) -> None:
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(arrays)):
        raise LearningDiverged(
            f"The {part} or its loss was not finite in round {state.rounds + 1}. The run keeps the last good "
            "policy. Check any reward_fn for NaN in its value or slope, or lower the learning rates in config.toml."
        )
