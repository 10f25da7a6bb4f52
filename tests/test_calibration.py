"""The noise that the agent meets, and the states that it starts from."""

import jax.numpy as jnp
import numpy as np
import pytest

import bellflow
from bellflow.config import Recipe
from bellflow.io.journal import record_dtype
from bellflow.io.labelling import Labeller
from bellflow.learning.calibration import noise_mixer, with_misses
from bellflow.training.agent_view import dynamics_for_agent
from bellflow.training.sampling import truncate
from bellflow.types import Sizes, UserFunctions
from tasks import QUICK, Slider

MOMENTS = np.array([[4, -1.5], [-1.5, 1]])


@pytest.mark.parametrize("seed", range(3))
def test_the_moments_approach_those_of_the_misses(seed):
    rng, moments, deviations = np.random.default_rng(seed), np.eye(2), np.array([1e-3, 10])
    for _ in range(100):
        means = rng.normal(size=(1, 50, 2))
        changes = means[0] + deviations * rng.multivariate_normal([0, 0], MOMENTS / 4, 50)
        moments = with_misses(moments, changes, means, deviations)
    assert moments == pytest.approx(MOMENTS / 4, abs=0.1)


def test_a_surprise_is_capped_and_an_unknown_step_is_passed_over():
    changes, means = np.array([[1e6, 0], [np.nan, np.nan]]), np.zeros((3, 2, 2))
    kept = np.exp(-1 / 1_000)
    assert with_misses(np.eye(2), changes, means, 1) == pytest.approx(np.diag([kept + (1 - kept) * 18, kept]))
    assert (with_misses(MOMENTS, changes[1:], means[:, 1:], 1) == MOMENTS).all()


def test_an_ignored_column_takes_no_noise_and_a_repeated_one_does_no_harm():
    mixer = noise_mixer(np.ones((3, 3)), ignored=np.array([1]))
    assert len(mixer) == 2
    assert mixer.T @ mixer == pytest.approx(np.outer([1, 0, 1], [1, 0, 1]), abs=2e-3)


def test_the_agents_steps_scatter_as_the_model_missed(slider_agent):
    interface, recipe = slider_agent.run.interface, Recipe(range_margin=0)
    label = Labeller(interface, UserFunctions())

    def scatter(moments):
        state = slider_agent.state._replace(miss_moments=moments)
        dynamics, _ = dynamics_for_agent(state, interface.actions, label, recipe, 0.9, lambda same: same)
        still, *moved = dynamics.step(jnp.zeros((3, 2)), jnp.zeros((3, 1)), jnp.eye(3, 2, -1), 0).next_state[:, 0]
        return np.linalg.norm(np.array(moved) - still)

    assert scatter(MOMENTS) == pytest.approx(2 * scatter(None), rel=1e-2)


def test_a_sudden_disturbance_raises_the_noise():
    class Shaken(Slider):
        steps, rng = 0, np.random.default_rng(0)

        def step(self, action):
            self.steps += 1
            return super().step(action + (self.steps > 350) * self.rng.choice([-1, 1]))

    sizes = {}
    bellflow.train(
        Shaken(),
        steps=400,
        simulator=True,
        callback=lambda at: sizes.update({at.steps: at.agent.state.miss_moments[0, 0]}),
        **QUICK,
    )
    assert sizes[400] > sizes[350] + 0.5


@pytest.mark.parametrize(("episodes_end", "share"), [(False, 0.3 + 0.7 * 0.1), (True, 0.1)])
def test_starts_favour_openings_until_an_episode_terminates(episodes_end, share):
    rows = np.zeros(2_000, record_dtype(Sizes(1, 1, 1, 0)))
    rows["step"] = np.arange(2_000) % 500
    window = truncate(rows, Recipe(recent_starts=False, late_step_weight=1), episodes_end)
    starts = window.starts(np.random.default_rng(0), 20_000)
    assert (starts["step"] < 50).mean() == pytest.approx(share, abs=0.01)


def test_a_window_with_no_opening_still_gives_starts():
    rows = np.zeros(500, record_dtype(Sizes(1, 1, 1, 0)))
    rows["step"] = np.arange(500)
    assert truncate(rows, Recipe(window=100), False).starts(np.random.default_rng(0), 50)["step"].min() >= 400


def test_rows_that_follow_no_branch_are_real_states():
    agent = bellflow.train(Slider(), steps=200, simulator=True, **QUICK)
    real = agent.state.statistics.observation_scale().state(agent.transitions()["observation"])[:, 0]
    is_real = np.isin(agent.state.particles[..., 0], real)
    branching = round(0.6 * QUICK["batch_size"])
    assert is_real[:, branching:].all() and not is_real[:, :branching].all()
