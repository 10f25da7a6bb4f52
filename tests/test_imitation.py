"""Cloning and GAIL."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from scipy.spatial.distance import jensenshannon

import bellflow
from bellflow import UsageError, bound
from bellflow.cli import main
from bellflow.config import unused_by
from bellflow.io.metrics import read_metrics
from bellflow.learning.discriminator import UPDATES, contest, fit_judge, js_lower_bound, log_odds, new_judge
from bellflow.theory.demonstrations import imitation_against_horizon
from bellflow.trust.imitation_gap import measure_gap
from bellflow.types import Sizes
from tasks import QUICK, Slider, slider_log, stored

CLONING = {name: value for name, value in QUICK.items() if name not in unused_by("bc")}


class Unreadable:
    def __array__(self, *_, **__):
        raise AssertionError("The reward was read.")

    __float__ = __bool__ = __array__


class Unrewarded(Slider):
    def reward(self):
        return Unreadable()


class Ledge(Slider):
    """It drifts right, and ends past 1. Episodes start at -0.5, which demonstrations never show."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = -0.5
        return self.observe(), {}

    def step(self, action):
        self.x += 0.1
        return super().step(action)

    def is_over(self):
        return abs(self.x) > 1


def ledge_log(start, push, steps):
    """Episodes under a constant push."""
    x = start + (0.1 + push / 4) * np.arange(steps + 1)
    one = {"observations": np.column_stack([x, np.full_like(x, 7)]), "actions": np.full((steps, 1), push)}
    return {name: np.array([rows] * 10) for name, rows in one.items()}


def gap_of(agent):
    return measure_gap(agent, agent.transitions(), read_metrics(agent.folder / "metrics.jsonl"))


@pytest.fixture(scope="module")
def shown():
    return slider_log(gain=2, noise=0.05, seed=0, episodes=30)


@pytest.fixture(scope="module")
def gail(shown, tmp_path_factory):
    options = {"env": "tasks:Slider-v0", "simulator": True, "eval_episodes": 20, "steps": 400}
    return bellflow.imitate(shown, method="gail", out=tmp_path_factory.mktemp("gail"), **options, **QUICK)


def test_cloning_needs_no_environment_or_reward_and_copes_with_actions_at_the_bounds(shown, capsys):
    table = pd.DataFrame({"x": shown["observations"][:, 0], "idle": 7, "push": shown["actions"][:, 0]})
    table.assign(episode=shown["episode"]).to_csv("shown.csv", index=False)
    assert (table["push"].abs() == 1).any()
    assert (
        main(["imitate", "shown.csv", "--method", "bc", "--state", "x", "idle", "--action", "push", "--json"]) == 0
    )
    agent = bellflow.load(json.loads(capsys.readouterr().out)["run"])
    x = np.linspace(-0.8, 0.8, 9)
    assert agent.act({"x": x, "idle": np.full(9, 7)})[:, 0] == pytest.approx((-2 * x).clip(-1, 1), abs=0.12)
    assert np.isfinite(read_metrics(agent.folder / "metrics.jsonl")[0]["clone_loss"])
    assert bellflow.evaluate(agent.folder, env=Slider()).mean_return > -1
    assert (bellflow.resume(agent.folder).act([0.3, 7]) == agent.act([0.3, 7])).all()
    assert "Corollary 1" in (agent.folder / "report.html").read_text("utf-8")
    with pytest.raises(UsageError, match="Cloning learns no model"):
        agent.simulator()


def test_a_clone_that_is_improved_is_first_evaluated_at_its_own_level(shown):
    clone = bellflow.imitate(shown, method="bc", env="tasks:Slider-v0", eval_episodes=20, **CLONING)
    level = bellflow.evaluate(clone.folder, episodes=20).mean_return
    assert gap_of(clone).players["clone"].episode_return == level
    options = {"steps": 200, "simulator": True, "eval_every": 100, "eval_episodes": 20}
    better = bellflow.train("tasks:Slider-v0", init=clone.folder, **options, **QUICK)
    returns = [row["eval_return"] for row in read_metrics(better.folder / "metrics.jsonl") if "eval_return" in row]
    assert returns == pytest.approx([level] * 2, abs=0.1)


def test_gail_never_reads_a_reward(shown, gail):
    rewardless = {name: rows for name, rows in shown.items() if name != "rewards"}
    blind = bellflow.imitate(rewardless, method="gail", env=Unrewarded(), simulator=True, steps=400, **QUICK)
    assert stored(blind.folder)[0] == stored(gail.folder)[0]
    assert np.isnan(gail.transitions()["reward"][600:]).all()


def test_a_resumed_gail_run_equals_an_unbroken_one(shown, gail):
    bellflow.imitate(shown, method="gail", env="tasks:Slider-v0", simulator=True, steps=230, out="run", **QUICK)
    assert bellflow.resume("run", steps=400).state.discriminator.steps.updates > 0
    assert stored("run") == stored(gail.folder)


def test_the_report_sets_expert_clone_and_gail_side_by_side(shown, gail):
    players = gap_of(gail).players
    assert players["expert"].episode_return == pytest.approx(shown["rewards"].sum() / 30)
    assert players["GAIL"].episode_return == bellflow.evaluate(gail.folder, episodes=20).mean_return > -1
    assert players["clone"].episode_return > -1 and 0 <= players["GAIL"].js <= np.log(2)
    page = (gail.folder / "report.html").read_text("utf-8")
    assert all(text in page for text in ("<th>GAIL</th>", "sharp_js", "only a lower bound"))


def test_training_on_rewards_goes_on_from_gail(gail):
    better = bellflow.train("tasks:Slider-v0", init=gail.folder, steps=300, simulator=True, warmup_steps=100)
    assert better.state.discriminator is None and better.model.has_rewards
    assert bellflow.evaluate(better.folder, episodes=20).mean_return > -1


@pytest.mark.parametrize(
    ("log", "flagged", "lengths"),
    [
        (ledge_log(0.0, -0.4, 20), False, [20]),
        (ledge_log(0.1, 0.4, 5), True, range(5, 10)),
        (ledge_log(0.1, 0.4, 5), False, range(5, 10)),
    ],
    ids=["stay alive", "reach the goal", "reach a goal that is not flagged"],
)
def test_the_sign_of_gails_reward_favours_neither_living_nor_ending(log, flagged, lengths):
    """With no pull to the demonstrated actions, only the discriminator's rewards steer the policy."""
    if flagged:
        log = log | {"terminals": np.tile(np.arange(5) == 4, (10, 1))}
    env = gymnasium.wrappers.TimeLimit(Ledge(), 20)
    agent = bellflow.imitate(log, method="gail", env=env, simulator=True, steps=900, demonstration_pull=0, **QUICK)
    assert bellflow.evaluate(agent.folder, env=env, episodes=1).lengths[0] in lengths


@pytest.mark.parametrize(("simulator", "lengths"), [(True, [33, 33, 33, 1]), (False, [100])])
def test_an_episode_that_strays_is_cut_except_on_hardware(simulator, lengths):
    class Runaway(Ledge):
        def observe(self):
            return np.array([0.45 * self.time, 7.0])

        def is_over(self):
            return False

    # The demonstrated range, widened, ends at 0.75. Two steps start inside it, then 30 outside, then the last.
    options = {"env": Runaway(length=1_000), "simulator": simulator, "steps": 100, **QUICK, "warmup_steps": 500}
    rows = bellflow.imitate(ledge_log(0.0, 0.0, 6), method="gail", **options).transitions()[60:]
    assert np.unique(rows["episode"], return_counts=True)[1].tolist() == lengths
    assert not rows["terminated"].any()


def test_actions_logged_before_clipping_are_clipped_but_other_units_are_refused(shown):
    options = {"method": "bc", "env": Slider(), **CLONING}
    agent = bellflow.imitate(shown | {"actions": 1.3 * shown["actions"]}, **options)
    assert np.abs(agent.transitions()["action"]).max() == 1
    with pytest.raises(UsageError, match="other units"):
        bellflow.imitate(shown | {"actions": 100 * shown["actions"]}, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gail"}, "needs --env"),
        ({"method": "gial"}, "Did you mean 'gail'"),
        ({"method": "bc", "steps": 5}, "steps has no effect"),
        ({"method": "bc", "eval_episodes": 5}, "without an environment"),
        ({"method": "gail", "env": "Pendulum-v1"}, "has 3 observations"),
        ({"method": "gail", "env": "Pendulum-v1", "reward_fn": "a:b"}, "reward_fn has no effect"),
        ({"method": "gail", "env": "Pendulum-v1", "beta": "auto"}, "fixed beta"),
        ({"method": "gail", "env": type("Stepped", (Slider,), {"action_space": spaces.Discrete(2)})}, "continuous"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(shown, options, message):
    with pytest.raises(UsageError, match=message):
        bellflow.imitate(shown, out="run", **options)
    assert not Path("run").exists()


def test_a_discriminator_comes_near_the_js_divergence_from_below():
    rng, recipe = np.random.default_rng(0), bellflow.Config(discriminator_penalty=1e-3).recipe
    judge, grid = new_judge(rng, Sizes(2, 2, 1, 0)), np.linspace(-8, 10, 2_000)

    def pairs(shift, count=UPDATES * recipe.batch_size):
        return rng.normal([shift, 0, 0], 1, (count, 3)).astype(np.float32)

    for _ in range(20):
        judge, _ = fit_judge(judge, contest(pairs(2), pairs(0), 0.5, rng), recipe)
    exact = jensenshannon(np.exp(-(grid**2) / 2), np.exp(-((grid - 2) ** 2) / 2)) ** 2
    found = js_lower_bound(*(log_odds(judge.weights, pairs(shift, 100_000)) for shift in (2, 0)))
    assert exact - 0.02 < found < exact + 0.004


def test_a_clones_error_grows_with_the_square_of_the_horizon_and_a_matchers_linearly():
    horizons, curves = imitation_against_horizon()
    cloned, corollary1, matched, corollary2 = curves.values()
    slopes = [np.polyfit(np.log(horizons[10:]), np.log(gap[10:]), 1)[0] for gap in (cloned, matched)]
    assert slopes == pytest.approx([2, 1], abs=0.04)
    assert (cloned <= corollary1).all() and (matched <= corollary2).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_sharper_corollary2_lies_between_the_gap_and_the_papers(seed):
    one, other = np.random.default_rng(seed).dirichlet(np.ones(4), 2)
    inputs = {"gamma": 0.9, "span": 1, "js": jensenshannon(one, other) ** 2}
    assert 10 * np.abs(one - other).sum() / 2 <= bound("sharp_js", **inputs) <= bound("corollary2", **inputs)
