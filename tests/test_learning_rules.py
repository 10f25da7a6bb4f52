"""The pure pieces of learning, against independent formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bellflow.config import Recipe
from bellflow.learning.branching import flow
from bellflow.learning.dynamics import Imagined
from bellflow.learning.networks import Layer, Network, forward, new_network
from bellflow.learning.optimiser import descend, trainable
from bellflow.learning.policy import Gaussian, Policy, new_actor
from bellflow.learning.rollouts import with_even_gradients
from bellflow.learning.scaling import STATE_LIMIT, Moments, Statistics, Steps
from bellflow.learning.spectral import certified_lipschitz
from bellflow.learning.trust_region import project
from bellflow.types import Sizes

seeds = pytest.mark.parametrize("seed", range(5))


@seeds
def test_running_moments_equal_those_of_all_the_rows(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(200, 4)) * [1e-9, 1, 1e9, 0] + [0, 1e8, 0, 0.1]
    moments = Moments.empty(4)
    for chunk in np.split(rows, np.sort(rng.integers(200, size=6))):
        moments = moments.including(chunk)
    np.testing.assert_allclose(moments.scale().std[:3], rows.std(0)[:3], rtol=1e-6)
    assert moments.scale().gain[3] == 0


@seeds
def test_the_commands_density_follows_the_change_of_variables(seed):
    mean, log_std, noise = np.random.default_rng(seed).normal(0, 0.7, (3, 4))
    command, log_density = Gaussian(mean, log_std).sample(noise)
    expected = stats.norm.logpdf(np.arctanh(command), mean, np.exp(log_std)) - np.log(1 - command**2)
    assert log_density == pytest.approx(expected.sum())


def test_the_density_is_finite_at_the_bounds():
    log_density, slope = jax.value_and_grad(lambda mean: Gaussian(mean, 0 * mean).sample(0 * mean)[1])(
        jnp.array([50.0])
    )
    assert log_density == pytest.approx(100 - np.log(4 * np.sqrt(2 * np.pi)))
    assert slope == pytest.approx(2)


def test_kl_matches_quadrature():
    first, second = stats.norm(0.3, 0.5), stats.norm(-0.2, 1.5)
    expected = first.expect(lambda x: first.logpdf(x) - second.logpdf(x))
    assert Gaussian(np.array(0.3), np.log(0.5)).kl(Gaussian(-0.2, np.log(1.5))) == pytest.approx(expected)


@seeds
def test_jax_agrees_with_numpy_in_value_and_slope(seed):
    rng = np.random.default_rng(seed)
    network, x, direction = new_network(rng, [3, 8, 8], [1], 1.0), rng.normal(size=3), rng.normal(size=3)

    def output(x):
        return forward(network, x, residual=True, normalise=True)[0].sum()

    value, slope = jax.jvp(output, [jnp.asarray(x)], [jnp.asarray(direction)])
    assert value == pytest.approx(output(x), abs=1e-5)
    assert slope == pytest.approx((output(x + 1e-6 * direction) - output(x - 1e-6 * direction)) / 2e-6, abs=1e-4)


def test_adam_takes_its_textbook_steps():
    state = descend(trainable(jnp.array(1.0)), jnp.array(5.0), 0.1, weight_decay=0.5)
    assert state.weights == pytest.approx(1 - 0.05 - 0.1, rel=1e-4)
    direction = (0.09 * 5 - 0.1) / 0.19 / np.sqrt((0.000999 * 25 + 0.001) / 0.001999)
    assert descend(state, jnp.array(-1.0), 0.1).weights == pytest.approx(0.85 - 0.1 * direction, rel=1e-4)


@seeds
def test_projection_ends_just_inside_the_ball(seed):
    rng = np.random.default_rng(seed)
    observations, no_memory = rng.normal(size=(64, 3)), np.zeros((64, 0))
    centre = Policy(new_actor(rng, 3, 2, Recipe(agent_width=8)), Moments.empty(3).including(observations).scale())
    far = Policy(new_network(rng, [3, 8, 8], [2, 2], 1.0), Moments.empty(3).including(2 * observations).scale())
    policy, distance = project(far, centre, centre(observations, no_memory), observations, no_memory, 0.02)
    assert distance == pytest.approx(
        centre(observations, no_memory).kl(policy(observations, no_memory)).sum(-1).mean()
    )
    assert 0.016 < distance <= 0.02
    assert project(far, centre, centre(observations, no_memory), observations, no_memory, 1e9)[0] is far


def statistics_of(columns, is_robust=False):
    before, after = columns[:-1], columns[1:]
    nothing = np.zeros((len(before), 1))
    steps = Steps(
        before, nothing, after, np.hstack([after - before, nothing]), np.tile(nothing, 2), nothing[:, 0] > 0
    )
    size = columns.shape[1]
    sizes = Sizes(observation=size, action=1, memory=0, sensed=size)
    return Statistics.empty(sizes, True, is_robust).including(steps, before)


@pytest.mark.parametrize(("count", "factor"), [(0, 1), (1, 1), (16, 4)])
@seeds
def test_impulses_share_the_variance_of_one_column_and_nothing_else_is_damped(seed, count, factor):
    rng = np.random.default_rng(seed)
    noise, goal = rng.normal(size=2_000), np.repeat(rng.normal(size=40), 50)
    impulses = 1e3 + 50 * (rng.random((2_000, count)) < 0.1)
    statistics = statistics_of(np.column_stack([noise, noise.cumsum(), goal, impulses]))
    expected = [1, 1, 1, *[factor] * count]
    assert statistics.observation_scale().std / statistics.observation.scale().std == pytest.approx(expected)
    assert statistics.outcome_scale().scale.std[:-1] / statistics.outcome.scale().std[:-1] == pytest.approx(
        expected
    )


def test_only_a_row_with_an_outlying_gradient_is_shortened():
    slopes = np.array([[1, 0], [0, -1], [2, 0], [12, 16]], np.float32)  # the mean length is 6
    gradient = jax.grad(lambda rows: (with_even_gradients(rows, 2.0) * slopes).sum())(jnp.zeros((4, 2)))
    np.testing.assert_allclose(gradient, [[1, 0], [0, -1], [2, 0], [7.2, 9.6]], rtol=1e-6)


def test_a_linear_path_is_exact_far_from_the_data_and_so_is_its_certificate():
    layers = [Layer(np.array([[weight]]), np.zeros(1)) for weight in (-2.0, 0.0, 3.0)]
    network = Network(tuple(layers[:2]), (layers[2],)).with_linear_first()
    assert forward(network, np.array([[-100.0], [100.0]]), residual=True)[0].tolist() == [[600], [-600]]
    assert certified_lipschitz(network, np.ones(1), np.ones(1), residual=True) == pytest.approx(6)


@seeds
def test_only_a_column_with_long_tails_is_scaled_by_its_quartiles(seed):
    rng = np.random.default_rng(seed)
    normal, bulk = rng.normal(size=(2, 1_500))
    overturned, impulse = np.where(rng.random(1_500) < 0.1, 10, bulk), 5.0 * (rng.random(1_500) < 0.1)
    columns = np.column_stack([normal, impulse, np.ones(1_500), overturned])
    robust, plain = (statistics_of(columns, is_robust).observation_scale() for is_robust in (True, False))
    np.testing.assert_array_equal(np.array(robust)[:, :3], np.array(plain)[:, :3])
    assert robust.std[3] == pytest.approx(stats.iqr(overturned[:-1]) / 1.1)


@seeds
def test_the_robust_scale_takes_no_real_value_out_of_range(seed):
    columns = np.random.default_rng(seed).standard_t([1, 2, 3, 5], (5_000, 4)).clip(-40, 25)
    robust, plain = (
        np.abs(statistics_of(columns, is_robust).observation_scale().standardise(columns)).max(0)
        for is_robust in (True, False)
    )
    assert (robust <= np.maximum(plain, STATE_LIMIT) * (1 + 1e-6)).all() and (robust > plain).any()


@pytest.mark.parametrize("stride", [1, 4, 16])
@pytest.mark.parametrize("beta", [0, 0.5, 0.985])
def test_branches_keep_their_mean_length_whatever_the_stride(stride, beta):
    rows = 200_000
    ones = np.ones((stride, rows), np.float32)
    steps = Imagined(next_state=ones[..., None], reward=ones, survival=ones, end_value=ones)
    chance = float(flow(steps, np.zeros((rows, 1)), (np.arange(rows) + 0.5) / rows, beta).mean())
    assert stride * chance / (1 - chance) == pytest.approx(beta / (1 - beta), rel=1e-3)


def test_a_branch_restarts_if_its_episode_ends_anywhere_in_the_stride():
    reached, survival = np.arange(1.0, 7).reshape(2, 3, 1), np.array([[1.0, 0, 1], [1, 1, 0]])
    steps = Imagined(reached, survival, survival, survival)
    assert flow(steps, np.zeros((3, 1)), np.full(3, 0.1), 0.9).ravel().tolist() == [4, 0, 0]
