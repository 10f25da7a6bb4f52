"""Recording logs, and learning from them: fit, offline training, going on from a run, audit and compare."""

import json
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest

import bellflow
from bellflow import UsageError
from bellflow.cli import main
from bellflow.config import Config, sized_defaults
from bellflow.io.journal import record_dtype
from bellflow.logs.stored import interface_for, to_transitions
from bellflow.training.holdout import hold_out
from bellflow.training.inheritance import configure
from bellflow.training.log_learner import measure_familiar
from bellflow.training.sampling import favouring_good_episodes
from bellflow.trust.off_policy import baseline_of
from bellflow.types import Sizes, Use
from tasks import ON_LOGS, Faulty, Slider, slider_log, stored

NAMES = {"state": ["Position (m)", "<b>constant</b>"], "action": "push"}


def as_table(log):
    table = pd.DataFrame(np.column_stack([log["observations"], log["actions"]]), columns=[*NAMES["state"], "push"])
    return table.assign(reward=log["rewards"], episode=log["episode"])


def distance_cost(observation, action, next_observation):
    return -(next_observation[0] ** 2)


@pytest.fixture(scope="module")
def log():
    """A timid, noisy controller."""
    return slider_log(gain=0.3, noise=0.4, seed=0)


@pytest.fixture(scope="module")
def offline(log, tmp_path_factory):
    out = tmp_path_factory.mktemp("offline")
    return bellflow.train(data=as_table(log), out=out, rounds=10, **NAMES, **ON_LOGS)


@pytest.fixture(scope="module")
def fitted(log, tmp_path_factory):
    table = as_table(log).drop(columns="reward")
    return bellflow.fit(table, out=tmp_path_factory.mktemp("fitted"), **NAMES, **ON_LOGS)


def real_return(agent):
    """On the slider, by quadrature over its starts."""
    x, total = np.arange(-0.999, 1, 0.002), 0
    for _ in range(20):
        x = x + agent.act(np.column_stack([x, np.full_like(x, 7)]))[:, 0] / 4
        total -= (x**2).mean()
    return total


def test_every_format_that_record_writes_reads_back_equal(slider_agent):
    names = ["a.npz", "a.CSV", "a.tsv", "a.parquet", "a.hdf5", "a.minari", "deep/b-v1"]
    first, *others = (bellflow.record(slider_agent.folder, env=Slider(), episodes=3, out=name) for name in names)
    assert first.lengths.tolist() == [20] * 3
    for found in [*others, *map(bellflow.read, names)]:
        for field in (
            "observations",
            "actions",
            "rewards",
            "next_observations",
            "lengths",
            "terminated",
            "truncated",
        ):
            np.testing.assert_array_equal(getattr(found, field), getattr(first, field))
    assert minari.MinariDataset("a.minari/data").total_steps == 60
    assert not list((slider_agent.folder / "recordings").iterdir())
    with pytest.raises(UsageError, match="never overwritten"):
        bellflow.record(slider_agent.folder, env=Slider(), out="a.npz")


def test_record_samples_the_policy_unless_told_not_to(slider_agent):
    quiet, noisy = (
        bellflow.record(slider_agent.folder, env=Slider(), steps=50, noise=x, out=f"{x}.npz") for x in (0, 1)
    )
    assert quiet.lengths.tolist() == [20, 20, 10]
    np.testing.assert_allclose(quiet.actions, slider_agent.act(quiet.observations), atol=1e-5)
    assert np.abs(noisy.actions - slider_agent.act(noisy.observations)).mean() > 0.05


def test_a_recording_that_fails_keeps_its_steps(slider_agent):
    with pytest.raises(bellflow.EnvironmentFailure) as failure:
        bellflow.record(slider_agent.folder, env=Faulty(lambda *_: 1 / 0), out="a.npz")
    (folder,) = (slider_agent.folder / "recordings").iterdir()
    assert str(folder) in failure.value.__notes__[0]
    assert bellflow.inspect(folder).transitions == 136
    assert bellflow.inspect(slider_agent.folder).transitions == 800
    (folder / "transitions.bin").unlink()
    folder.rmdir()


def test_fit_needs_no_reward_and_reports_in_the_users_names(fitted):
    step = fitted.model.predict({"position (m)": 0.5, "<b>constant</b>": 7}, [0.4])
    assert (step.next_observation, step.reward) == (pytest.approx([0.6, 7], abs=1e-3), None)
    errors = {name: columns["Position (m)"] for name, columns in fitted.validation["errors"].items()}
    assert errors["model"][-1] <= errors["linear"][-1] < 1e-3 < errors["nothing_changes"][-1]
    page = (fitted.folder / "report.html").read_text()
    assert "Position (m)" in page and "&lt;b&gt;constant" in page and "<b>" not in page

    rows = fitted.transitions()
    tested = rows[rows["use"] == Use.TESTING]
    assert len(tested) == len(rows) / 5 == 20 * len(set(tested["episode"]))
    moves = np.diff(tested["observation"][:, 0].reshape(-1, 20))
    assert errors["nothing_changes"][0] == pytest.approx(np.sqrt((moves**2).mean()))


def test_act_takes_columns_by_name(offline):
    agent = bellflow.load(offline.folder)
    assert (agent.observation_names, agent.action_names) == (NAMES["state"], ["push"])
    table = pd.DataFrame({"<B>constant</B>": 7, "other": 0, "Position (m)": [0.1, -0.2]})
    np.testing.assert_array_equal(agent.act(table), agent.act([[0.1, 7], [-0.2, 7]]))
    np.testing.assert_array_equal(agent.act(table.iloc[0]), agent.act([0.1, 7]))
    with pytest.raises(UsageError, match="Position"):
        agent.act({"x": 0})


def test_fit_finds_an_unwrapped_angle():
    angle, speed, rows = 0.0, 0.0, []
    for push in np.random.default_rng(0).uniform(0, 1, 1_000):
        rows.append((angle, speed, push))
        angle, speed = angle + speed / 5, 0.9 * speed + 0.4 * push - 0.15 * np.sin(np.radians(20 * angle))
    rows = np.array(rows) * [20, 1, 1]
    found = bellflow.fit({"obs": rows[:, :2], "actions": rows[:, 2]}, **ON_LOGS).validation
    assert found["overall"]["model"][19] < found["overall"]["linear"][19] / 20


@pytest.mark.parametrize("seed", range(3))
def test_a_logs_history_is_what_a_rig_would_have_built(seed):
    rng = np.random.default_rng(seed)
    log = bellflow.read({"obs": rng.random((30, 2)), "actions": rng.random(30), "timeouts": rng.random(30) < 0.2})
    interface = interface_for(log, Config(history=4))
    for row in to_transitions(log, interface):
        if row["step"] == 0:
            seen = interface.history.start(row["observation"][:2], interface.actions.rest)
        np.testing.assert_array_equal(row["observation"], seen)
        seen = interface.history.push(seen, row["action"], row["next_observation"][:2])


class Coasting(Slider):
    """The push changes a speed that no sensor shows."""

    def reset(self, **options):
        self.speed = 0.0
        return super().reset(**options)

    def step(self, action):
        self.speed = 0.9 * self.speed + 0.3 * float(action[0])
        return super().step(np.array([self.speed]))


def test_history_reveals_a_hidden_state_and_carries_through_to_act():
    log = slider_log(gain=0.2, noise=0.5, seed=0, env=Coasting())
    blind, agent = bellflow.fit(log, **ON_LOGS), bellflow.train(data=log, history=2, rounds=10, **ON_LOGS)
    assert agent.validation["overall"]["model"][9] < blind.validation["overall"]["model"][9] / 100
    step = agent.model.predict([0.1, 7], [0], past=[([0, 7], [0])])
    assert step.next_observation[0] == pytest.approx(0.19, abs=1e-3)

    loaded, env, state, total = bellflow.load(agent.folder), Coasting(), None, 0
    for _ in range(2):
        (observation, _), total = env.reset(seed=3), 0
        loaded.reset()
        for time in range(20):
            action = loaded.act(observation)
            batch, state = agent.predict(observation[None], state, np.array([time == 0]), deterministic=True)
            np.testing.assert_allclose(batch[0], action, atol=1e-5)
            observation, reward, *_ = env.step(action)
            total += reward
    assert total == pytest.approx(bellflow.evaluate(agent.folder, env=Coasting(), episodes=1, seed=3).mean_return)
    assert bellflow.evaluate(agent.folder, env=Coasting(), episodes=50).mean_return > log["rewards"].sum() / 60 / 3
    assert bellflow.audit(agent.folder, env=Coasting(), episodes=3).rollouts.trusted_steps >= 19


def test_a_terminal_row_without_a_next_state_teaches_reward_and_ending_but_no_jump():
    rng, rows, x = np.random.default_rng(0), [], 0.0
    for push in rng.uniform(0, 1, 1_000):
        rows.append((x, 7, push, ends := x + push / 4 > 1))
        x = rng.uniform(-1, 0) if ends else x + push / 4
    rows = np.array(rows)
    log = {"observations": rows[:, :2], "actions": rows[:, 2], "rewards": rows[:, 0], "terminals": rows[:, 3]}
    step = bellflow.fit(log, **ON_LOGS).model.predict([[0.95, 7], [0.5, 7]], [[0.9], [0.9]])
    assert step.next_observation[:, 0] == pytest.approx([1.175, 0.725], abs=0.02)
    assert (step.reward, step.terminated.tolist()) == (pytest.approx([0.95, 0.5], abs=0.02), [True, False])


def test_offline_training_beats_the_logging_policy_within_the_logs_actions(offline, log):
    assert real_return(offline) > log["rewards"].sum() / 60 / 3
    actions = offline.act(np.column_stack([np.linspace(-9, 9), np.full(50, 7)]))
    assert log["actions"].min() <= actions.min() and actions.max() <= log["actions"].max()
    with pytest.raises(UsageError, match="names no environment"):
        bellflow.evaluate(offline.folder)
    with pytest.raises(UsageError, match="3 observations"):
        bellflow.evaluate(offline.folder, env="Pendulum-v1")


def test_a_stopped_offline_run_resumes_to_the_same_result(offline, log):
    options = {"data": as_table(log), "out": "run", "rounds": 10, **NAMES, **ON_LOGS}
    bellflow.train(**options, callback=lambda at: at.metrics["round"] < 4)
    assert stored(bellflow.resume("run").folder) == stored(offline.folder)
    with pytest.raises(UsageError, match="never overwritten"):
        bellflow.train(**options)
    with pytest.raises(UsageError, match="--rounds"):
        bellflow.resume("run", steps=100)


def test_a_reward_function_completes_a_fitted_run(fitted, log):
    table = as_table(log).drop(columns="reward")
    with pytest.raises(UsageError, match="no rewards"):
        bellflow.train(data=table, init=fitted.folder, out="run")
    agent = bellflow.train(data=table, init=fitted.folder, out="run", reward_fn=distance_cost, rounds=10)
    assert real_return(agent) > log["rewards"].sum() / 60 / 3
    np.testing.assert_array_equal(agent.transitions()["use"], fitted.transitions()["use"])


def test_deploy_log_and_train_again_then_go_online_without_collapse(offline):
    level = bellflow.evaluate(offline.folder, env=Slider(), episodes=100).mean_return
    bellflow.record(offline.folder, env=Slider(), episodes=15, seed=500, out="new.csv")
    again = bellflow.train(data="new.csv", init=offline.folder, out="again", rounds=5)
    assert len(again.transitions()) == 1_500
    assert real_return(again) > 1.1 * real_return(offline)

    levels = []
    online = {"init": "again", "simulator": True, "eval_every": 50, "eval_episodes": 100}
    bellflow.train(
        Slider(),
        steps=200,
        out="online",
        callback=lambda at: levels.append(at.metrics.get("eval_return")),
        **online,
    )
    assert len(found := list(filter(None, levels))) == 4 and min(found) > 1.1 * level
    bellflow.train(Slider(), steps=130, out="broken", **online)
    assert stored(bellflow.resume("broken", env=Slider(), steps=200).folder) == stored("online")
    assert len(bellflow.load("online").transitions()) == 1_700


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_width": 8}, "do not fit"),
        ({"history": 3}, "history cannot change"),
        ({"action_high": 0.1}, "cannot change"),
    ],
)
def test_init_refuses_what_would_change_the_policys_meaning(slider_agent, settings, message):
    with pytest.raises(UsageError, match=message):
        bellflow.train(Slider(), init=slider_agent.folder, out="run", **settings)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--steps", "9"], "--rounds"), (["--eval-every", "9"], "no effect"), (["Pendulum-v1"], "either")],
)
def test_online_settings_are_refused_with_logs(flags, message, capsys):
    assert main(["train", *flags, "--data", "log.csv"]) == 2
    assert message in capsys.readouterr().err


def test_compare_ranks_policies_and_brackets_their_returns(offline, fitted, capsys):
    away = bellflow.fit(slider_log(gain=-0.1, noise=0.4, seed=1), out="away", **ON_LOGS)
    as_table(slider_log(gain=0.1, noise=0.7, seed=2)).to_csv("new.csv")
    assert main(["compare", "away", str(fitted.folder), str(offline.folder), "--data", "new.csv", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [row["run"] for row in found["ranking"]] == [str(offline.folder), str(fitted.folder), "away"]
    assert [row["verdict"] for row in found["ranking"]] == ["better", "better", "worse"]
    for row, agent in zip(found["ranking"], (offline, fitted, away), strict=True):
        assert row["low"] < real_return(agent) < row["high"]
    assert found["logging_policy"]["estimate"] == pytest.approx(bellflow.inspect("new.csv", **NAMES).mean_return)


@pytest.mark.parametrize(
    ("lengths", "terminated", "limit", "expected"),
    [
        ([20, 20, 1], [0, 0, 0], None, (2, 20)),
        ([5, 9, 7, 3], [1, 1, 1, 0], 50, (3, 50)),
        ([5, 9, 7, 20], [1, 1, 1, 0], 50, (4, 20)),
        ([10, 20, 30, 40], [0, 0, 0, 0], None, (3, 20)),
        ([100], [0], None, (10, 10)),
    ],
)
def test_returns_are_compared_over_a_length_that_the_log_shows(lengths, terminated, limit, expected):
    parts = [
        {
            "obs": np.zeros(n),
            "actions": np.zeros(n),
            "rewards": np.ones(n),
            "terminals": (np.arange(n) == n - 1) * ends,
        }
        for n, ends in zip(lengths, terminated, strict=True)
    ]
    log = bellflow.read(parts)
    episodes, steps = baseline_of(to_transitions(log, interface_for(log, Config())), limit)
    assert (len(episodes), steps) == expected


def test_where_a_policy_leaves_the_log_the_verdict_is_cannot_tell(offline):
    pushing_right = slider_log(gain=0, noise=0.05, seed=3, offset=0.5)
    found = bellflow.audit(offline.folder, data=pushing_right)
    assert (found.judgement.verdict, found.real_return.status) == ("cannot tell", "diagnostic")
    assert "cannot tell" in found.verdict
    assert "logging policy? Cannot tell" in (offline.folder / "report.html").read_text()


def test_an_audit_takes_a_log_of_the_policy_itself_as_its_own_episodes(slider_agent):
    bellflow.record(slider_agent.folder, env=Slider(), episodes=10, noise=0, out="own.csv")
    by_log, live = (
        bellflow.audit(slider_agent.folder, data="own.csv"),
        bellflow.audit(slider_agent.folder, env=Slider()),
    )
    assert (by_log.monte_carlo, by_log.real_steps) == (live.monte_carlo, 0)
    assert by_log.bounds


def test_an_audit_never_uses_training_data_and_needs_no_rewards(fitted, log):
    with pytest.raises(UsageError, match="needs new data"):
        bellflow.audit(fitted.folder, data=as_table(log))
    new = as_table(slider_log(gain=0.3, noise=0.4, seed=4)).drop(columns="reward")
    found = bellflow.audit(fitted.folder, data=[as_table(log).drop(columns="reward"), new])
    assert (found.episodes, found.real_return, found.rollouts.trusted_steps) == (60, None, 19)


def test_a_flat_log_serves_an_environment_with_nested_observations(offline):
    nested = gymnasium.wrappers.TransformObservation(
        Slider(),
        lambda x: {"a": x[:1], "b": x[1:]},
        gymnasium.spaces.Dict({key: gymnasium.spaces.Box(-9, 9, (1,)) for key in "ab"}),
    )
    assert bellflow.evaluate(offline.folder, env=nested) == bellflow.evaluate(offline.folder, env=Slider())


def test_the_clone_to_improve_favours_the_episodes_that_went_best():
    """A long episode that pays little, an early fall, a good one cut short, and a rich but unsafe one."""
    lengths = [400, 100, 100, 200]
    rows = np.zeros(800, record_dtype(Sizes(1, 1, 1, 0)))
    rows["episode"], rows["reward"] = np.repeat(range(4), lengths), np.repeat([1, 2, 2, 9], lengths)
    rows["terminated"][499] = rows["unsafe"][-1] = True
    shares = np.bincount(favouring_good_episodes(rows, np.random.default_rng(0))["episode"], minlength=4) / 800
    weights = (np.array([7, 3, 8, 2]) ** 5 / 8**5 + 0.01) * lengths
    assert shares == pytest.approx(weights / weights.sum(), abs=0.04)


def test_steps_at_a_saturated_sensor_do_not_count_as_leaving_the_log():
    class Saturated(Slider):
        def observe(self):
            return np.array([self.x, np.clip(self.np_random.normal(0, 2), -1, 1)])

    agent = bellflow.fit(slider_log(0.3, 0.4, 0, Saturated()), **ON_LOGS)
    rows, rng = agent.transitions(), np.random.default_rng(0)
    _, bounds = measure_familiar(agent.state, agent.run.interface, rows, seed=0)
    reached, *_ = agent.model.sampled_step(rows["observation"], rows["action"], np.zeros(len(rows), int), rng)
    states = agent.model.observation_scale.state(reached)
    assert np.mean(np.abs(reached[:, 1]) > 1) > 0.1 > 10 * np.mean(states != states.clip(*bounds))


@pytest.mark.parametrize(("episodes", "length"), [(100, 200), (20, 200), (40, 400), (4, 4_000), (200, 1_000)])
@pytest.mark.parametrize("testing", [False, True])
def test_held_out_rows_come_from_every_stage_of_equal_episodes(episodes, length, testing):
    rows = np.zeros(episodes * length, record_dtype(Sizes(1, 1, 1, 0)))
    rows["episode"], rows["step"] = np.divmod(np.arange(len(rows)), length)
    uses = hold_out(rows, testing=testing)
    for use in {*uses}:
        assert {*(4 * rows["step"][uses == use] // length)} == {0, 1, 2, 3}


@pytest.mark.parametrize(("settings", "rate"), [({}, 3.5e-4), ({"actor_learning_rate": 7e-4}, 7e-4)])
def test_the_step_size_on_logs_follows_the_number_of_actions_unless_it_is_given(settings, rate):
    config, _ = configure(settings, "offline", None)
    settled = config.model_copy(update=sized_defaults(config, Sizes(2, 2, 6, 0)))
    assert settled.actor_learning_rate == pytest.approx(rate)


@pytest.mark.parametrize(
    ("settings", "beta"), [({}, 0.985), ({"gamma": 0.9}, 0.81), ({"gamma": 0.9, "beta": 0.89}, 0.89)]
)
def test_the_default_beta_stays_below_gamma(settings, beta):
    config, _ = configure(settings, "online", None)
    assert config.model_copy(update=sized_defaults(config, Sizes(2, 2, 1, 0))).beta == pytest.approx(beta)


@pytest.mark.parametrize(
    ("settings", "episode_steps", "gamma"),
    [
        ({}, None, 0.998),
        ({}, 1_000, 0.998),
        ({}, 200, 0.995),
        ({}, 1, 0.98),
        ({"gamma": 0.998}, 200, 0.998),
        ({"beta": 0.99}, 50, 0.998),
    ],
)
def test_the_default_gamma_looks_no_further_than_an_episode(settings, episode_steps, gamma):
    config, _ = configure(settings, "online", None)
    settled = config.model_copy(update=sized_defaults(config, Sizes(2, 2, 1, 0), episode_steps=episode_steps))
    assert settled.gamma == pytest.approx(gamma) and settled.beta < settled.gamma
