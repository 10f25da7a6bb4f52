"""Nothing real is lost, and a resumed run is the run that never stopped."""

import json
import resource
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import bellflow
from bellflow import EnvironmentFailure, LearningDiverged, UsageError
from bellflow.io.run_folder import FORMAT_VERSION
from bellflow.types import Actor
from tasks import QUICK, QUICK_FLAGS, Faulty, Noisy, Slider, run_cli, stored

STEPS = 330


def train(env="tasks:Noisy", **settings):
    return bellflow.train(env, **{"steps": STEPS, "out": "run", "simulator": True} | QUICK | settings)


def metrics(folder):
    return [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("unbroken")).folder


def test_a_seed_fixes_the_weights_whatever_is_evaluated(unbroken):
    train(eval_every=70)
    assert stored("run") == stored(unbroken)
    evaluations = [row for row in metrics("run") if "eval_return" in row]
    assert [(row["steps"], row["eval_steps"]) for row in evaluations] == [(70 * n, 100 * n) for n in range(1, 5)]
    train(seed=1, out="other")
    assert stored("other")[0] != stored(unbroken)[0]


@pytest.mark.parametrize("first", [33, 100, 173, 200])
def test_a_longer_resume_equals_an_unbroken_run(unbroken, first):
    train(steps=first)
    bellflow.resume("run", steps=STEPS)
    assert stored("run") == stored(unbroken)


def test_a_callback_stops_training_and_resume_goes_on(unbroken):
    agent = train(callback=lambda progress: progress.steps < 150)
    assert len(agent.transitions()) == 150
    bellflow.resume("run")
    assert stored("run") == stored(unbroken)


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_resume_after_a_signal(unbroken, name):
    arguments = "train", "tasks:Signalled", "--simulator", "--steps", STEPS, "--out", "run", *QUICK_FLAGS
    assert run_cli(*arguments, environment={"STOP": f"{name}:237"}).returncode != 0
    assert len(bellflow.load("run").transitions()) == (237 if name == "SIGINT" else 236)
    bellflow.resume("run")
    assert stored("run") == stored(unbroken)
    rows = metrics("run")
    assert [row["round"] for row in rows if "kl" in row] == [1, 2, 3, 4, 5]
    assert sorted(rows, key=lambda row: row["seconds"]) == rows


def test_resume_after_a_crash_of_the_environment():
    with pytest.raises(EnvironmentFailure):
        train(Faulty(lambda *_: 1 / 0))
    bellflow.resume("run", env=Slider(), simulator=True)
    train(Slider(), out="unbroken")
    assert stored("run") == stored("unbroken")


def test_a_full_disk_stops_the_run_before_a_step_that_could_not_be_stored():
    settings = QUICK | {"warmup_steps": 3000}
    bellflow.train("tasks:Signalled", steps=1, out="run", simulator=True, **settings)
    limit, (_, hard_limit) = 200_000, resource.getrlimit(resource.RLIMIT_FSIZE)
    env = Noisy()
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard_limit))
    try:
        with pytest.raises(bellflow.StorageError, match="free space"):
            bellflow.resume("run", env=env, simulator=True, steps=3050)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard_limit, hard_limit))
    np.testing.assert_array_equal(bellflow.load("run").transitions()["action"], env.actions)
    bellflow.resume("run", simulator=True)
    train(steps=3050, out="unbroken", **settings)
    assert stored("run") == stored("unbroken")


def test_torn_files_and_a_lost_checkpoint_are_recovered(unbroken):
    train(steps=220)
    for name in ("transitions.bin", "metrics.jsonl"):
        with (Path("run") / name).open("ab") as file:
            file.write(b'{"torn')
    Path("run/checkpoint.safetensors").write_bytes(b"torn")
    with pytest.raises(UsageError, match="learns again"):
        bellflow.load("run")
    Path("run/checkpoint.safetensors").unlink()
    bellflow.resume("run", steps=STEPS)
    assert stored("run") == stored(unbroken)
    assert metrics("run")[-1]["steps"] == STEPS


def test_a_damaged_transition_costs_only_itself(unbroken, capsys):
    shutil.copytree(unbroken, "run")
    before = bellflow.load("run").transitions()
    damaged = bytearray(before.tobytes())
    damaged[10 * before.itemsize + 20] ^= 1
    Path("run/transitions.bin").write_bytes(damaged)
    after = bellflow.resume("run", steps=STEPS + 20).transitions()
    assert "1 damaged" in capsys.readouterr().err
    np.testing.assert_array_equal(after[: STEPS - 1], np.delete(before, 10))
    assert Path("run/transitions.bin").read_bytes().startswith(damaged)


def test_a_simulator_that_does_not_repeat_itself_goes_on_from_a_fresh_episode():
    class Unseeded(Slider):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    train(Unseeded(), steps=30)
    rows = bellflow.resume("run", env=Unseeded(), steps=35).transitions()
    assert rows["step"][29:31].tolist() == [9, 0]


def test_a_run_is_never_overwritten_or_shortened(unbroken):
    before = stored(unbroken)
    with pytest.raises(UsageError, match="already holds a run"):
        train(out=unbroken)
    with pytest.raises(UsageError, match="330 steps already"):
        bellflow.resume(unbroken, steps=100)
    assert stored(unbroken) == before and bellflow.load(unbroken).config.steps == STEPS


def test_two_processes_cannot_write_one_run():
    results = []
    train(steps=10, callback=lambda _: results.append(run_cli("resume", "run")))
    assert [(result.returncode, "Another process" in result.stderr) for result in results] == [(2, True)]


def test_a_non_finite_loss_keeps_the_last_good_policy():
    class Jumping(Slider):
        def observe(self):
            return np.array([self.x, 7.0 if len(self.actions) < 170 else -7.0])

    good = []
    with pytest.raises(LearningDiverged, match="reward_fn gives a real transition is not finite"):
        train(
            Jumping(),
            reward_fn=lambda observation, action, reached: jnp.log(reached[1]) - reached[0] ** 2,
            callback=lambda progress: good.append(progress.agent.act([0.5, 7])),
        )
    agent = bellflow.load("run")
    assert agent.act([0.5, 7]) == good[-1] != good[-2]
    assert len(agent.transitions()) == 200


def test_the_stored_noise_and_law_give_the_stored_action(unbroken):
    rows = bellflow.load(unbroken).transitions()
    assert rows["actor"].tolist() == [Actor.RANDOM] * 100 + [Actor.POLICY] * (STEPS - 100)
    np.testing.assert_array_equal(20 * rows["episode"] + rows["step"], np.arange(STEPS))
    rows = rows[100:]
    expected = np.tanh(rows["policy_mean"] + np.exp(rows["policy_log_std"]) * rows["noise"])
    np.testing.assert_allclose(rows["action"], expected, atol=1e-6)


def test_loading_imports_nothing_that_the_run_names(unbroken):
    shutil.copytree(unbroken, "run")
    Path("trap.py").write_text("raise SystemExit")
    config = Path("run/config.toml")
    config.write_text('reward_fn = "trap:f"\n' + config.read_text().replace("tasks:Noisy", "trap:Env"))
    assert bellflow.load("run").act([0.5, 7]) == bellflow.load(unbroken).act([0.5, 7])


def test_a_later_format_is_refused(unbroken):
    shutil.copytree(unbroken, "run")
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace(f"format_version = {FORMAT_VERSION}", "format_version = 99"))
    with pytest.raises(UsageError, match=r"version 99.*upgrade"):
        bellflow.load("run")
