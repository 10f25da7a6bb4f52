"""Runs that a released Bellflow wrote, one folder for each format version. They are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

import bellflow
from bellflow.io.run_folder import FORMAT_VERSION
from bellflow.learning.discriminator import UPDATES


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize(("name", "more"), [("online", {"steps": 60}), ("offline", {"rounds": 2})])
def test_a_stored_run_opens_whole_and_goes_on(version, name, more):
    home = Path(__file__).with_name("stored") / str(version)
    expected = json.loads((home / "expected.json").read_text())[name]
    agent = bellflow.load(shutil.copytree(home / name, "run"))
    assert len(agent.transitions()) == expected["rows"]
    assert agent.transitions()["reward"].sum() == pytest.approx(expected["reward_sum"])
    assert agent.act([1, 0, 0.5])[0] == pytest.approx(expected["action"], abs=1e-5)
    assert agent.model.predict([1, 0, 0.5], [1]).next_observation == pytest.approx(
        expected["next_observation"], abs=1e-5
    )
    assert bellflow.resume("run", **more).state.rounds == agent.state.rounds + 1


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_gail_run_opens_whole_and_goes_on(version):
    home = Path(__file__).with_name("stored") / str(version)
    expected = json.loads((home / "gail.json").read_text())
    agent = bellflow.load(shutil.copytree(home / "gail", "run"))
    assert len(agent.transitions()) == expected["rows"]
    assert agent.act([1, 0, 0.5])[0] == pytest.approx(expected["action"], abs=1e-5)
    assert bellflow.resume("run", steps=60).state.discriminator.steps.updates == expected["updates"] + UPDATES


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_of_an_earlier_format_keeps_its_recipe_and_can_be_resumed_twice(version):
    shutil.copytree(Path(__file__).with_name("stored") / str(version) / "online", "run")
    before = bellflow.load("run").config
    assert {before.model_linear_path, before.damp_impulses, before.overlap_fit} == {version == 2}
    assert version == 2 or not before.stuck_steps
    assert not (before.long_strides or before.recent_starts or before.robust_scale or before.model_sharp)
    assert (before.gamma, before.beta, before.noise_slope, before.acting_averaging) == (0.995, 0.9, False, 1)
    bellflow.resume("run", steps=60)
    assert bellflow.resume("run", steps=80).config == before.model_copy(update={"steps": 80})


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_run_from_before_calibration_keeps_its_noise_and_its_starts(version):
    config = bellflow.load(Path(__file__).with_name("stored") / str(version) / "online").config
    assert (config.calibrate_noise, config.branch_share, config.opening_share) == (False, 1, 0)
    assert config.model_noise == (1 if version == 1 else 1.4)


def test_a_run_of_format_2_with_no_critics_opens():
    config = shutil.copytree(Path(__file__).with_name("stored") / "2" / "online", Path("run")) / "config.toml"
    config.write_text(config.read_text().replace('"actor-critic"', '"branched-return"'))
    assert bellflow.load("run").config.objective == "branched-return"
