"""What happens beside learning: metrics, evaluation, checkpoints and the user's callback."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bellflow.deployment.agent import Agent
from bellflow.deployment.evaluation import run_episodes
from bellflow.io.journal import Journal, ends_episode
from bellflow.io.metrics import Row, append_metrics, drop_torn_line, read_metrics
from bellflow.io.rig import Rig
from bellflow.io.run_folder import METRICS, TENSORBOARD, Run
from bellflow.io.tensorboard_log import TensorBoardLog
from bellflow.learning.state import State
from bellflow.training.progress_bar import ProgressBar
from bellflow.types import IMITATION, Array

_CHECKPOINT_SECONDS = 10.0
"""Rounds since the last checkpoint are learned again on resuming, so a crash costs only this much time."""


@dataclass(frozen=True)
class Progress:
    """What a callback is told, once for each row of metrics.jsonl."""

    steps: int
    metrics: Row
    agent: Agent


Callback = Callable[[Progress], bool | None]
"""Returning False stops training."""


class StopRequested(Exception):
    """The callback returned False."""


class Monitor:
    def __init__(
        self,
        run: Run,
        state: State,
        journal: Journal,
        eval_rig: Rig | None,
        callback: Callback | None,
        bar: ProgressBar,
        started: float,
    ) -> None:
        self.state = state
        """The latest state that finished a round."""
        self.folder = run.folder
        self._run, self._journal, self._eval_rig = run, journal, eval_rig
        self._callback, self._bar, self._repeat = callback, bar, run.config.action_repeat
        axis = "steps" if run.is_online else "round"
        self._board = TensorBoardLog(run.folder / TENSORBOARD, axis) if run.config.tensorboard else None
        self._saved, self._saved_at = state, time.perf_counter()

        drop_torn_line(run.folder / METRICS)
        rows = read_metrics(run.folder / METRICS)
        evaluations = [row for row in rows if "eval_return" in row]
        last_row = rows[-1] if rows else {"steps": 0, "round": 0, "seconds": 0.0}
        self._logged = int(last_row["steps"]), int(last_row["round"])
        self._clock_zero = started - last_row["seconds"]
        # Imitation is first evaluated before any step, for the clone's return.
        self._evaluated_at = evaluations[-1]["steps"] if evaluations else -(run.method in IMITATION)
        self._eval_steps = evaluations[-1]["eval_steps"] if evaluations else 0

    def round_done(self, state: State, measurements: Row) -> None:
        self.state = state
        if time.perf_counter() - self._saved_at > _CHECKPOINT_SECONDS:
            self.save()
        steps = (state.statistics.transitions - self._journal.imported) * self._repeat
        self._log_training(steps, {name: float(value) for name, value in measurements.items()})

    def paused(self, state: State) -> None:
        steps, every = self._journal.steps * self._repeat, self._run.config.eval_every
        self._log_training(steps, {})
        if self._eval_rig and every and steps // every > self._evaluated_at // every:
            self._evaluate(self._eval_rig, steps)

    def progress(self) -> str:
        """What a stop at this point keeps, if anything."""
        if not self._run.is_online:
            return "The rounds so far" * (self._logged[1] > 0)
        return f"{self._journal.steps * self._repeat:,} real steps" * (self._journal.steps > 0)

    def save(self) -> None:
        if self.state is not self._saved:
            self._run.save_state(self.state)
            self._saved, self._saved_at = self.state, time.perf_counter()

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _log_training(self, steps: int, measurements: Row) -> None:
        position = steps, int(self.state.rounds)
        if position <= self._logged:  # written already, by this pause's round or before a crash
            return
        ended = self._ended_episodes(self._logged[0] // self._repeat, steps // self._repeat)
        self._logged = position
        if ended and self._run.method == "gail":  # it stores no rewards
            measurements = measurements | {"episode_steps": float(np.mean([len(rewards) for rewards in ended]))}
        elif ended:
            measurements = measurements | {"episode_return": float(np.mean([rewards.sum() for rewards in ended]))}
        self._log(steps, measurements)

    def _ended_episodes(self, after: int, until: int) -> list[Array]:
        """The rewards of each."""
        transitions = self._journal.transitions[self._journal.imported :]
        ends = after + np.flatnonzero(ends_episode(transitions[after:until]))
        return [transitions["reward"][max(end - transitions["step"][end], 0) : end + 1] for end in ends]

    def _evaluate(self, rig: Rig, steps: int) -> None:
        began = time.perf_counter()
        result = run_episodes(self.state.averaged_policy, rig, self._run.config.eval_episodes, seed=0)
        self._clock_zero += time.perf_counter() - began
        self._evaluated_at = steps
        self._eval_steps += sum(result.lengths) * self._repeat
        self._log(steps, {"eval_return": result.mean_return, "eval_steps": self._eval_steps})

    def _log(self, steps: int, measurements: Row) -> None:
        seconds = round(time.perf_counter() - self._clock_zero, 3)
        row = {"steps": steps, "seconds": seconds, "round": int(self.state.rounds), **measurements}
        append_metrics(self._run.folder / METRICS, row)
        if self._board:
            self._board.add(row)
        self._bar.show(row)
        if self._callback:
            verdict = self._callback(Progress(steps, row, Agent(self._run, self.state)))
            if verdict is not None and not verdict:
                raise StopRequested
