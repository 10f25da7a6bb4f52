"""A model fitted to a log and to nothing else, to judge policies by. It is not stored."""

from pathlib import Path
from typing import Any

import numpy as np

from bellflow.config import METHOD_DEFAULTS, Config, parse_config
from bellflow.deployment.world_model import WorldModel
from bellflow.errors import UsageError
from bellflow.io.interface import Interface
from bellflow.io.labelling import Labeller
from bellflow.io.run_folder import Run
from bellflow.learning.state import initial_state
from bellflow.logs.dataset import Dataset
from bellflow.logs.stored import to_transitions
from bellflow.messages import notify
from bellflow.training.holdout import hold_out
from bellflow.training.log_learner import LogLearner
from bellflow.training.offline import require_enough
from bellflow.trust.off_policy import Yardstick, baseline_of
from bellflow.trust.support import Support
from bellflow.types import Phase, UserFunctions


def fit_yardstick(log: Dataset, like: Interface, settings: dict[str, Any], functions: UserFunctions) -> Yardstick:
    """`like` gives the spaces and the order of columns. `settings` may hold a seed, a history and a time limit."""
    require_enough(log.transitions)
    config: Config = parse_config(METHOD_DEFAULTS["fit"] | settings)
    log = log.in_order_of(like.columns, (like.observations.size, like.actions.size), "the run")
    reach = np.vstack([log.actions.min(0), log.actions.max(0), like.actions.command_range])
    interface = Interface.of(
        like.observations.space, like.actions.space, config, np.array([reach.min(0), reach.max(0)]), like.columns
    )
    rows = to_transitions(log, interface)
    labelled = Labeller(interface, functions).relabelled(rows)
    if np.isnan(labelled["reward"]).all():
        raise UsageError("The log has no rewards. Name their column with --reward, or give --reward-fn.")
    baseline = baseline_of(labelled, config.max_episode_steps)

    notify("Fitting a model to the log alone.")
    rows["use"] = hold_out(rows, testing=False)
    # Its weights must not start where those of a run with the same seed did.
    state = initial_state(interface.sizes, config, int(Phase.AUDIT.rng(config.seed).integers(2**62)))
    learner = LogLearner(Run(Path(), config, interface, None, "", "fit"), functions, state)
    state, _ = learner.absorb(state, rows)
    state, _ = learner.fit(state, learner.truncate(state, rows))
    return Yardstick(WorldModel(interface, state), baseline, Support(rows), config.seed)
