import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import bellflow
from bellflow import UsageError
from tasks import Slider


def test_a_loaded_agent_acts_as_the_trained_one_singly_and_in_batches(slider_agent):
    loaded = bellflow.load(slider_agent.folder)
    batch = np.column_stack([np.linspace(-1, 1, 5), np.full(5, 7.0)])
    actions = loaded.act(batch)
    assert actions.shape == (5, 1) and actions.dtype == np.float32
    np.testing.assert_array_equal(actions, slider_agent.act(batch))
    np.testing.assert_allclose(actions, [loaded.act(row) for row in batch], atol=1e-6)


def test_predict_follows_stable_baselines(slider_agent):
    action, state = slider_agent.predict([0.0, 7], deterministic=True)
    assert action == slider_agent.act([0.0, 7]) and state is None
    samples, _ = slider_agent.predict(np.tile([0.0, 7], (200, 1)))
    assert samples.std() > 0.03 and np.abs(samples).max() <= 1


@pytest.mark.parametrize(
    ("observation", "message"),
    [([np.nan, 7], "nan"), ([1, 2, 3], "shape"), ("text", "numbers"), ({}, "one entry named")],
)
def test_a_bad_observation_gives_no_action(slider_agent, observation, message):
    with pytest.raises(UsageError, match=message):
        slider_agent.act(observation)


def test_the_simulator_is_a_gymnasium_environment_that_follows_the_real_one(slider_agent):
    simulator, real = slider_agent.simulator(), Slider()
    check_env(simulator, skip_render_check=True)
    start, _ = real.reset(seed=3)
    simulator.reset(seed=0, options={"observation": start})
    for time in range(20):
        action = np.array([np.sin(2 * time) / 2], np.float32)
        imagined, actual = simulator.step(action), real.step(action)
        assert imagined[0] == pytest.approx(actual[0], abs=0.05)
        assert imagined[2:4] == actual[2:4]


def test_evaluate_is_the_sum_of_the_deterministic_policys_rewards(slider_agent):
    env = Slider()
    observation, total = env.reset(seed=12)[0], 0.0
    for _ in range(20):
        observation, reward, *_ = env.step(slider_agent.act(observation))
        total += reward
    assert bellflow.evaluate(slider_agent.folder, env=Slider, episodes=3, seed=10).returns[2] == total


def test_a_run_in_warm_up_has_no_model():
    with pytest.raises(UsageError, match="no model yet"):
        bellflow.train(Slider(), steps=5).simulator()
