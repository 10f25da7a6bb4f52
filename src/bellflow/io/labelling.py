"""From stored transitions to what is learned, with the user's reward and termination rules applied.

Rules are applied as data is used, so the stored rewards stay the real ones.
"""

import numpy as np

from bellflow.errors import LearningDiverged
from bellflow.io.interface import Interface
from bellflow.io.user_code import batched_rule
from bellflow.learning.scaling import Steps
from bellflow.types import Transitions, UserFunctions


class Labeller:
    def __init__(self, interface: Interface, functions: UserFunctions, *, hides_rewards: bool = False) -> None:
        self._hides_rewards = hides_rewards
        self._action_scale, self.history = interface.actions.scale, interface.history
        self.reward_rule = batched_rule("reward_fn", functions.reward_fn, interface)
        self.termination_rule = batched_rule("termination_fn", functions.termination_fn, interface)

    def __call__(self, rows: Transitions) -> Steps:
        transition = rows["observation"], rows["action"], rows["next_observation"]
        reward = np.full(len(rows), np.nan) if self._hides_rewards else rows["reward"]
        terminated = rows["terminated"]
        change = (rows["next_observation"] - rows["observation"])[:, : self.history.sensed]
        is_whole = ~np.isnan(change[:, 0])
        if self.reward_rule:
            reward = np.where(is_whole, np.asarray(self.reward_rule(*transition), np.float64), np.nan)
            if not np.isfinite(reward[is_whole]).all():
                raise LearningDiverged(
                    "The reward that reward_fn gives a real transition is not finite. Correct it."
                )
        if self.termination_rule:
            terminated = np.where(is_whole, np.asarray(self.termination_rule(*transition)) > 0, terminated)
        return Steps(
            observation=rows["observation"],
            action=self._action_scale.standardise(rows["action"]),
            next_observation=rows["next_observation"],
            outcome=np.column_stack([change, reward]),
            endings=np.column_stack([terminated, rows["unsafe"]]),
            is_first=rows["step"] == 0,
        )

    def relabelled(self, rows: Transitions) -> Transitions:
        """A copy that holds the rules' rewards and terminations."""
        steps, rows = self(rows), rows.copy()
        rows["reward"], rows["terminated"] = steps.outcome[:, -1], steps.endings[:, 0]
        return rows
