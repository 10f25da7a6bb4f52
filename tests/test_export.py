"""ONNX files, run in onnxruntime through whole episodes beside `act`."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

import bellflow
from bellflow.cli import main
from bellflow.deployment import export
from tasks import QUICK, Nested, Slider, slider_log


class Lopsided(Slider):
    action_space = spaces.Box(np.array([[0.0, -5.0]]), np.array([[100.0, -1.0]]), dtype=np.float64)

    def step(self, action):
        return super().step(action[0] / 50 - 1)


class Offset(Slider):
    def observe(self):
        return super().observe() + 1e7


def by_input(observation):
    if not isinstance(observation, dict):
        return {"observation": observation}
    more = {f"more.{index}": part for index, part in enumerate(observation["more"])}
    return {"z": observation["z"], "gear": observation["gear"], **more}


def with_a_lively_policy(env, **settings):
    """A run of any shape, without the cost of compiling for it."""
    agent = bellflow.train(env, steps=60, **QUICK, **settings)
    rng, state, rows = np.random.default_rng(0), agent.state, agent.transitions()
    actor = jax.tree.map(lambda w: rng.normal(0, 0.3, w.shape).astype(np.float32), state.policy.actor)
    scale = state.statistics.observation.including(rows["observation"]).scale()
    agent.run.save_state(
        state._replace(rounds=np.int64(1), averaged_policy=state.policy._replace(actor=actor, scale=scale))
    )
    return bellflow.load(agent.folder)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (Slider, {}),
        (Slider, {"policy": "projected"}),
        (Lopsided, {}),
        (Offset, {"history": 2}),
        (Nested, {}),
        (Nested, {"history": 3}),
        (Slider, {"max_action_change": 0.1, "safe_action": 0.5}),
        (Lopsided, {"history": 4, "max_action_change": [20, 0.5]}),
    ],
)
def test_the_file_acts_like_the_agent(make, settings):
    agent, env = with_a_lively_policy(make(), **settings), make()
    bellflow.export(agent.folder)
    session = onnxruntime.InferenceSession("policy.onnx")
    ports = {port.name: port for port in session.get_inputs()}
    types = {name: port.type[7:-1].replace("float", "float32") for name, port in ports.items()}
    actions = []
    for seed in range(2):
        (observation, _), memory = env.reset(seed=seed), {}
        agent.reset()
        if "memory" in ports:
            memory["memory"] = np.zeros((3, ports["memory"].shape[1]), types["memory"])
        for _ in range(20):
            feed = {name: np.array([value] * 3, types[name]) for name, value in by_input(observation).items()}
            action, *remembered = session.run(None, feed | memory)
            memory = dict(zip(memory, remembered, strict=True))
            assert env.action_space.contains(action[2])
            actions.append((action[2] - agent.act(observation)) / (env.action_space.high - env.action_space.low))
            observation, *_ = env.step(action[2])
    assert np.abs(actions).max() < 1e-5 and np.ptp(env.actions) > 0.05


def test_a_run_on_logs_exports_from_the_command_line(capsys):
    agent = bellflow.imitate(slider_log(2, 0.05, 0, episodes=10), method="bc")
    assert main(["export", str(agent.folder), "--out", "deploy/clone.onnx", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["error"] < 1e-5
    model, observations = onnx.load("deploy/clone.onnx"), np.array([[0.2, 7], [-0.4, 7], [50, 7]], np.float32)
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    (found,) = onnxruntime.InferenceSession("deploy/clone.onnx").run(None, {"observation": observations})
    assert found == pytest.approx(agent.act(observations), abs=1e-5)


def test_a_file_that_differs_from_act_is_not_written(slider_agent, monkeypatch):
    monkeypatch.setattr(export, "STATE_LIMIT", 0.1)
    with pytest.raises(bellflow.BellflowError, match="differs from act"):
        bellflow.export(slider_agent.folder)
    assert not Path("policy.onnx").exists()


def test_only_an_onnx_file_can_be_replaced(slider_agent):
    with pytest.raises(bellflow.UsageError, match=r"end in \.onnx"):
        bellflow.export(slider_agent.folder, out=slider_agent.folder / "transitions.bin")


def test_a_copy_without_transitions_exports(slider_agent):
    shutil.copytree(slider_agent.folder, "copy", ignore=shutil.ignore_patterns("transitions.bin"))
    assert bellflow.export("copy").error < 1e-5
