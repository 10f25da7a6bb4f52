import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import bellflow
from bellflow.cli import main
from tasks import QUICK_FLAGS, run_cli


def test_train_resume_and_evaluate_keep_stdout_for_json():
    trained = run_cli("train", "tasks:Signalled", "--steps", 120, "--json", *QUICK_FLAGS)
    folder = json.loads(trained.stdout)["run"]
    assert Path(folder).parent.name == "runs"
    assert json.loads(run_cli("resume", folder, "--steps", 160, "--json").stdout)["steps"] == 160
    evaluated = run_cli("evaluate", folder, "--episodes", 3, "--json")
    result = json.loads(evaluated.stdout)
    assert len(result["returns"]) == 3 and result["mean_return"] == pytest.approx(sum(result["returns"]) / 3)
    assert "Importing module tasks" in evaluated.stderr


def test_a_module_in_the_current_folder_is_found_and_given_its_arguments(capsys):
    Path("registers_a_rig.py").write_text(
        "import gymnasium, tasks\ngymnasium.register('lab/Rig-v0', entry_point=tasks.Slider)\n"
    )
    assert main(["train", "registers_a_rig:lab/Rig-v0", "--steps", "9", "--env-kwargs", '{"length": 4}']) == 0
    assert bellflow.evaluate(capsys.readouterr().out.strip(), episodes=1).lengths == [4]


def test_flags_override_the_file_and_a_runs_config_serves_as_one():
    Path("mine.toml").write_text("\ufeffsteps = 3\ngamma = 0.5\n[env_kwargs]\nlength = 2\n", "utf-8")
    arguments = ["--config", "mine.toml", "--steps", "4", "--action-low", "-1e-1", "--out", "first"]
    assert main(["train", "tasks:Slider-v0", *arguments]) == 0
    assert main(["train", "tasks:Slider-v0", "--config", "first/config.toml", "--out", "second"]) == 0
    config = bellflow.load("second").config
    assert config == bellflow.load("first").config
    assert (config.steps, config.gamma, config.env_kwargs, config.action_low) == (
        4,
        0.5,
        {"length": 2},
        (-0.1,),
    )
    text = Path("second/config.toml").read_text()
    assert all(name in text for name in bellflow.Config.model_fields)
    assert "jax" in tomllib.loads(text)["run"]["versions"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train Pendulum-v1 --gama 0.9", "Did you mean '--gamma'"),
        ("train Pendulum-v1 --config typo.toml", "Did you mean 'horizon'"),
        ("train Pendulum-v1 --config broken.toml", "line 1"),
        ("train Pendulum-v1 --config absent.toml", "absent.toml"),
        ("train Pendulum-v1 --gamma 1", "less than 1"),
        ("train Pendulum-v1 --gamma nan", "finite"),
        ("train Pendulum-v1 --steps many", "steps = 'many'"),
        ("train Pendulum-v1 --eval-episodes 3", "unless eval_every"),
        ("train Pendulum-v1 --preset paper --target-entropy 0", "unless the objective"),
        ("train Pendulum-v1 --env-kwargs {g:1}", "env_kwargs"),
        ('train Pendulum-v1 --env-kwargs {"mass":1}', "mass"),
        ("train Pendulum-v1 --safe-action 3", "outside the action space"),
        ("train Pendulum-v1 --safe-action 0 0", "has 2 numbers"),
        ("train Pendulum-v1 --controller tasks:nothing", "names no function"),
        ("train Pendulum-v1 --out typo.toml", "is a file"),
        ("train Pendullum-v1", "Did you mean: `Pendulum`"),
        ("train CartPole-v1", "continuous actions"),
        ("train absent:Rig-v0", "Cannot import module 'absent'"),
        ("train", "ENV"),
        ("resume nowhere", "holds no run"),
        ("evaluate nowhere", "holds no run"),
        ("evaluate nowhere --episodes 0", "at least 1"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(arguments, message, capsys, tmp_path):
    Path("typo.toml").write_text("horizn = 3")
    Path("broken.toml").write_text("steps: 3")
    assert main(arguments.split()) == 2
    output = capsys.readouterr()
    assert output.out == "" and message in output.err.splitlines()[-1]
    assert not list(tmp_path.glob("*/config.toml"))


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "bellflow", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--kl-radius" in result.stdout and "jax" not in result.stderr


def test_the_manual_gives_every_setting_with_its_default():
    manual = (Path(__file__).parents[1] / "docs" / "settings.md").read_text("utf-8")
    for name, default in bellflow.Config().model_dump().items():
        shown = "" if default in (None, {}) else f"`{str(default).lower()}`"
        assert f"| `{name}` | {shown} |" in manual
