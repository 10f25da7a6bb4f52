"""Starting a run from an earlier one: its settings, its weights and its transitions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bellflow.config import (
    METHOD_DEFAULTS,
    PER_ACTION_SETTINGS,
    Config,
    Recipe,
    may_ignore,
    parse_config,
    unused_by,
)
from bellflow.errors import UsageError
from bellflow.io.labelling import Labeller
from bellflow.io.run_folder import Run
from bellflow.io.tensorboard_log import writer_class
from bellflow.io.user_code import name_of
from bellflow.learning.state import State
from bellflow.types import IMITATION, Method, Transitions, UserFunctions

_INHERITED = (
    *Recipe.model_fields,
    *("history", "action_repeat", "max_episode_steps"),
    *PER_ACTION_SETTINGS,
    *("observation_check", "reward_fn", "termination_fn"),
)


def configure(settings: Mapping[str, Any], method: Method, init: Path | None) -> tuple[Config, Run | None]:
    """The settings of a new run, in which functions stand as their names, and the run that it continues."""
    names: dict[str, Any] = {
        key: name_of(settings[key]) for key in UserFunctions._fields if callable(settings.get(key))
    }
    if method in IMITATION and "eval_episodes" in settings:  # then the clone and the result are evaluated
        names["eval_every"] = (
            settings.get("eval_every") or settings.get("steps") or Config.model_fields["steps"].default
        )
    given = parse_config({**settings, **names})
    if method == "gail" and (given.beta == "auto" or given.objective != "actor-critic"):
        raise UsageError("GAIL needs a fixed beta and the actor-critic objective, so it takes no preset.")
    for name in unused_by(method):
        if name in settings and getattr(given, name) not in (
            Config.model_fields[name].get_default(call_default_factory=True),
            METHOD_DEFAULTS[method].get(name),
            None,
        ):
            cure = " Logs are learned for --rounds." if name == "steps" and method == "offline" else ""
            raise UsageError(f"{name} has no effect on this kind of run ({method}).{cure}")
    if given.tensorboard:
        writer_class()
    if init is None:
        defaults = METHOD_DEFAULTS[method] if given.preset is None else {}
        config = parse_config({**defaults, **settings, **names})
        # A method's defaults are not the user's choices, so they still follow the sizes of the spaces.
        return Config.model_construct(given.model_fields_set, **dict(config)), None
    earlier = Run.open(init)
    if settings.get("action_repeat") is not None and given.action_repeat != earlier.config.action_repeat:
        raise UsageError("action_repeat cannot change under --init: the earlier run's steps would mean other ones.")
    if given.preset not in (None, earlier.config.preset):
        raise UsageError(f"A preset cannot be added to the run in {init}. Leave out --init or --preset.")
    return parse_config({**earlier.config.model_dump(include=set(_INHERITED)), **settings, **names}), earlier


def inherited_state(earlier: Run, run: Run, label: Labeller, rows: Transitions) -> State:
    """The earlier run's weights, with the statistics of the new run's `rows` under its own rules."""
    state = earlier.load_state()
    fresh = run.fresh_state()
    if may_ignore(run.config) and state.statistics.is_ignored is not None:
        fresh = fresh._replace(statistics=fresh.statistics._replace(is_ignored=state.statistics.is_ignored))
    model = state.model if state.has_model else fresh.model
    state = state._replace(
        statistics=fresh.statistics,
        model=model,
        particles=fresh.particles,
        miss_moments=fresh.miss_moments,
        discriminator=None,
    )
    if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, fresh):
        raise UsageError(
            f"The networks of {earlier.folder} do not fit these settings. Under --init, leave the kinds and "
            "sizes of the model and the policy as they were."
        )
    known = earlier.interface.actions.command_range
    for name, own, limit in zip(
        ("action_low", "action_high"), known, (run.config.action_low, run.config.action_high), strict=True
    ):
        if limit != getattr(earlier.config, name) and limit is not None and not np.allclose(limit, own):
            raise UsageError(
                f"{name} cannot change under --init: the policy has learned to act within {known.tolist()}."
            )
    statistics = fresh.statistics.including(label(rows), rows["observation"])
    if not state.rounds:
        return state._replace(statistics=statistics)
    # The policy that the user got is the one to go on from, and it must act the same in the new scale.
    policy = state.averaged_policy.rescaled(statistics.observation_scale())
    agent = state.agent._replace(actor=state.agent.actor._replace(weights=policy.actor))
    state = state._replace(
        statistics=statistics, agent=agent, policy=policy, averaged_policy=policy, data_policy=policy
    )
    return state.exploring() if run.is_online and not state.has_improved else state
