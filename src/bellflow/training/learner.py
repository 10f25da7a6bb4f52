"""The steps of a round: drawing fixed-size batches from the data, and handing them to the learning rules.

Batches are drawn on the host. Compiled code thus never sees the data grow, and a round costs the same
whatever is stored. What `fit` learns stays on the device, and the state comes back once, after `_optimise`. An
overlapped fit fetches its own result.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np

from bellflow.config import may_ignore
from bellflow.deployment.world_model import WorldModel
from bellflow.errors import LearningDiverged
from bellflow.io.labelling import Labeller
from bellflow.io.metrics import Row
from bellflow.io.run_folder import Run
from bellflow.learning.branched_return import maximise_branched_return
from bellflow.learning.calibration import with_misses
from bellflow.learning.cloning import CLONING_RATE, clone
from bellflow.learning.dynamics import Dynamics, LearnedDynamics
from bellflow.learning.improvement import Terms, improve
from bellflow.learning.model import fit_model, to_batches
from bellflow.learning.optimiser import blend, trainable
from bellflow.learning.pessimism import Homing
from bellflow.learning.policy import Gaussian, Policy, agent_state
from bellflow.learning.rollouts import Ball, draw
from bellflow.learning.state import EXPLORING_STD, State
from bellflow.learning.trust_region import project
from bellflow.training.agent_view import dynamics_for_agent
from bellflow.training.cutting import Traps, stuck_steps
from bellflow.training.fitting import batches_of, cloning_data, with_trend
from bellflow.training.sampling import Window, truncate
from bellflow.trust.branches import pooled_beta, round_errors
from bellflow.types import Actor, Array, Phase, Transitions, UserFunctions

FIRST_PASSES = 10
"""The first fit, cloning, and critics that must catch up with a policy take this many rounds' worth of updates."""
_SETTLING_ROUNDS = 20
"""Until then, each round's data changes the model too much for the agent to do without it."""
_HOMING_ROUNDS = 60
_BALL_STATES = 512
_MIXTURE_STATES = 10_000


class Learner:
    _reward_range: tuple[float, float] | None = None
    """Of a reward that `_amend` puts in place of the data's."""

    def __init__(self, run: Run, functions: UserFunctions, first_round: int) -> None:
        """`first_round` is above 0 if the run continues an earlier one."""
        self._recipe, self._seed, self._first_round = run.config.recipe, run.config.seed, first_round
        self._warmup_steps = run.config.warmup_steps or 1
        self._interface, self._actions = run.interface, run.interface.actions
        self._clones_controller = run.config.controller is not None
        self._may_ignore = run.method == "online" and may_ignore(run.config) and not self._clones_controller
        steps = stuck_steps(run.config) if run.method == "online" and self._recipe.stuck_is_final else 0
        self._traps = Traps(steps) if steps else None
        self._actor_rate = self._recipe.actor_learning_rate
        self.label = Labeller(run.interface, functions, hides_rewards=run.method == "gail")

    def absorb(self, state: State, data: Transitions) -> tuple[State, Row]:
        """Take note of the transitions that are new, and test on them the model that has not seen them."""
        new = data[state.statistics.transitions :]
        if not len(new):
            return state, {}
        statistics = state.statistics.including(self.label(new), data["observation"])
        require_finite(state, "reward", (statistics.outcome.mean, statistics.outcome.squared_deviations))
        measurements: Row = {}
        branch_errors, miss_moments = state.branch_errors, state.miss_moments
        if self._may_ignore and not state.statistics.transitions:
            statistics = statistics.ignoring_derived(new["next_observation"])
            if ignored := len(statistics.ignored):
                sizes = self._interface.sizes
                state = state.for_fewer_inputs(1 - ignored / (sizes.observation + sizes.action))
                measurements["ignored_observations"] = ignored
        if not self._is_first(state):
            tests = to_batches(self.label(new), state.statistics, len(new))
            (outcome,), (means, deviations) = tests.outcome, state.predictor.outcomes(tests.inputs[0])
            measurements["model_error"] = float(np.nanmean(np.abs(means.mean(0) - outcome)))
            if miss_moments is not None:
                miss_moments = with_misses(miss_moments, *(part[..., :-1] for part in (outcome, means, deviations)))
        if not self._is_first(state) and self._recipe.beta == "auto":
            model = WorldModel(self._interface, state)
            latest = round_errors(model, state, self.label.relabelled(new), self._recipe)
            branch_errors = np.vstack([branch_errors[1:], latest])

        old_scale, scale = state.statistics.observation_scale(), statistics.observation_scale()
        observed, memory = np.split(state.particles, [len(scale.mean)], axis=-1)
        state = state._replace(
            statistics=statistics,
            particles=agent_state(scale, old_scale.restore(observed), memory),
            data_policy=state.policy,
            data_round=state.rounds,
            branch_errors=branch_errors,
            miss_moments=miss_moments,
        )
        return state, measurements

    def truncate(self, state: State, data: Transitions) -> Window:
        episodes_end = state.statistics.endings.any()
        window = truncate(data, self._recipe, episodes_end)
        if self._traps is None or episodes_end:
            return window
        return window.with_traps(len(data) - self._traps.rows_of(data))

    def fit(self, state: State, window: Window) -> tuple[State, Row]:
        recipe, model = self._recipe, state.model
        rng = Phase.FIT.rng(self._seed, int(state.rounds))
        for _ in range(FIRST_PASSES if self._is_first(state) else 1):
            model = jax.device_get(model)  # only the first round's later passes find it on the device
            rows = window.sample(rng, recipe.model_updates * recipe.batch_size, recent=True)
            if model.trend is not None and (not state.has_model or model.trend.is_fitted):
                model = with_trend(model, rows, self.label, state.statistics, model.trend.angles)
            batches = batches_of(rows, self.label, state.statistics, model, recipe.batch_size)
            model, loss = fit_model(model, batches, np.float32(recipe.model_learning_rate), recipe)
        return state._replace(model=model), {"model_loss": loss}

    def improve(self, state: State, window: Window) -> tuple[State, Row]:
        """Maximise the model's return, then come back inside the ball round the data policy."""
        rng = Phase.IMPROVE.rng(self._seed, int(state.rounds))
        if self._is_first(state):
            state = self._prepare_agent(state, window)
        state, measurements = self._optimise(state, window, rng, self._actor_rate)
        _require_finite_fit(state)
        require_finite(state, "policy", (measurements, state.agent.actor.weights, state.agent.critics.weights))
        policy, kl = self._project(state, window, rng)
        if self._recipe.acting_averaging == 1:  # otherwise the learning policy runs ahead, and loses no progress
            actor = state.agent.actor._replace(weights=policy.actor)
            state = state._replace(agent=state.agent._replace(actor=actor))
        averaged = blend(state.averaged_policy, policy, self._weight(state, self._recipe.policy_averaging))
        state = state._replace(rounds=state.rounds + 1, policy=policy, averaged_policy=averaged)
        return state, measurements | {"kl": kl}

    def overlaps(self, state: State) -> bool:
        return self._recipe.overlap_fit and bool(state.rounds >= self._first_round + _SETTLING_ROUNDS)

    def fit_while_improving(self, state: State, window: Window) -> tuple[State, Row]:
        """Both start from `state`, so the result does not depend on which ends first."""
        device = jax.config.jax_default_device

        def fit_on_device() -> tuple[State, Row]:
            with jax.default_device(device):  # each thread has its own
                return jax.device_get(self.fit(state, window))

        with ThreadPoolExecutor(1) as pool:
            fitting = pool.submit(fit_on_device)
            improved, gain = self.improve(state, window)
            fitted, fit = fitting.result()
        _require_finite_fit(fitted)
        return improved._replace(model=fitted.model, discriminator=fitted.discriminator), fit | gain

    def _is_first(self, state: State) -> bool:
        return bool(state.rounds == self._first_round)

    def _ball(self, state: State) -> Ball | None:
        """Online, `_project` alone keeps the ball."""
        return None

    def _radius(self, state: State) -> float:
        growth = min(state.statistics.transitions / self._warmup_steps, self._recipe.kl_growth)
        # Rounds learned in a row, as after an episode on hardware, may go as far as they would one by one.
        return self._recipe.kl_radius * growth * float(state.rounds - state.data_round + 1) ** 2

    def _weight(self, state: State, rounds: int) -> float:
        """The latest round's, in an average over `rounds`. Early policies improve fast, so it starts short."""
        return 1 / min(rounds, np.inf if self._first_round else 1 + int(state.rounds) / 8)

    def _earliness(self, state: State, rounds: float) -> float:
        """Falls from 1, through a half after `rounds`, quickly to 0."""
        return 1 / (1 + (int(state.rounds) / rounds) ** 4)

    def _amend(self, state: State, window: Window, dynamics: LearnedDynamics) -> Dynamics:
        """If nothing ends an episode, a policy with many actions can settle in a mishap's pose and live there."""
        weight = self._recipe.early_homing * max(0, 1 - 3 / self._actions.size)
        if not weight:
            return dynamics
        rounds = min(self._recipe.early_rounds / 2, _HOMING_ROUNDS)
        fading = self._earliness(state, rounds) * (not state.statistics.endings.any())
        return Homing(dynamics, dynamics.observation_scale.state(state.statistics.start.mean), weight * fading)

    def _optimise(self, state: State, window: Window, rng: np.random.Generator, rate: float) -> tuple[State, Row]:
        recipe = self._recipe
        beta = pooled_beta(state.branch_errors, recipe) if recipe.beta == "auto" else recipe.beta
        discount = recipe.gamma if recipe.objective == "actor-critic" else beta
        amend = partial(self._amend, state, window)
        dynamics, value_range = dynamics_for_agent(
            state, self._actions, self.label, recipe, discount, amend, self._reward_range, window.trap_reward
        )
        starts = self._states(state, window.starts(rng, recipe.agent_updates * recipe.batch_size))
        draws, normals = draw(rng, starts, self._actions.size + dynamics.noise_size, recipe)
        draws.uniform[:, round(window.branch_share * recipe.batch_size) :] = 1  # these particles always restart
        if (shown := window.demonstrations) is not None:
            rows = shown.take(rng.integers(len(shown), size=draws.uniform.size))
            pairs = cloning_data(rows, self._actions, state.statistics.observation_scale())
            draws = draws._replace(demonstrated=jax.tree.map(lambda a: a.reshape(*draws.uniform.shape, -1), pairs))
        if recipe.objective == "branched-return":
            actor, value = maximise_branched_return(
                state.agent.actor, dynamics, draws, normals, np.float32(beta), recipe
            )
            state, found = state._replace(agent=state.agent._replace(actor=actor)), {"branched_return": value}
        else:
            # Entropy keeps a safe but poor policy exploring; later it only holds a good one back.
            least_temperature = recipe.early_temperature * min(1, 3 / self._actions.size)
            least_temperature *= self._earliness(state, recipe.early_rounds)
            terms = Terms(
                np.float32(beta), value_range, np.float32(rate), np.float32(least_temperature), self._ball(state)
            )
            agent, particles, diagnostics = improve(
                state.agent, state.particles, dynamics, draws, normals, terms, recipe
            )
            state, found = state._replace(agent=agent, particles=particles), diagnostics._asdict()
        return jax.device_get((state, found | {"beta": beta}))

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
        proposal = Policy(state.agent.actor.weights, state.statistics.observation_scale())
        if recipe.acting_averaging > 1:
            proposal = blend(state.policy, proposal, self._weight(state, recipe.acting_averaging))
        return project(proposal, state.data_policy, centre, *inputs, self._radius(state))

    def _prepare_agent(self, state: State, window: Window) -> State:
        """Put the particles on real states. Give a policy that knows something already critics that know it too."""
        recipe, actor, scale = self._recipe, state.agent.actor, state.statistics.observation_scale()
        if self._first_round:  # the first new data may move the scale far, and the policy must act as before
            policy = state.policy.rescaled(scale)
            state = state._replace(policy=policy, averaged_policy=policy, data_policy=policy)
            actor = actor._replace(weights=policy.actor)
        rng = Phase.CLONE.rng(self._seed)
        starts = self._states(state, window.sample(rng, state.particles[..., 0].size))
        state = state._replace(particles=starts.reshape(state.particles.shape))
        for _ in range(FIRST_PASSES if self._clones_controller else 0):
            data = cloning_data(window.sample(rng, recipe.agent_updates * recipe.batch_size), self._actions, scale)
            actor = jax.device_get(
                clone(actor, *data, np.float32(CLONING_RATE / 3), np.float32(EXPLORING_STD), recipe)
            )
        is_blank = not self._first_round and self._ball(state) is None
        if is_blank:
            state = state._replace(data_policy=Policy(actor.weights, scale))
        state = state._replace(agent=state.agent._replace(actor=trainable(actor.weights)))
        if recipe.objective == "actor-critic" and (self._clones_controller or not is_blank):
            held = state.agent.actor, state.agent.log_temperature
            for _ in range(FIRST_PASSES):
                state, _ = self._optimise(state, window, rng, rate=0.0)
                state = state._replace(agent=state.agent._replace(actor=held[0], log_temperature=held[1]))
        return state

    def _states(self, state: State, rows: Transitions) -> Array:
        memory = self._actions.memory(rows["previous_action"])
        return agent_state(state.statistics.observation_scale(), rows["observation"], memory)


def _require_finite_fit(state: State) -> None:
    require_finite(state, "model", state.model.predictor(0))
    require_finite(state, "discriminator", state.discriminator)


def require_finite(state: State, part: str, arrays: object) -> None:
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(arrays)):
        raise LearningDiverged(
            f"The {part} or its loss was not finite in round {state.rounds + 1}. The run keeps the last good "
            "policy. Check any reward_fn for NaN in its value or slope, or lower the learning rates in config.toml."
        )
