"""Episodes that are stuck are cut, and no others."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logit

import bellflow
from bellflow.config import Recipe
from bellflow.errors import UsageError
from bellflow.io.labelling import Labeller
from bellflow.learning.networks import Layer
from bellflow.learning.optimiser import trainable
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

    good_steps = 320

    def __init__(self):
        super().__init__(length=150)
        self.taken = 0

    def step(self, action):
        observation, _, *rest = super().step(action)
        self.taken += 1
        return observation, 1.0 if self.taken <= self.good_steps else -1.0, *rest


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


class LateMishap(Mishap):
    """The mishap comes at step 100 of the third episode."""

    good_steps = 400


@pytest.mark.parametrize(
    ("task", "window", "trapped"),
    [
        (LateMishap, None, range(61, 111)),
        (LateMishap, 42, range(108, 111)),
        (LateMishap, 30, ()),
        (Mishap, None, ()),
    ],
)
def test_the_stuck_steps_after_a_good_start_are_traps_for_the_agent_alone(task, window, trapped):
    agent = bellflow.train(task(), steps=450, simulator=True, window=window, **QUICK)
    rows, learner = agent.transitions(), Learner(agent.run, UserFunctions(), 0)
    learner.truncate(agent.state, rows[:410])
    drawn = learner.truncate(agent.state, rows).sample(np.random.default_rng(0), 20_000)
    assert {(row["episode"], row["step"]) for row in drawn[drawn["unsafe"]]} == {(2, step) for step in trapped}
    assert not rows["unsafe"].any()
    assert not agent.model.predictor.ending_chances(rows["observation"]).any()


@pytest.mark.parametrize(("stuck_share", "hazard"), [(0.3, 0), (0.6, 0), (0.8, 0.05), (1 - 1e-6, 0.1)])
def test_a_state_seen_mostly_when_stuck_may_yield_the_stuck_reward_for_ever(slider_agent, stuck_share, hazard):
    state, interface = slider_agent.state, slider_agent.run.interface
    weight, _ = state.model.ending.weights.heads[0]
    head = Layer(0 * weight, np.full(2, (logit(stuck_share) + 3) / 4, np.float32))
    ending = trainable(state.model.ending.weights._replace(heads=(head,)))
    state, label = state._replace(model=state.model._replace(ending=ending)), Labeller(interface, UserFunctions())
    dynamics, _ = dynamics_for_agent(state, interface.actions, label, Recipe(), 0.9, lambda d: d, trap_reward=-2)
    step = dynamics.step(jnp.zeros((1, 2)), jnp.zeros((1, 1)), jnp.zeros((1, 2)), 0)
    centre, unit = state.statistics.reward_units(may_terminate=False)
    assert step.survival[0] == pytest.approx(1 - hazard, abs=1e-5)
    assert step.end_value[0] * unit == pytest.approx(hazard * (-2 - centre) / 0.1, abs=1e-4)
