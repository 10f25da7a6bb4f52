"""What Bellflow accepts, what it refuses, and what it stores."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import bellflow
from bellflow import EnvironmentFailure, UsageError
from bellflow.io.observations import ObservationCodec
from tasks import NESTED, QUICK, Faulty, Nested, Slider


def slider_with(**attributes):
    env = Slider()
    vars(env).update(attributes)
    return env


def test_nested_observations_work_in_every_call():
    env = Nested()
    agent = bellflow.load(bellflow.train(env, steps=200, **QUICK).folder)
    observation, _ = env.reset(seed=0)
    assert list(agent.observation_space) == ["z", "gear", "more"]
    assert agent.observation_space == NESTED
    action = agent.act(observation)
    assert env.action_space.contains(action)
    assert NESTED.contains(agent.model.predict(observation, action).next_observation)
    gymnasium.utils.env_checker.check_env(agent.simulator(), skip_render_check=True)
    assert bellflow.evaluate(agent.folder, env=env, episodes=2).lengths == [20, 20]


@pytest.mark.parametrize("seed", range(5))
def test_flattening_agrees_with_gymnasium_and_inverts(seed):
    codec, batch_space = ObservationCodec(NESTED), gymnasium.vector.utils.batch_space(NESTED, 3)
    batch_space.seed(seed)
    batch = batch_space.sample()
    for row, one in zip(codec.flatten(batch), gymnasium.vector.utils.iterate(batch_space, batch), strict=True):
        np.testing.assert_array_equal(row, spaces.flatten(NESTED, one))
        np.testing.assert_array_equal(spaces.flatten(NESTED, codec.unflatten(row)), row)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"action_space": spaces.Discrete(2)}, "Discrete.*continuous actions"),
        ({"action_space": spaces.Box(0, 5, (1,), np.int64)}, "continuous actions"),
        ({"action_space": spaces.Box(-np.inf, np.inf, (1,))}, "--action-low"),
        ({"action_space": spaces.Box(-3.4e38, 3.4e38, (1,))}, "--action-low"),
        ({"action_space": spaces.Box(-1, 1, (129,))}, "limit is 1 to 128"),
        ({"observation_space": spaces.Dict(eye=spaces.Box(0, 255, (8, 8, 3), np.uint8))}, "'eye'.*image"),
        ({"observation_space": spaces.Dict(seen=spaces.Sequence(spaces.Discrete(2)))}, "'seen'.*Sequence"),
        ({"observation_space": spaces.Box(-1, 1, (1025,))}, "limit is 1 to 1,024"),
        ({"observation_space": spaces.Discrete(10**12)}, "limit is 1 to 1,024"),
        ({"num_envs": 2}, "vector environment"),
    ],
)
def test_unsupported_environments_are_refused_untouched(attributes, message, tmp_path):
    env = slider_with(**attributes)
    with pytest.raises(UsageError, match=message):
        bellflow.train(env)
    assert env.events == []
    assert list(tmp_path.iterdir()) == []


def test_a_four_value_step_is_refused_before_it_is_called():
    class Old(Slider):
        def step(self, action):
            self.events.append("step")
            return self.observe(), 0.0, False, {}

    env = Old()
    with pytest.raises(UsageError, match="four values"):
        bellflow.train(gymnasium.wrappers.TimeLimit(env, 5))
    assert env.events == []


def test_a_run_that_fails_before_its_first_step_leaves_its_folder_free():
    with pytest.raises(EnvironmentFailure, match=r"not \(observation, info\)"):
        bellflow.train(slider_with(reset=lambda seed: np.zeros(2)), out="run")
    assert len(bellflow.train(Slider(), steps=5, out="run").transitions()) == 5


def test_too_many_steps_are_refused_before_allocating():
    with pytest.raises(UsageError, match="steps"):
        bellflow.train(Slider(), steps=10**12)
    with pytest.raises(UsageError, match="4 GiB"):
        bellflow.train(slider_with(observation_space=spaces.Box(-1, 1, (1000,))), steps=10**6)


def test_an_observation_changed_in_place_is_copied():
    class InPlace(Slider):
        def reset(self, *, seed=None, options=None):
            self.state = np.zeros(2)
            return self.state, {}

        def step(self, action):
            self.state += action
            action[:] = 99
            return self.state, 0.0, False, False, {}

    rows = bellflow.train(InPlace(), steps=30).transitions()
    np.testing.assert_allclose(rows["next_observation"] - rows["observation"], rows["action"].repeat(2, 1))
    assert np.abs(rows["action"]).mean() > 0.2


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_whole_of_lopsided_bounds_is_used_and_no_more(dtype):
    space = spaces.Box(np.array([0, -5], dtype), np.array([100, -1], dtype), dtype=dtype)
    env = slider_with(action_space=space)
    agent = bellflow.train(env, steps=400, **QUICK | {"warmup_steps": 300})
    assert all(space.contains(action) and action.dtype == dtype for action in env.actions)
    np.testing.assert_allclose(np.ptp(env.actions, axis=0), [100, 4], rtol=0.05)
    assert space.contains(agent.act([1e30, 7]))


def test_limits_can_be_supplied_for_an_unbounded_action():
    env = slider_with(action_space=spaces.Box(-np.inf, np.inf, (1,)))
    bellflow.train(env, steps=90, action_low=0.1, action_high=0.3)
    actions = np.array(env.actions, np.float64)
    assert 0.1 <= actions.min() < 0.12 and 0.28 < actions.max() <= 0.3


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda _, *rest: (np.array([0, np.nan]), *rest), r"observation\[1\] is nan"),
        (lambda _, *rest: (np.zeros(3), *rest), r"observation has shape \(3,\)"),
        (lambda observation, _, *rest: (observation, np.inf, *rest), "reward is inf"),
        (lambda observation, _, *rest: (observation, None, *rest), "reward is None"),
        (lambda *_: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_fault_names_its_step_and_keeps_the_steps_before_it(fault, message):
    env = Faulty(fault)
    with pytest.raises(EnvironmentFailure, match=f"step 137.*{message}"):
        bellflow.train(env, out="run", **QUICK)
    assert np.isfinite(env.actions).all()
    np.testing.assert_array_equal(bellflow.load("run").transitions()["action"], env.actions[:136])


@pytest.mark.parametrize("simulator", [True, False])
def test_training_and_evaluation_end_without_a_time_limit(simulator):
    env = Slider(length=None)
    bellflow.train(env, steps=200, out="run", simulator=simulator, **QUICK)
    assert env.events == ["reset"] + ["step"] * 200
    assert bellflow.evaluate("run", env=env, episodes=1).lengths == [10_000]


def test_an_environment_made_by_gymnasium_can_be_made_again():
    agent = bellflow.train(gymnasium.make("Pendulum-v1", g=3.0, max_episode_steps=7), steps=10)
    assert agent.config.simulator and agent.config.env_kwargs["g"] == 3.0
    assert bellflow.evaluate(agent.folder, episodes=1).lengths == [7]


def test_a_wrapped_environment_is_not_made_again_without_its_wrapper():
    agent = bellflow.train(gymnasium.wrappers.ClipReward(gymnasium.make("Pendulum-v1"), -1, 0), steps=10)
    with pytest.raises(UsageError, match="Give it again"):
        bellflow.evaluate(agent.folder)


def test_another_tasks_environment_is_refused(slider_agent):
    with pytest.raises(UsageError, match="was trained on"):
        bellflow.evaluate(slider_agent.folder, env="Pendulum-v1")


def test_defaults_follow_the_sizes_and_given_settings_do_not():
    env = slider_with(action_space=spaces.Box(-1, 1, (6,)))
    config = bellflow.train(env, steps=1, noise_correlation=0.5).config
    assert (config.warmup_steps, config.actor_learning_rate, config.noise_correlation) == (800, 7e-4, 0.5)
