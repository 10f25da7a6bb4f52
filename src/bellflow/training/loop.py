"""Algorithm 1 of "A Contraction Approach to Model-based Reinforcement Learning"."""

from typing import Protocol

from bellflow.io.metrics import Row
from bellflow.learning.state import State
from bellflow.training.learner import Learner
from bellflow.types import Transitions


class Source(Protocol):
    """Where real data comes from."""

    def collect(self, state: State) -> bool:
        """Gather data with the state's policy until the next pause. False once there is no more."""

    def data_for(self, round_index: int) -> Transitions | None:
        """All the data that a round may learn from, or None if that round is not yet due."""


class Observer(Protocol):
    def round_done(self, state: State, measurements: Row) -> None: ...

    def paused(self, state: State) -> None:
        """Every round that is due has been learned."""


def algorithm_1(state: State, source: Source, learner: Learner, observer: Observer) -> State:
    """Learning comes first in the cycle, so that a resumed run catches up before it acts."""
    while True:
        while (data := source.data_for(int(state.rounds))) is not None:
            state, surprise = learner.absorb(state, data)
            window = learner.truncate(state, data)  # line 3
            if learner.overlaps(state):
                state, learned = learner.fit_while_improving(state, window)  # lines 4 and 5
            else:
                state, fit = learner.fit(state, window)  # line 4
                state, gain = learner.improve(state, window)  # line 5
                learned = fit | gain
            observer.round_done(state, surprise | learned)
        observer.paused(state)
        if not source.collect(state):  # line 2
            return state
