"""Held actions, DeepMind Control, TensorBoard, videos, devices and missing extras."""

import json
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import imageio.v2 as imageio
import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import bellflow
from bellflow import UsageError, errors
from bellflow.cli import main
from bellflow.io.metrics import read_metrics
from tasks import QUICK, QUICK_FLAGS, Slider, run_cli, stays_left, stored


def test_a_held_action_sums_its_rewards_and_every_real_step_counts():
    env = Slider(length=1_000)
    agent = bellflow.train(
        env, steps=320, action_repeat=3, simulator=True, eval_every=100, eval_env=Slider(), **QUICK
    )
    rows, metrics = agent.transitions(), read_metrics(agent.folder / "metrics.jsonl")
    assert len(env.actions) == 318 == metrics[-1]["steps"]
    assert np.array_equal(env.actions, rows["action"].repeat(3, axis=0))
    passed = rows["observation"][:, :1] + rows["action"] * np.arange(1, 4) / 4
    assert rows["reward"] == pytest.approx(-(passed**2).sum(1))
    assert [row["steps"] for row in metrics if "eval_return" in row] == [102, 201, 300]
    assert bellflow.evaluate(agent.folder, env=Slider(), episodes=1).lengths == [7]


def test_a_held_action_is_let_go_when_the_check_fails():
    push = {"controller": lambda _: np.ones(1), "observation_check": stays_left}
    rows = bellflow.train(Slider(), steps=100, action_repeat=20, **push, **QUICK).transitions()
    assert rows["unsafe"].all() and rows["next_observation"][:, 0].max() < 1.35


def test_deepmind_control_is_a_simulator_whose_episodes_replay():
    task = ["train", "dm_control/cartpole-swingup-v0", "--action-repeat", "4", "--warmup-steps", "1000"]
    assert (
        main([*task, "--steps", "400", "--out", "stopped"])
        == main([*task, "--steps", "1200", "--out", "whole"])
        == 0
    )
    agent = bellflow.resume("stopped", steps=1_200)
    assert agent.config.simulator and stored("stopped") == stored("whole")
    assert bellflow.evaluate("whole", episodes=1).lengths == [250]


def test_tensorboard_reads_the_metrics():
    agent = bellflow.train(Slider(), steps=200, simulator=True, tensorboard=True, **QUICK)
    events = EventAccumulator(str(agent.folder / "tensorboard")).Reload().Tensors("model_loss")
    rows = [row for row in read_metrics(agent.folder / "metrics.jsonl") if "model_loss" in row]
    assert [event.step for event in events] == [100, 150, 200]
    assert [make_ndarray(e.tensor_proto) for e in events] == pytest.approx([row["model_loss"] for row in rows])


def test_a_video_has_a_frame_for_each_step_and_overwrites_nothing(slider_agent):
    run = bellflow.train("Pendulum-v1", steps=5).folder
    filmed = bellflow.evaluate(run, episodes=2, max_episode_steps=6, video="out/swing.mp4")
    assert filmed == bellflow.evaluate(run, episodes=2, max_episode_steps=6)
    frames = imageio.mimread("out/swing.mp4")
    assert len(frames) == 12 and frames[0].std() > 5
    with pytest.raises(UsageError, match="never overwritten"):
        bellflow.evaluate(run, video="out/swing.mp4")
    with pytest.raises(UsageError, match="render_mode"):
        bellflow.evaluate(slider_agent.folder, env=Slider(), video="slider.mp4")


@pytest.mark.parametrize(("device", "message"), [("gpu:63", "no device gpu:63"), ("abacus", "cpu or gpu")])
def test_a_missing_device_is_a_clear_error(device, message, capsys):
    assert main(["train", "Pendulum-v1", "--device", device, "--out", "run"]) == 2
    assert message in capsys.readouterr().err and not Path("run").exists()


def test_a_run_from_one_device_goes_on_on_another():
    two = {"JAX_NUM_CPU_DEVICES": "2"}
    arguments = ["train", "tasks:Slider-v0", "--simulator", *QUICK_FLAGS]
    assert (
        run_cli(*arguments, "--steps", 100, "--device", "cpu:1", "--out", "moved", environment=two).returncode == 0
    )
    moved = bellflow.resume("moved", steps=150, device="cpu")
    stayed = bellflow.train("tasks:Slider-v0", steps=150, simulator=True, **QUICK)
    assert moved.act([0.5, 7]) == pytest.approx(stayed.act([0.5, 7]), abs=1e-3)


def test_a_round_fetches_from_the_device_once(monkeypatch):
    fetch, fetches, counts = jax.device_get, [], []

    def counted(tree):
        fetches.append(any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)))
        return fetch(tree)

    monkeypatch.setattr(jax, "device_get", counted)
    bellflow.train(Slider(), steps=250, simulator=True, callback=lambda _: counts.append(sum(fetches)), **QUICK)
    assert np.diff(counts)[-3:].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("onnxruntime", "export run", "onnx"),
        ("ray", "sweep Pendulum-v1 --out sweep", "sweep"),
        ("tensorboard.summary", "train Pendulum-v1 --tensorboard", "tensorboard"),
        ("imageio_ffmpeg", "evaluate run --video", "video"),
        ("dm_control", "train dm_control/cheetah-run-v0", "dm-control"),
    ],
)
def test_a_missing_extra_names_its_install_command(module, arguments, extra, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "bellflow.deployment.export", raising=False)
    assert main(arguments.split()) == 2
    assert errors.install_command(extra) in capsys.readouterr().err


@pytest.mark.parametrize(
    ("origin", "arguments"),
    [
        ({"url": "file:///my%20code/b.whl", "archive_info": {}}, ["/my code/b.whl[logs]"]),
        ({"url": "file:///code", "dir_info": {"editable": True}}, ["-e", "/code[logs]"]),
        (
            {"url": "file:///code", "vcs_info": {"vcs": "git", "commit_id": "c0"}},
            ["bellflow[logs] @ git+file:///code@c0"],
        ),
    ],
)
def test_the_install_command_names_the_source_that_was_installed(origin, arguments, monkeypatch):
    monkeypatch.setattr(errors, "distribution", lambda _: SimpleNamespace(read_text=lambda _: json.dumps(origin)))
    assert shlex.split(errors.install_command("logs")) == ["pip", "install", *arguments]
