import json
import os
import shutil
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import bellflow
from bellflow import UsageError
from bellflow.cli import main
from bellflow.deployment.world_model import WorldModel
from bellflow.learning.spectral import spectral_norm
from bellflow.theory.branch_length import BETA_GRID
from bellflow.theory.linear import double_integrator
from bellflow.trust.branches import pooled_beta, round_errors
from bellflow.trust.returns import Task, mean_returns
from tasks import QUICK, Slider, stored

HOSTILE = "<img src=x onerror=document.write('broken')>$\\bad$"


@pytest.fixture
def slider_run(slider_agent):
    return shutil.copytree(slider_agent.folder, "run")


@pytest.fixture(scope="module")
def paper_agent(tmp_path_factory):
    return bellflow.train("bellflow/DoubleIntegrator-v0", preset="paper", out=tmp_path_factory.mktemp("paper"))


def exact_return(step, act, starts, weights, gamma, steps):
    total = 0.0
    for time in range(steps):
        starts, reward = step(starts, act(starts))
        total += gamma**time * weights @ reward
    return total


def slider_step(observations, actions):
    reached = observations + actions * [0.25, 0]
    return reached, -(reached[:, 0] ** 2)


def test_a_good_model_is_trusted_and_narrows_the_interval(slider_agent, slider_run):
    audit = bellflow.audit(slider_run, env=Slider)
    starts = np.column_stack([np.linspace(-0.999, 0.999, 1000), np.full(1000, 7.0)])
    for found, gamma in ((audit.discounted, 0.9), (audit.undiscounted, 1)):
        truth = exact_return(slider_step, slider_agent.act, starts, np.full(1000, 1e-3), gamma, 20)
        assert found.real_return.low < truth < found.real_return.high
        assert found.model_return.estimate == pytest.approx(truth, abs=0.1)
    assert audit.real_return.high - audit.real_return.low < (audit.monte_carlo.high - audit.monte_carlo.low) / 3
    assert audit.verdict.startswith("Trust this model for at least 20 steps")
    assert audit.recommended_beta == 0.88 and audit.decomposition.improved == "yes"
    assert audit.discounted.distribution_free.status == "diagnostic"
    assert "reward-range" in audit.inapplicable_bounds["sharp_l2_pathwise"]
    for constant in audit.smoothness.standardised + audit.smoothness.raw:
        assert constant.sampled <= constant.certified * 1.001
    assert audit.smoothness.raw[1].sampled == pytest.approx(0.25, rel=0.15)


def test_a_wrong_model_is_caught(slider_run):
    class Reversed(Slider):
        def step(self, action):
            return super().step(-action)

    audit = bellflow.audit(slider_run, env=Reversed)
    assert audit.verdict.startswith("Do not trust") and audit.verdict.endswith("too optimistic.")
    assert audit.recommended_beta < 0.7 and audit.calibration.observed[-1] < 0.2


def test_the_terms_of_eq8_add_up_to_the_gap(slider_run):
    audit = bellflow.audit(slider_run, env=Slider)
    terms = audit.decomposition
    total = terms.real_improvement.estimate + terms.model_error.estimate - terms.model_improvement.estimate
    assert total == pytest.approx(audit.monte_carlo.estimate - audit.model_return)


def test_audit_episodes_are_kept_and_never_learned_from(slider_agent, slider_run):
    bellflow.audit(slider_run, env=Slider, episodes=3, baseline_episodes=2)
    assert stored(slider_run) == stored(slider_agent.folder)
    (kept,) = Path(slider_run).glob("audits/*/transitions.bin")
    assert kept.stat().st_size == 100 * slider_agent.transitions().itemsize


def test_hardware_runs_only_the_episodes_asked_for():
    bellflow.train(Slider(), steps=200, out="run", **QUICK)
    env = Slider()
    audit = bellflow.audit("run", env=env, episodes=3)
    assert env.events == (["reset"] + ["step"] * 20) * 3
    assert audit.decomposition.improved == "cannot tell" and audit.decomposition.model_error is None


def test_a_range_that_the_rewards_break_is_refused_before_any_step(slider_run):
    env = Slider()
    with pytest.raises(UsageError, match="outside the range"):
        bellflow.audit(slider_run, env=env, reward_range=(0, 1))
    assert env.events == []


def test_distance_bounds_are_withheld_where_episodes_end_early():
    bellflow.train("tasks:Cliff", steps=400, out="run", simulator=True, **QUICK)
    audit = bellflow.audit("run", reward_range=(1, 1.5))
    assert audit.bounds == [] and "ending" in audit.inapplicable_bounds["sharp_l2"]
    guaranteed = audit.undiscounted.distribution_free
    assert guaranteed.status == "guaranteed" and 0 < guaranteed.low < 20 <= guaranteed.high <= 30


def test_the_json_holds_the_promised_fields(slider_run, capsys):
    assert main(["audit", "run", "--env", "tasks:Slider", "--reward-range", "-50", "0", "--json"]) == 0
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert found["gamma"] == 0.9 and found["real_return"]["status"] == "approximate"
    assert found["monte_carlo"]["low"] < found["model_return"] < found["monte_carlo"]["high"]
    assert {bound["name"]: bound["status"] for bound in found["bounds"]}["sharp_l2_pathwise"] == "guaranteed"


def test_an_exact_model_earns_the_largest_beta():
    class Exact(WorldModel):
        def mean_step(self, observation, action):
            return *slider_step(observation, action), np.zeros(len(action), bool)

    seen = []
    agent = bellflow.train(Slider(), steps=300, simulator=True, callback=seen.append, **QUICK)
    states = {progress.steps: progress.agent.state for progress in seen}
    recipe = agent.config.model_copy(update={"gamma": 0.995, "beta_tolerance": 1e-5})
    profiles = [
        round_errors(Exact(agent.run.interface, states[at]), states[at], agent.transitions()[at : at + 50], recipe)
        for at in (100, 150, 200, 250)
    ]
    assert pooled_beta(np.stack(profiles), recipe) == BETA_GRID[-1]


def test_the_automatic_beta_rises_with_the_model_and_resumes_exactly():
    settings = QUICK | {"beta": "auto", "simulator": True}
    rows = []
    bellflow.train("tasks:Slider", steps=600, out="run", callback=lambda at: rows.append(at.metrics), **settings)
    betas = [row["beta"] for row in rows if "beta" in row]
    assert betas[0] == 0 and betas[-1] == 0.88
    bellflow.train("tasks:Slider", steps=333, out="broken", **settings)
    bellflow.resume("broken", steps=600)
    assert stored("broken") == stored("run")


def test_the_paper_preset_solves_the_double_integrator_with_a_certificate(paper_agent):
    system, config = double_integrator(), paper_agent.config
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    starts = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    weights = np.outer(weights, weights).ravel() / (2 * np.pi)

    def real_return(act):
        def step(state, action):
            return system.mean_step(state, action), system.reward(state)

        return exact_return(step, act, starts, weights, config.gamma, 100)

    gains = np.stack(np.meshgrid([0.25, 0.5, 1, 2, 4], [1, 2, 4, 8]), -1).reshape(-1, 2, 1)
    best_linear = max(real_return(lambda state, gain=gain: (-state @ gain).clip(-1, 1)) for gain in gains)
    assert real_return(paper_agent.act) > 0.97 * best_linear

    task = Task(config.gamma, 100, (0, 1), True)
    imagined = weights @ mean_returns(paper_agent.model, paper_agent.state.averaged_policy, starts, task).discounted
    audit = bellflow.audit(paper_agent.folder, episodes=30, reward_range=(0, 1))
    certificate = next(bound for bound in audit.bounds if bound.status == "guaranteed")
    assert abs(real_return(paper_agent.act) - imagined) <= certificate.value and not certificate.vacuous


def test_the_paper_preset_keeps_its_ball_and_its_spectral_cap(paper_agent):
    config = paper_agent.config
    rows = [json.loads(line) for line in (paper_agent.folder / "metrics.jsonl").read_text().splitlines()]
    assert max(row["kl"] for row in rows) <= config.kl_radius + 1e-6
    assert config.window == 2 * config.round_steps
    actor = paper_agent.state.policy.actor
    assert (
        max(spectral_norm(layer.weight) for layer in actor.hidden + actor.heads) < 1.1 * config.policy_spectral_norm
    )


@pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="needs Chromium")
def test_the_report_renders_in_a_browser_with_names_as_text(tmp_path):
    def named():
        space = spaces.Dict({HOSTILE: Slider.observation_space})
        return gymnasium.wrappers.TransformObservation(Slider(), lambda flat: {HOSTILE: flat}, space)

    bellflow.train(named, steps=200, out="run", simulator=True, **QUICK)
    assert "has not been audited" in Path("run/report.html").read_text("utf-8")
    audit = bellflow.audit("run", env=named)

    # The page allows no script, so a frame round it asks what the browser made of it.
    Path("probe.html").write_text("""<iframe src="run/report.html" onload="
        const page = this.contentDocument;
        document.body.textContent = JSON.stringify({
            verdict: page.querySelector('#verdict').textContent,
            name: page.querySelector('#observations tbody th').textContent.replace(/[<>]/g, '|'),
            drawn: [...page.images].map(image => image.naturalWidth > 0 && image.src.startsWith('data:')),
        })"></iframe>""")
    command = [
        "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update", "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path / 'browser'}", *["--no-sandbox"] * (os.geteuid() == 0),
        "--dump-dom", (tmp_path / "probe.html").as_uri(),
    ]  # fmt: skip
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(page.partition("<body>")[2].partition("</body>")[0])
    assert seen["verdict"] == audit.verdict
    assert "|img src=x onerror" in seen["name"]
    assert seen["drawn"] == [True] * 3
