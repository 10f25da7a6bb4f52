"""Episodes that are stuck are cut, and no others."""

import numpy as np
import pytest

import bellflow
from bellflow.errors import UsageError
from bellflow.io.labelling import Labeller
from bellflow.training.agent_view import dynamics_for_agent
from bellflow.training.cutting import is_stuck
from bellflow.training.learner import Learner
from bellflow.types import Actor, UserFunctions
from tasks import QUICK, Slider


def rows_of(*episodes):
    rewards, steps = np.concatenate(episodes), np.concatenate([np.arange(len(one)) for one in episodes])
    return np.rec.fromarrays([rewards, steps, np.full(len(steps), Actor.POLICY)], names="reward,step,actor")


GOOD, FALLEN, DRAINING = np.ones(200), np.repeat([1.0, -1.0], 50), np.linspace(1, -1, 200)


@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        ((GOOD, FALLEN), True),
        ((FALLEN,), False),
        ((GOOD, GOOD[:100]), False),
        ((DRAINING, DRAINING), False),
        ((np.arange(200.0), np.arange(100.0) / 2), False),
        ((0 * GOOD, 0 * FALLEN), False),
    ],
    ids=["fallen", "nothing to compare with", "steady", "rewards always fall", "slow but gaining", "no reward yet"],
)
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (2.0**-20, -4)])
def test_stuck_means_needlessly_worse_than_a_fresh_start(episodes, expected, unit, offset):
    assert is_stuck(rows_of(*(unit * one + offset for one in episodes)), 50) is expected


class Mishap(Slider):
    """Reward 1 a step, but -1 from step 20 of the third episode on."""

    def __init__(self):
        super().__init__(length=150)
        self.taken = 0

    def step(self, action):
        observation, _, *rest = super().step(action)
        self.taken += 1
        return observation, 1.0 if self.taken <= 320 else -1.0, *rest


@pytest.mark.parametrize(
    ("settings", "first_lengths"),
    [
        ({"simulator": True}, [150, 150, 51]),
        ({"simulator": True, "stuck_steps": 0}, [150, 150, 100]),
        ({"simulator": False}, [150, 150, 100]),
    ],
)
def test_a_simulator_is_reset_when_stuck_but_hardware_is_not(settings, first_lengths):
    rows = bellflow.train(Mishap(), steps=400, **QUICK, **settings).transitions()
    assert np.bincount(rows["episode"])[:3].tolist() == first_lengths
    assert not rows["terminated"].any()


def test_the_environments_rewards_cut_nothing_when_others_are_optimised():
    with pytest.raises(UsageError, match="stuck_steps has no effect"):
        bellflow.train(Mishap(), stuck_steps=50, reward_fn="tasks:anything")


@pytest.mark.parametrize(("window", "traps"), [(None, 5), (52, 3), (40, 0)])
def test_the_end_of_a_cut_episode_is_a_trap_for_the_agent_alone(window, traps):
    agent = bellflow.train(Mishap(), steps=400, simulator=True, window=window, **QUICK)
    rows, learner = agent.transitions(), Learner(agent.run, UserFunctions(), 0)
    learner.truncate(agent.state, rows[:350])
    found = learner.truncate(agent.state, rows)
    drawn = found.sample(np.random.default_rng(0), 5_000)
    marked = drawn[drawn["unsafe"]]
    assert {(row["episode"], row["step"]) for row in marked} == {(2, 50 - age) for age in range(traps)}
    assert found.trap_reward == (-1 if traps else None)
    assert not rows["unsafe"].any()
    assert not agent.model.predictor.ending_chances(rows["observation"]).any()


def test_a_trap_is_worth_its_reward_for_ever(slider_agent):
    state, interface = slider_agent.state, slider_agent.run.interface
    label, config = Labeller(interface, UserFunctions()), slider_agent.config
    dynamics, _ = dynamics_for_agent(state, interface.actions, label, config, 0.9, lambda one: one, trap_reward=-2)
    centre, unit = state.statistics.reward_units(may_terminate=False)
    assert dynamics.ending_values[1] * unit + centre / 0.1 == pytest.approx(-20)
    assert dynamics.predictor.endings_seen.tolist() == [0, 1]
