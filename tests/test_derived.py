"""Observations that are only functions of earlier ones."""

import numpy as np
import pytest
from gymnasium import spaces

import bellflow
from bellflow.learning.redundancy import redundant_columns
from tasks import QUICK, Slider

DERIVED = 70
PHASES = np.linspace(0, 3, DERIVED)
SETTINGS = QUICK | {"warmup_steps": 1_000, "simulator": True, "early_rounds": 1}


def observed(x, goal):
    return np.array([x, *np.sin(x / 2 + PHASES), goal])


class Verbose(Slider):
    """The slider must reach a goal, which comes after many functions of its position."""

    observation_space = spaces.Box(-np.inf, np.inf, (DERIVED + 2,), np.float64)

    def observe(self):
        if self.time == 0:
            self.goal = self.np_random.uniform(-1, 1)
        return observed(self.x, self.goal)

    def reward(self):
        return -((self.x - self.goal) ** 2)


def last_column(observation, action, next_observation):
    return next_observation[-2]


def ignored(agent):
    return agent.run.load_state().statistics.ignored.tolist()


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return bellflow.train(Verbose(), steps=1_800, out=tmp_path_factory.mktemp("verbose"), **SETTINGS)


def columns(seed, free, derived, rows=1_000):
    """Free columns, products of them, one that never changes, and one more free one."""
    rng = np.random.default_rng(seed)
    state = rng.standard_normal((rows, free + 1))
    first, second = rng.integers(free, size=(2, derived))
    return np.column_stack([state[:, :-1], state[:, first] * state[:, second], np.zeros(rows), state[:, -1]])


@pytest.mark.parametrize("seed", range(3))
def test_exactly_the_derived_columns_and_the_impulses_are_found(seed):
    states = np.column_stack([columns(seed, free=6, derived=60), np.random.default_rng(9).random(1_000)])
    found = redundant_columns(states, is_impulse=np.arange(69) == 68)
    assert np.flatnonzero(found).tolist() == [*range(6, 66), 68]


@pytest.mark.parametrize(("free", "derived", "rows"), [(6, 50, 1_000), (6, 60, 900), (40, 30, 1_000)])
def test_none_is_found_among_few_columns_or_few_rows_or_mostly_free_ones(free, derived, rows):
    states = columns(0, free, derived, rows)
    assert not redundant_columns(states, is_impulse=np.arange(states.shape[1]) == 0).any()


def test_the_policy_reads_the_position_and_the_goal_alone(agent):
    assert ignored(agent) == list(range(1, DERIVED + 1))
    scrambled = observed(0.5, -0.5)
    scrambled[1:-1] = 3.0
    assert agent.act(scrambled) == agent.act(observed(0.5, -0.5)) < -0.7
    assert agent.act(observed(-0.5, 0.5)) > 0.7


def test_the_model_still_predicts_the_ignored_columns_and_they_never_drift(agent):
    scrambled = observed(0.5, -0.5)
    scrambled[1:-1] += 1
    for observation in observed(0.5, -0.5), scrambled:
        step = agent.model.predict(observation, [-0.8])
        np.testing.assert_allclose(step.next_observation, observed(0.3, -0.5), atol=0.06)


def test_a_continued_run_ignores_the_same_columns_unless_a_rule_may_need_them(agent, tmp_path):
    settings = {"init": agent.run.folder, "steps": 50, "simulator": True}
    assert ignored(bellflow.train(Verbose(), out=tmp_path / "same", **settings)) == ignored(agent)
    assert ignored(bellflow.train(Verbose(), out=tmp_path / "ruled", reward_fn=last_column, **settings)) == []


@pytest.mark.parametrize(
    "setting",
    [{"ignore_derived": False}, {"observation_check": lambda _: True}, {"controller": lambda _: np.ones(1) / 9}],
)
def test_nothing_is_ignored_if_asked_or_under_a_check_or_a_controller(setting):
    assert ignored(bellflow.train(Verbose(), steps=1_000, **SETTINGS | setting)) == []
