"""On systems that can be solved exactly: no bound is violated, tight ones are attained, false ones fail."""

from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

import bellflow
from bellflow import bound
from bellflow.config import Recipe
from bellflow.learning.dynamics import Imagined
from bellflow.learning.improvement import Terms, improve, new_actor_critic
from bellflow.learning.rollouts import draw
from bellflow.theory import demonstrations, distances
from bellflow.theory.branch_length import BETA_GRID, largest_beta_measured
from bellflow.theory.intervals import betting_interval, episode_score, model_assisted_interval, t_interval
from bellflow.theory.linear import LinearPolicy, LinearSystem, double_integrator
from bellflow.theory.occupancy import bellman_flow, branch_weight, occupancy
from bellflow.theory.tabular import TabularSystem, measure_errors
from bellflow.training.sampling import truncate


def random_problem(seed):
    """Sharp and smooth systems, with errors from tiny to large."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(2, 6), rng.integers(1, 4)
    sharpness, error = rng.choice([0.05, 1]), 10 ** rng.uniform(-3, 0)

    def near_pair(*shape):
        first, other = (rng.dirichlet(np.full(shape[-1], sharpness), shape[:-1]) for _ in range(2))
        return first, (1 - error) * first + error * other

    real, model = near_pair(states, actions, states)
    system = TabularSystem(real, rng.uniform(-1, 2, (states, actions)), near_pair(states)[0])
    gamma = rng.choice([0.5, 0.9, 0.99])
    return system, replace(system, transitions=model), *near_pair(states, actions), gamma, gamma * rng.random()


def one_action(chain, rewards):
    chain = np.array(chain, float)
    return TabularSystem(chain[:, None], np.array(rewards, float)[:, None], np.eye(len(chain))[0])


@pytest.mark.parametrize("first_seed", range(0, 300, 50))
def test_no_tabular_bound_is_violated(first_seed):
    for seed in range(first_seed, first_seed + 50):
        real, model, data_policy, policy, gamma, beta = random_problem(seed)
        e = measure_errors(real, model, data_policy, policy, gamma, beta)
        rho = real.occupancy(data_policy, gamma)
        (real_data, real_new), (model_data, model_new) = (
            [system.expected_return(pi, gamma) for pi in (data_policy, policy)] for system in (real, model)
        )
        branched_gap = real_new - model.branched_return(policy, rho, gamma, beta)
        shift = distances.total_variation(rho, real.occupancy(data_policy, beta, rho))
        pairs = [(real.occupancy(pi, gamma)[:, None] * pi).ravel() for pi in (data_policy, policy)]
        flowed = bellman_flow(rho, model.chain(data_policy), real.start, gamma)
        visits = [real.start @ np.linalg.matrix_power(real.chain(data_policy), t) for t in range(30)]
        step_errors = (data_policy * distances.total_variation(real.transitions, model.transitions)).sum(1)
        profile = np.array(visits) @ (step_errors + distances.total_variation(data_policy, policy))

        g = {"gamma": gamma, "span": e.span}
        b = g | {"beta": beta, "eps_pi": e.eps_pi}
        policy_gap, model_gap, gap = real_data - real_new, real_data - model_data, real_new - model_new
        checks = [
            (
                distances.total_variation(rho, model.occupancy(data_policy, gamma)),
                bound("lemma1", residual=distances.total_variation(rho, flowed), modulus=gamma),
            ),
            (policy_gap, bound("lemma2", tv=min(distances.total_variation(*pairs), 1), **g)),
            (shift, bound("lemma3_exact", gamma=gamma, beta=beta)),
            (bound("lemma3_exact", gamma=gamma, beta=beta), bound("lemma3_printed", gamma=gamma, beta=beta)),
            (e.eps_m_w, e.eps_m * bound("branch_ratio", gamma=gamma, beta=beta)),
            (policy_gap, bound("theorem1", eps_pi=e.eps_pi, **g)),
            (model_gap, bound("theorem2", eps_m=e.eps_m, **g)),
            (policy_gap, bound("corollary2", js=e.js, **g)),
            (gap, bound("corollary3", eps_m=e.eps_m, eps_pi=e.eps_pi, eps_pi_model=e.eps_pi_model, **g)),
            (branched_gap, bound("corollary4", eps_m=e.eps_m_w, eps_pi_model=e.eps_pi_model_branch, **b)),
            (branched_gap, bound("corollary4", eps_m=e.eps_m, eps_pi_model=e.eps_pi_model_branch, **b)),
            (gap, bound("eq5", gamma=gamma, r_max=2, eps_m=e.eps_m_max, eps_pi=e.eps_pi_max)),
            (gap, bound("master", m=e.m_value, eps_pi=e.eps_pi, **g)),
            (gap, bound("sharp_tv", eps_m=e.eps_m, eps_pi=e.eps_pi, **g)),
            (gap, bound("sharp_max_tv", eps_max=e.eps_m_max, **g)),
            (gap, bound("sharp_profile", errors=profile, infinite=True, **g)),
            (branched_gap, bound("sharp_branched", m_beta=e.m_value_branch, eps_pi_w=e.eps_pi_w, **b)),
        ]
        if np.isfinite(e.kl_pi + e.kl_m):
            low, high = bound(
                "sharp_kl_interval", gamma=gamma, r_min=-1, r_max=2, model_return=model_data, kl_m=e.kl_m
            )
            checks += [
                (policy_gap, bound("corollary1", kl_pi=e.kl_pi, **g)),
                (policy_gap, bound("sharp_kl_policy", kl_pi=e.kl_pi, **g)),
                (model_gap, bound("sharp_kl_model", kl_m=e.kl_m, **g)),
                (real_data - (low + high) / 2, (high - low) / 2),
            ]
        for index, (quantity, limit) in enumerate(checks):
            assert abs(quantity) <= limit + 1e-6, (seed, index)


@pytest.mark.parametrize("seed", range(40))
def test_no_distance_bound_is_violated(seed):
    rng = np.random.default_rng(seed)
    a, b, gain, sigma = rng.uniform([0.5, 0.05, 0.2, 0.05], [1.0, 0.3, 1, 1])
    error, gamma = rng.normal(0, 10 ** rng.uniform(-4, -1.5), 2), rng.choice([0.5, 0.8, 0.9])
    real, model = (LinearSystem(np.array([[a + da]]), np.array([[b + db]])) for da, db in ((0, 0), error))
    policy, steps, beta = LinearPolicy(np.array([[gain]]), sigma), 300, 0.6 * gamma
    time, variances = np.arange(steps), real.covariances(policy, steps)[:, 0, 0]
    # The one-step error is Gaussian with mean 0.
    mean_errors = np.sqrt(2 / np.pi * ((error[0] - error[1] * gain) ** 2 * variances + (error[1] * sigma) ** 2))
    eps, eps_w = (
        (1 - gamma) * gamma**time @ mean_errors,
        branch_weight(gamma=gamma, beta=beta, t=time) @ mean_errors,
    )
    gap = real.expected_return(policy, gamma) - model.expected_return(policy, gamma)
    from_each_step = [replace(model, start_std=v**0.5).expected_return(policy, beta, 60) for v in variances[:120]]
    branched_gap = real.expected_return(policy, gamma) - (1 - beta) * gamma ** time[:120] @ from_each_step

    (l_s, l_a), l_r = model.lipschitz(), model.reward_lipschitz
    eta = bound("lemma4_eta", l_s=l_s, l_a=l_a, l_mu=gain, l_sigma=0, dim_a=1)
    lam = bound("lam_gaussian", l_mu=gain, sigma_min=sigma)
    contracting = {"gamma": gamma, "l_r": l_r, "l_mu": gain, "l_sigma": 0, "dim_a": 1, "eta": eta}
    smooth = {"gamma": gamma, "span": 1, "l_r": l_r, "lam": lam, "l_s": l_s}
    branched = {"beta": beta, "span": 1, "eps_pi": 0, "eps_pi_model": 0, "eps_l2": eps_w}
    spreads = [np.sqrt(system.covariances(policy, steps)[:, 0, 0]) for system in (real, model)]
    w1 = (1 - gamma) * gamma**time @ np.abs(np.subtract(*spreads)) * np.sqrt(2 / np.pi)  # each step coupled
    closed_loop = abs(model.a - model.b * gain).item()
    limits = [
        bound("lemma5", gamma=gamma, l_r=l_r, w1=w1),
        bound("sharp_l2", gamma=gamma, span=1, k=l_r, eta=eta, eps_l2=eps, eps_pi=0),
        bound("sharp_l2", gamma=gamma, span=1, k=l_r, eta=closed_loop, eps_l2=eps, eps_pi=0),
        bound("eq6_corrected", gamma=gamma, l_v=l_r / (1 - gamma * closed_loop), eps_l2=eps, delta=0, diam_s=1),
        bound("theorem4_linear", eps_l2=eps, **smooth),
        bound("theorem4_sqrt", eps_l2=eps, **smooth),
        bound("theorem3", eps_l2=eps, **contracting) if gamma * eta < 1 else np.inf,
    ]
    assert abs(gap) <= min(limits)
    assert abs(branched_gap) <= min(
        bound("corollary5", **contracting, **branched), bound("corollary6", **smooth | branched)
    )


def test_theorem2_is_attained_and_the_uniform_form_fails_for_averages():
    real = one_action([[0, 1, 0], [0, 1, 0], [0, 0, 1]], [0, 1, 0])
    model, policy = one_action([[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]], [0, 1, 0]), np.ones((3, 1))
    gap = real.expected_return(policy, 0.99) - model.expected_return(policy, 0.99)
    eps_m = measure_errors(real, model, policy, policy, 0.99, 0).eps_m
    assert gap == pytest.approx(bound("theorem2", gamma=0.99, span=1, eps_m=eps_m)) == pytest.approx(49.5)
    assert bound("sharp_max_tv", gamma=0.99, span=1, eps_max=eps_m) == pytest.approx(33.1, abs=0.05)


def test_theorem1_is_attained():
    moves = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
    system = TabularSystem(moves, np.array([[1.0, 0], [1, 1], [0, 0]]), np.eye(3)[0])
    expert, other = np.tile([1.0, 0], (3, 1)), np.array([[0.7, 0.3], [1, 0], [1, 0]])
    eps_pi = measure_errors(system, system, expert, other, 0.9, 0).eps_pi
    gap = system.expected_return(expert, 0.9) - system.expected_return(other, 0.9)
    assert gap == pytest.approx(bound("theorem1", gamma=0.9, span=1, eps_pi=eps_pi))


def test_the_exact_lemma3_is_attained_by_a_chain_that_never_repeats():
    chain = np.eye(400, k=1)
    chain[-1, -1] = 1
    rho = occupancy(chain, np.eye(400)[0], 0.9)
    branched = occupancy(chain, rho, 0.85)
    assert branched[:50] == pytest.approx(branch_weight(gamma=0.9, beta=0.85, t=np.arange(50)))
    assert distances.total_variation(rho, branched) == pytest.approx(bound("lemma3_exact", gamma=0.9, beta=0.85))
    assert bound("lemma3_printed", gamma=0.9, beta=0.85) > 1


def test_theorem4_as_printed_is_false_when_the_action_set_is_roomy():
    # Actions in [-1, 1]^20 with density (1 + s sign(a_1)) / 2^20, reward 1{a_1 > 0}. Only a_1's sign matters.
    policy, rewards = np.array([[0.5, 0.5], [0, 1]]), np.array([[0.0, 1], [0, 1]])
    real, model = (TabularSystem(np.tile(np.eye(2)[to], (2, 2, 1)), rewards, np.eye(2)[0]) for to in (1, 0))
    gap = real.expected_return(policy, 0.9) - model.expected_return(policy, 0.9)
    printed = 10**2.5 * np.sqrt(2 * 2.0**-20 * 2 * np.sqrt(20))
    assert (gap, printed) == pytest.approx((4.5, 1.31), abs=0.005)
    assert gap <= bound("theorem4_linear", gamma=0.9, span=1, l_r=0, lam=0.5, l_s=0, eps_l2=1)


def test_corollary5_as_printed_goes_negative_without_its_hypothesis():
    assert pytest.approx(-1.25) == 0.9 / 0.09 + 0.9 * 0.01 / (0.01 * (1 - 0.9 * 1.2))
    with pytest.raises(bellflow.HypothesisError, match="eta < 1"):
        bound(
            "corollary5", gamma=0.99, beta=0.9, span=1, eps_pi=0, eps_pi_model=0,
            l_r=1, l_mu=0, l_sigma=0, dim_a=1, eta=1.2, eps_l2=0.01,
        )  # fmt: skip


def test_eq6_as_quoted_is_false():
    places = np.array([0, 0.5, 1])
    rewards = np.tile(100 * places[:, None], 2)
    real = TabularSystem(np.eye(3)[[[0, 1], [2, 2], [2, 2]]], rewards, np.eye(3)[0])
    model = replace(real, transitions=np.eye(3)[[[0, 1], [1, 1], [2, 2]]])
    data_policy, policy = (np.array([[1 - leave, leave], [1, 0], [1, 0]]) for leave in (1e-6, 0.5))
    gap = real.expected_return(policy, 0.9) - model.expected_return(policy, 0.9)
    l_v = np.abs(np.diff(model.values(policy, 0.9)) / 0.5).max()
    eps_l2 = 0.5 * real.occupancy(data_policy, 0.9)[1]
    delta = real.occupancy(policy, 0.9) @ np.sqrt(distances.kullback_leibler(policy, data_policy))
    assert (gap, 9 * l_v * eps_l2 + 2 * 81 * delta) == pytest.approx((368, 73), abs=0.5)
    assert gap <= bound("eq6_corrected", gamma=0.9, l_v=l_v, eps_l2=eps_l2, delta=delta, diam_s=1)


def test_eq7_is_false_with_eq5s_constants():
    real = TabularSystem(np.eye(2)[[[0, 0], [1, 1]]], np.array([[0.0, 0], [1, 1]]), np.eye(2)[0])
    model = replace(real, transitions=np.eye(2)[[[0, 1], [1, 1]]])
    data_policy, policy = np.tile([1.0, 0], (2, 1)), np.tile([0, 1.0], (2, 1))
    assert measure_errors(real, model, data_policy, policy, 0.9, 0).eps_m == 0
    gap = real.expected_return(policy, 0.9) - model.expected_return(policy, 0.9)
    assert (gap, -2 * (0.9**101 / 0.01 + 0.9**100 / 0.1)) == pytest.approx((-9, -0.005), abs=0.001)


@pytest.mark.parametrize("seed", range(5))
def test_the_flow_contracts_in_tv_and_in_w1(seed):
    rng = np.random.default_rng(seed)
    chain, (start, p, q) = rng.dirichlet(np.ones(5), 5), rng.dirichlet(np.ones(5), 3)
    after = distances.total_variation(*(bellman_flow(rho, chain, start, 0.9) for rho in (p, q)))
    assert after <= 0.9 * distances.total_variation(p, q)
    assert bellman_flow(occupancy(chain, start, 0.9), chain, start, 0.9) == pytest.approx(
        occupancy(chain, start, 0.9)
    )

    system, gain, (starts, x, y) = double_integrator(0.3), rng.normal(size=(1, 2)), rng.normal(size=(3, 20, 2))
    flowed = [np.vstack([starts, system.mean_step(points, -points @ gain.T)]) for points in (x, y)]
    weights, (l_s, l_a) = np.repeat([0.1 / 20, 0.9 / 20], 20), system.lipschitz()
    eta = bound("lemma4_eta", l_s=l_s, l_a=l_a, l_mu=np.linalg.norm(gain), l_sigma=0, dim_a=1)
    assert distances.wasserstein(*flowed, weights, weights) <= 0.9 * eta * distances.wasserstein(x, y)


def test_distances_have_their_known_values():
    p, q, points = [0.5, 0.5, 0], [0.25, 0.25, 0.5], np.random.default_rng(0).normal(size=(30, 2))
    assert distances.total_variation(p, q) == 0.5
    assert (distances.kullback_leibler(p, q), distances.kullback_leibler(q, p)) == pytest.approx(
        (np.log(2), np.inf)
    )
    assert distances.jensen_shannon(p, q) == pytest.approx(jensenshannon(p, q) ** 2)
    assert distances.wasserstein(points, points + np.array([3, 4])) == pytest.approx(5)
    assert distances.wasserstein(*points.T) == pytest.approx(stats.wasserstein_distance(*points.T))
    assert distances.gaussian_tv([2.0], [[4.0]]) == pytest.approx(2 * stats.norm.cdf(0.5) - 1)
    with pytest.raises(bellflow.UsageError, match="sum to 1"):
        distances.total_variation([1, 1], [0, 1])


@pytest.mark.parametrize("name", ["LinearGaussian", "DoubleIntegrator"])
def test_the_environments_earn_their_exact_returns(name):
    env = gymnasium.make(f"bellflow/{name}-v0", action_limit=100, max_episode_steps=15)
    system = env.unwrapped.system
    policy, returns = LinearPolicy(np.ones(system.b.T.shape)), np.zeros(1000)
    for seed in range(len(returns)):
        state, _ = env.reset(seed=seed)
        for time in range(15):
            state, reward, *_ = env.step(-policy.gain @ state)
            returns[seed] += 0.9**time * reward
    low, high = t_interval(x=returns, alpha=0.001)
    assert low < system.expected_return(policy, 0.9, 15) < high


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExactChain:
    """A finite chain as the trainer's dynamics. The state is its number; the last state ends the episode."""

    cumulative: jax.Array
    noise_size = 1

    def step(self, state, command, noise, pick):
        reached = (jax.scipy.stats.norm.cdf(noise) > self.cumulative[state[:, 0].astype(int)]).sum(1)
        alive = (reached < len(self.cumulative) - 1).astype(float)
        return Imagined(reached[:, None].astype(float), 0 * alive, alive, 0 * alive)


def test_the_trainers_particles_converge_to_the_exact_branched_occupancy():
    rng, gamma, beta = np.random.default_rng(0), 0.7, 0.8
    recipe = Recipe(gamma=gamma, late_step_weight=0, batch_size=4096, agent_width=2, horizon=1)
    real_chain, model_chain = np.eye(5)[[1, 2, 3, 3, 4]], rng.dirichlet(np.full(5, 0.5), 5)
    real_episode = np.zeros(40, [("step", int), ("state", np.float32)])
    real_episode["step"], real_episode["state"] = np.arange(40), np.arange(40).clip(max=3)

    starts = truncate(real_episode, recipe, episodes_end=True).sample(
        rng, recipe.agent_updates * recipe.batch_size
    )["state"]
    _, particles, _ = improve(
        new_actor_critic(rng, 1, 1, recipe), np.zeros((4, recipe.batch_size, 1), np.float32),
        ExactChain(jnp.cumsum(model_chain, 1)), *draw(rng, starts, 2, recipe),
        Terms(beta, jnp.array([-1.0, 1]), 1e-3, 0.1), recipe,
    )  # fmt: skip
    model_chain[-1] = np.eye(5)[-1]
    live = occupancy(model_chain, occupancy(real_chain, np.eye(5)[0], gamma), beta)[:-1]
    shares = np.bincount(np.ravel(particles).astype(int)) / particles.size
    assert distances.total_variation(shares, live / live.sum()) < 0.015


def test_the_betting_interval_covers_rare_disasters_that_the_t_interval_misses():
    samples = (np.random.default_rng(0).random((300, 20)) > 0.02).astype(float)
    assert (
        np.mean([low <= 0.98 <= high for low, high in (betting_interval(x=x, lo=0, hi=1) for x in samples)]) >= 0.95
    )
    assert np.mean([low <= 0.98 <= high for low, high in (t_interval(x=x) for x in samples)]) < 0.5


def test_the_episode_score_is_unbiased_for_any_critic():
    # One state, two steps, and every sequence of actions weighed by its chance.
    acting, evaluated, rewards, q = np.array([[0.3, 0.7], [0.8, 0.2], [1.0, -2], [5.0, 9]])
    mean = 0.0
    for actions in map(list, np.ndindex(2, 2)):
        values, ratios = [evaluated @ q] * 2 + [0], (evaluated / acting)[actions]
        mean += acting[actions].prod() * episode_score(
            gamma=0.9, rewards=rewards[actions], q=q[actions], v=values, ratios=ratios
        )
    assert mean == pytest.approx(1.9 * evaluated @ rewards)


@pytest.mark.parametrize(("skill", "narrower"), [(1, 4), (0, 1), (-1, 1)])
def test_a_model_narrows_the_interval_only_as_far_as_it_is_good(skill, narrower):
    rng, covered, ratios = np.random.default_rng(0), [], []
    for _ in range(400):
        luck = rng.normal(size=1010)
        believed = 5 + skill * luck + (skill == 0) * rng.normal(size=1010)
        real, sampled = luck[:10] + rng.normal(0, 0.1, 10), believed[10:] + rng.normal(0, 0.1, 1000)
        low, high = model_assisted_interval(real, believed[:10], believed[10:], sampled)
        covered.append(low <= 0 <= high)
        ratios.append(np.ptp(t_interval(x=real)) / (high - low))
    assert np.mean(covered) >= 0.9 and min(ratios) >= 1 and np.median(ratios) >= narrower


def test_the_measured_beta_is_the_largest_within_tolerance():
    assert largest_beta_measured(np.zeros((5, 50)), 0.995, 0.02) == BETA_GRID[-1]
    assert largest_beta_measured(np.zeros((5, 50)), 0.9, 0.02) == 0.88
    # An error of 0.002 k gives Y = 0.002 beta / (1 - beta), which passes 0.02 at beta = 0.909.
    assert largest_beta_measured(np.tile(0.002 * np.arange(400), (5, 1)), 0.995, 0.02) == 0.9
    assert largest_beta_measured(np.tile(-0.002 * np.arange(400), (5, 1)), 0.995, 0.02) == 0.9


def test_the_papers_claims_hold_on_exact_systems():
    horizons, curves = demonstrations.error_against_horizon()
    assert np.polyfit(np.log(horizons), np.log(curves["exact gap"]), 1)[0] == pytest.approx(2, abs=0.05)
    _, curves = demonstrations.error_against_branch_length()
    assert (np.diff(curves["exact gap"]) > 0).all() and curves["exact gap"][0] < curves["unbranched gap"][0] / 100
    assert (curves["exact gap"] <= curves["sharp_branched"]).all()
    for _, curves in (demonstrations.modulus_against_beta(), demonstrations.modulus_against_interval()):
        assert (curves["exact modulus"] <= curves["Lemma 4"]).all()
        assert curves["Lemma 4"][1] < 1 < curves["exact modulus"][-1]
    assert Path(bellflow.claims()).read_bytes().startswith(b"\x89PNG")
