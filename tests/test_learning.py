"""Whole runs on tasks whose right answers are known."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import bellflow
from bellflow.learning.improvement import values
from bellflow.training.learner import FIRST_PASSES, Learner
from tasks import QUICK, Cliff, Noisy, Slider

POSITIONS = np.column_stack([np.linspace(-0.9, 0.9, 7), np.full(7, 7.0)])
BEST_ACTIONS = (-4 * POSITIONS[:, :1]).clip(-1, 1)


def train(env, steps=800, **settings):
    return bellflow.train(env, steps=steps, simulator=True, **QUICK | settings)


def critic_value(agent, observation):
    """The critics' mean value of action 0, in the task's units."""
    state = agent.run.load_state()
    centre, unit = state.statistics.reward_units(bool(state.statistics.endings[0]))
    standard = state.statistics.observation_scale().state(np.array([observation]))
    value = values(state.agent.critics.weights, jnp.asarray(standard), jnp.zeros((1, 1))).mean()
    return float(value) * unit + centre / (1 - agent.config.gamma)


class Counter(Slider):
    """Reward 1 a step, with a time limit of 3."""

    def __init__(self, terminates):
        super().__init__(length=3)
        self.terminates = terminates

    def observe(self):
        return np.array([self.time, 7.0])

    def reward(self):
        return 1.0

    def is_over(self):
        return self.terminates and self.time == 3


def test_the_policy_and_the_model_are_right_on_the_slider(slider_agent):
    # So early in a run, the entropy bonus still holds the actions back from their bounds.
    np.testing.assert_allclose(slider_agent.act(POSITIONS), BEST_ACTIONS, atol=0.3)
    step = slider_agent.model.predict(POSITIONS, BEST_ACTIONS / 2)
    expected = POSITIONS[:, 0] + BEST_ACTIONS[:, 0] / 8
    np.testing.assert_allclose(step.next_observation[:, 0], expected, atol=0.01)
    np.testing.assert_array_equal(step.next_observation[:, 1], 7.0)
    np.testing.assert_allclose(step.reward, -(expected**2), atol=0.05)
    assert not step.terminated.any()
    assert slider_agent.model.predict([30.0, 7.0], [0.0]).uncertainty > 10 * step.uncertainty.max()


def test_without_the_early_entropy_floor_the_policy_is_nearer_the_best():
    np.testing.assert_allclose(train(Slider(), early_rounds=1).act(POSITIONS), BEST_ACTIONS, atol=0.25)


def test_truncation_is_not_termination():
    assert critic_value(train(Counter(terminates=False), steps=2500, early_rounds=1), [0, 7]) == pytest.approx(
        10, abs=0.2
    )


def test_both_flags_at_once_is_terminal():
    agent = train(Counter(terminates=True), steps=2500, early_rounds=1)
    assert critic_value(agent, [0, 7]) == pytest.approx(1 + 0.9 + 0.81, abs=0.1)


def test_model_rollouts_end_where_real_ones_do():
    agent = train(Cliff())
    assert agent.model.predict([[0.95, 7], [0.95, 7]], [[1], [-1]]).terminated.tolist() == [True, False]
    simulator = agent.simulator()
    simulator.reset(seed=0, options={"observation": [0.4, 7]})
    assert [simulator.step([1.0])[2] for _ in range(3)] == [False, False, True]
    assert agent.act([0.95, 7]) < 0


@pytest.mark.parametrize(("scale", "offset", "reward_scale"), [(1e-6, 0, 1e3), (1e4, 1e10, 1e-3)])
def test_learning_is_the_same_in_any_units(slider_agent, scale, offset, reward_scale):
    class Rescaled(Slider):
        action_space = spaces.Box(0, 200, (1,), np.float32)

        def step(self, action):
            observation, reward, *rest = super().step(action / 100 - 1)
            return observation, (reward + 50) * reward_scale, *rest

        def observe(self):
            return super().observe() * scale + offset

    actions = train(Rescaled()).act(POSITIONS * scale + offset) / 100 - 1
    np.testing.assert_allclose(actions, slider_agent.act(POSITIONS), atol=0.03)


@pytest.mark.parametrize(("model", "spread"), [("stochastic", 0.05), ("deterministic", 0.0)])
def test_only_the_stochastic_model_learns_the_noise(model, spread):
    simulator = train(Noisy(), model=model).simulator()
    reached = []
    for seed in range(300):
        simulator.reset(seed=seed, options={"observation": [0.2, 7]})
        reached.append(simulator.step([-0.4])[0][0])
    assert np.mean(reached) == pytest.approx(0.1, abs=0.02)
    assert np.std(reached) == pytest.approx(spread, abs=0.012)


def test_the_users_functions_replace_reward_and_termination():
    agent = train(
        Slider(),
        reward_fn=lambda observation, action, reached: 1 - jnp.abs(reached[0] - 0.5),
        termination_fn=lambda observation, action, reached: reached[0] < -0.5,
    )
    assert agent.act([0.2, 7]) > 0.5 and agent.act([0.8, 7]) < -0.5
    assert agent.model.predict([[-0.45, 7], [0.5, 7]], [[-1], [0]]).terminated.tolist() == [True, False]
    rows = agent.transitions()
    np.testing.assert_allclose(rows["reward"], -(rows["next_observation"][:, 0] ** 2))


def test_a_reward_function_that_cannot_be_traced_is_refused_before_any_step():
    env = Slider()
    with pytest.raises(bellflow.UsageError, match=r"reward_fn.*jax\.numpy"):
        train(env, reward_fn=lambda observation, action, reached: float(reached[0]))
    assert env.events == []


def test_the_window_forgets_old_data_and_the_folder_does_not():
    class Reversing(Slider):
        def step(self, action):
            return super().step(action if len(self.actions) < 300 else -action)

    agent = train(Reversing(), steps=600, warmup_steps=600, window=300)
    assert agent.model.predict([0, 7], [0.8]).next_observation[0] == pytest.approx(-0.2, abs=0.02)
    assert len(agent.transitions()) == 600


def test_every_round_stays_in_the_ball():
    rows = []
    train(Slider(), steps=400, kl_radius=0.01, kl_growth=1, callback=lambda progress: rows.append(progress.metrics))
    distances = [row["kl"] for row in rows if "kl" in row]
    assert len(distances) == 7 and 0.008 < max(distances) <= 0.01


def test_nothing_recompiles_as_data_grows(caplog):
    counts = []
    with jax.log_compiles():
        train(Cliff(), steps=1500, callback=lambda _: counts.append(caplog.text.count("Compiling")), gamma=0.89)
    assert counts[3] == counts[-1] > 0


def test_the_result_does_not_depend_on_whether_the_fit_or_the_agent_ends_first(monkeypatch):
    def weights_when_slow(step):
        usual = getattr(Learner, step)

        def slow(learner, state, window):
            time.sleep(0.2 * learner.overlaps(state))
            return usual(learner, state, window)

        with monkeypatch.context() as patch:
            patch.setattr(Learner, step, slow)
            state = train(Slider(), steps=330, round_steps=10).state
        assert state.model.ending.updates == (FIRST_PASSES + 23) * QUICK["model_updates"]
        return jax.tree.leaves((state.model, state.agent))

    np.testing.assert_equal(weights_when_slow("fit"), weights_when_slow("improve"))


def test_pendulum_is_learned_with_the_defaults():
    agent = bellflow.train("Pendulum-v1", steps=1500)
    assert bellflow.evaluate(agent.folder, episodes=50).mean_return > -200
