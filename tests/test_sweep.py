"""Sweeps on real Ray instances. The runs end within warm-up, so that nothing needs compiling."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from scipy.stats import trim_mean

import bellflow
from bellflow import BellflowError, UsageError
from bellflow.cli import main
from bellflow.sweeping.cluster import connected
from bellflow.sweeping.results import interquartile_mean
from tasks import Slider, run_cli, stored

LAB = """
import os, signal, time
from pathlib import Path
import tasks

class Rig(tasks.Slider):
    def __init__(self, once=None, fault=None):
        super().__init__()
        self.once, self.fault = once, fault

    def step(self, action):
        if len(self.actions) == 30:
            if mark := os.environ.get("HANG_AND_MARK"):
                Path(mark).touch()
                time.sleep(600)
            if self.once and not Path(self.once).exists():
                Path(self.once).touch()
                os.kill(os.getpid(), signal.SIGKILL) if self.fault == "kill" else 1 / 0
        return super().step(action)
"""
RIG = "lab:Rig", "--simulator", "--steps", "60", "--episodes", "2"


@pytest.fixture(autouse=True)
def _a_module_in_the_current_folder(_work_in_a_scratch_folder):
    Path("lab.py").write_text(LAB)


def test_a_killed_worker_is_retried_and_finished_runs_are_skipped():
    kill = "--env-kwargs", json.dumps({"once": "killed", "fault": "kill"})
    command = "sweep", *RIG, *kill, "--seeds", 0, 1, "--vary", "action-high", 0.5, 1, "--out", "out"
    result = run_cli(*command, "--json")
    assert result.returncode == 0, result.stderr
    cases = json.loads(result.stdout)["cases"]
    assert Path("killed").exists() and Path("out/sweep.png").stat().st_size > 5_000
    assert [(case["settings"], case["seeds"]) for case in cases] == [
        ({"action_high": [x]}, [0, 1]) for x in (0.5, 1)
    ]
    for case in cases:
        assert case["low"] <= case["iqm"] == pytest.approx(np.mean(case["returns"])) and case["iqm"] <= case["high"]
        for seed, run in enumerate(case["runs"]):
            alone = bellflow.train(Slider(), simulator=True, steps=60, seed=seed, **case["settings"])
            assert stored(run) == stored(alone.folder)

    again = run_cli(*command)
    assert "0 of 4 runs" in again.stderr and "action_high=[0.5]" in again.stdout
    changed = run_cli(*command, "--gamma", 0.5)
    assert changed.returncode == 2 and "another gamma" in changed.stderr


def test_a_failed_run_keeps_its_steps_and_spares_the_others():
    options = {"seeds": [0, 1], "steps": 60, "simulator": True, "env_kwargs": {"once": "failed"}, "workers": 1}
    with pytest.raises(BellflowError, match=r"1 of 2 runs failed.*ZeroDivisionError"):
        bellflow.sweep("lab:Rig", out="out", **options)
    assert sorted(len(bellflow.load(run).transitions()) for run in Path("out").glob("*/seed-*")) == [30, 60]
    assert json.loads(Path("out/sweep.json").read_text())["cases"][0]["seeds"] == [1]


def test_a_cluster_that_loses_a_node_sends_every_run_back():
    script = Path(__file__).with_name("two_nodes.py")
    command = [sys.executable, script, *RIG, "--seeds", "0", "1", "2", "--out", "out", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert Path("marks/hung").exists()
    (case,) = json.loads(Path("out/sweep.json").read_text())["cases"]
    for seed, run in zip(range(3), case["runs"], strict=True):
        assert stored(run) == stored(bellflow.train(Slider(), simulator=True, steps=60, seed=seed).folder)


def test_the_embedded_instance_keeps_to_loopback_and_starts_no_usage_reporter():
    with connected(None, 1) as ray:
        assert ray.get(ray.remote(lambda: 3).remote()) == 3
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [one for process in processes for one in process.net_connections("inet")]
        commands = [word for process in processes for word in process.cmdline()]
    addresses = {end.ip.removeprefix("::ffff:") for one in sockets for end in (one.laddr, one.raddr) if end}
    assert addresses and addresses <= {"127.0.0.1", "::1"}
    assert not any(word.endswith("dashboard.py") for word in commands)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tasks:Slider-v0", "real hardware"),
        ("CartPole-v1", "continuous actions"),
        ("Pendulum-v1 --vary gama 0.5", "Did you mean 'gamma'"),
        ("Pendulum-v1 --vary gamma 0.5 2", "less than 1"),
        ("Pendulum-v1 --vary gamma", "at least one value"),
        ("Pendulum-v1 --vary gamma 0.5 --gamma 0.9", "both set and varied"),
        ("Pendulum-v1 --device abacus", "cpu or gpu"),
    ],
)
def test_mistakes_are_refused_before_ray_starts(arguments, message, capsys):
    assert main(["sweep", *arguments.split(), "--out", "out"]) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_an_address_where_nothing_listens_is_a_clear_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match="Cannot join a Ray cluster"):
            bellflow.sweep("Pendulum-v1", address=f"127.0.0.1:{unused.getsockname()[1]}", out="out")


def test_too_many_runs_are_refused():
    with pytest.raises(UsageError, match="limit is 10,000"):
        bellflow.sweep("Pendulum-v1", seeds=range(10**9), out="out")


@pytest.mark.parametrize("count", range(1, 10))
def test_the_interquartile_mean_is_scipys(count):
    values = np.random.default_rng(count).normal(size=count)
    assert interquartile_mean(values) == pytest.approx(trim_mean(values, 0.25))
