"""Care for real equipment."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import bellflow
from bellflow import EnvironmentFailure, UsageError
from bellflow.types import Actor
from tasks import QUICK, QUICK_FLAGS, Faulty, Slider, run_cli, stays_left, to_centre


def test_an_unknown_environment_is_hardware_and_learns_only_between_episodes(capsys):
    env = Slider(length=70)
    bellflow.train(env, steps=280, callback=lambda _: env.events.append("pause"), **QUICK)
    assert "real hardware" in capsys.readouterr().err
    assert [event for event, _ in itertools.groupby(env.events)] == ["reset", "step", "pause"] * 4
    assert env.events.count("step") == 280


def test_hardware_learns_as_well_as_a_simulator():
    agent = bellflow.train(Slider(length=100), steps=800, **QUICK)
    assert agent.act([0.3, 7]) < -0.7 and agent.act([-0.3, 7]) > 0.7


def test_a_subclass_of_a_known_simulator_is_not_assumed_to_be_one():
    from gymnasium.envs.classic_control import PendulumEnv

    class BenchPendulum(PendulumEnv):
        pass

    assert bellflow.train(PendulumEnv(), steps=1).config.simulator
    assert not bellflow.train(BenchPendulum(), steps=1).config.simulator


def test_resuming_starts_a_fresh_episode_and_replays_nothing():
    bellflow.train(Slider(), steps=130, out="run", **QUICK)
    env = Slider()
    rows = bellflow.resume("run", env=env, steps=135).transitions()
    assert env.events == ["reset"] + ["step"] * 5
    assert rows["episode"][129:131].tolist() == [6, 7]
    assert (rows["actor"][130:] == Actor.POLICY).all()


def test_a_simulators_run_carried_to_another_class_takes_it_for_hardware():
    class Bench(Slider):
        pass

    bellflow.train(Slider(), steps=110, out="run", simulator=True, **QUICK)
    audited, resumed = Bench(), Bench()
    bellflow.audit("run", env=audited, episodes=2)
    bellflow.resume("run", env=resumed, steps=115)
    assert audited.events.count("reset") == 2 and resumed.events == ["reset"] + ["step"] * 5


def test_a_simulators_settings_do_not_make_another_environment_one():
    bellflow.train("Pendulum-v1", steps=1, out="run")
    assert not bellflow.train("tasks:Slider", config="run/config.toml").config.simulator


def test_no_second_instance_is_made_of_hardware():
    with pytest.raises(UsageError, match="eval_env"):
        bellflow.train(Slider(), eval_every=10)
    env, second = Slider(), Slider()
    bellflow.train(env, steps=40, eval_every=30, eval_episodes=2, eval_env=second)
    assert (len(env.actions), len(second.actions)) == (40, 40)


def test_a_controller_replaces_warm_up_and_the_policy_starts_from_it():
    agent = bellflow.train(Slider(), steps=100, controller=to_centre, **QUICK | {"kl_radius": 1e-3})
    rows = agent.transitions()
    np.testing.assert_allclose(rows["action"], -rows["observation"][:, :1], atol=1e-7)
    np.testing.assert_allclose(agent.act(rows["observation"]), rows["action"], atol=0.1)


def test_a_controllers_nan_is_never_sent():
    env = Slider()
    with pytest.raises(EnvironmentFailure, match=r"controller, at step 1.*not finite"):
        bellflow.train(env, controller=lambda _: [np.nan])
    assert env.actions == []


def test_the_rate_limit_holds_in_training_and_in_use():
    env = Slider()
    agent = bellflow.train(env, steps=1000, max_action_change=0.3, out="run", **QUICK)
    assert np.mean(bellflow.evaluate("run", env=env).returns) > -2  # doing nothing earns -6.7
    changes = np.diff(np.reshape(env.actions, (-1, 20)).astype(np.float64), prepend=0)
    assert 0.29 < np.abs(changes).max() <= 0.3

    loaded = bellflow.load("run")
    pushes = np.array([loaded.act([1.0, 7])[0] for _ in range(3)], np.float64)
    assert (np.abs(np.diff(pushes, prepend=0)) <= 0.3).all() and pushes[-1] < -0.6
    loaded.reset()
    assert loaded.act([1.0, 7])[0] == pushes[0]

    _, state = agent.predict([[1.0, 7]] * 2, deterministic=True)
    actions, _ = agent.predict([[1.0, 7]] * 2, state, episode_start=[True, False], deterministic=True)
    np.testing.assert_allclose(actions[:, 0], pushes[:2], atol=1e-6)


def test_a_failed_check_ends_the_episode_and_is_learned_as_the_worst_outcome():
    class Tempting(Slider):
        def reward(self):
            return self.x - 3  # always negative, and best beyond the edge

    agent = bellflow.train(Tempting(), steps=1000, observation_check=stays_left, **QUICK)
    rows = agent.transitions()
    np.testing.assert_array_equal(rows["unsafe"], rows["next_observation"][:, 0] >= 1.1)
    assert rows["unsafe"].any() and (rows["step"][1:][rows["unsafe"][:-1]] == 0).all()
    assert agent.act([0.0, 7]) > 0.5 and 1.05 + agent.act([1.05, 7]) / 4 < 1.1


def test_no_action_follows_an_unsafe_reset():
    env = Slider()
    with pytest.raises(EnvironmentFailure, match="safe state"):
        bellflow.train(env, observation_check=lambda _: False)
    assert env.actions == []


def test_a_check_that_fails_itself_loses_no_step():
    answers = iter([True, True, None])
    with pytest.raises(EnvironmentFailure, match="observation_check, at step 2"):
        bellflow.train(Slider(), out="run", observation_check=lambda _: next(answers))
    assert len(bellflow.load("run").transitions()) == 2


def test_a_safeguard_without_a_name_must_be_given_again():
    bellflow.train("tasks:Slider", steps=5, out="run", observation_check=lambda _: True)
    for call in (bellflow.resume, bellflow.evaluate):
        with pytest.raises(UsageError, match="observation_check has no importable name"):
            call("run")
    assert len(bellflow.resume("run", steps=9, observation_check=lambda _: True).transitions()) == 9


def test_the_safe_action_follows_each_episode_and_the_last_step():
    env = Slider()
    bellflow.train(env, steps=50, safe_action=0.25, out="run")
    assert np.flatnonzero(np.ravel(env.actions) == 0.25).tolist() == [20, 41, 52]
    bellflow.evaluate("run", env=env, episodes=1)
    assert len(env.actions) == 53 + 21 and env.actions[-1] == 0.25


@pytest.mark.parametrize("simulator", [True, False])
def test_the_safe_action_follows_a_fault(simulator):
    env = Faulty(lambda *_: 1 / 0, at=7)
    with pytest.raises(EnvironmentFailure, match="step 7"):
        bellflow.train(env, safe_action=0.25, simulator=simulator)
    assert len(env.actions) == 8 and env.actions[-1] == 0.25


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_stores_the_step_under_way_and_sends_the_safe_action(name, status):
    arguments = "train", "tasks:Signalled", "--safe-action", "0.25", "--out", "run", *QUICK_FLAGS
    result = run_cli(*arguments, environment={"STOP": f"{name}:7"})
    assert result.returncode == status and "Traceback" not in result.stderr
    assert Path("actions.log").read_text().split()[7:] == ["0.25"]
    assert len(bellflow.load("run").transitions()) == 7
