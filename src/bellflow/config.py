"""Settings: their defaults, limits and meanings. Each is a flag, a TOML key and a keyword argument."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from bellflow.errors import UsageError, unknown_name
from bellflow.types import RULES, Method, Sizes

MAX_STEPS = 10_000_000
MAX_EPISODES = 100_000
MAX_ROWS_PER_ROUND = 500_000
PER_ACTION_SETTINGS = "action_low", "action_high", "max_action_change", "safe_action"
_LEAST_HORIZON = 50
_ACTOR_CRITIC_SETTINGS = "critic_learning_rate", "target_rate", "target_entropy", "early_temperature"

PerAction = Annotated[tuple[float, ...], BeforeValidator(lambda value: np.ravel(value).tolist())]
"""One number for all action dimensions, or one for each."""

JsonObject = Annotated[
    dict[str, Any], BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)
]


class Recipe(BaseModel):
    """The settings that shape learning. Runs with equal recipes and spaces share compiled code."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        protected_namespaces=(),
    )

    gamma: float = Field(0.998, gt=0, lt=1)
    """Discount of the return. With episodes of n actions, the default is at most 1 - 1/n, but at least 0.98."""
    beta: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = 0.985
    """Discount of the branched rollouts, at most gamma^2 by default, or auto: what new data vouches for."""
    beta_tolerance: float = Field(0.02, gt=0, le=1)
    """Error that the model may add to a branched return, as a share of the range of returns."""
    beta_errors: Literal["absolute", "signed"] = "absolute"
    """How that error is measured. Choose signed for noisy systems, where even an exact model errs."""
    long_strides: bool = True
    """Branches advance by whole rollouts, not by single steps, so that long ones keep up with the policy."""
    recent_starts: bool = True
    """The branches' starts favour recent data, as the model's batches do."""
    branch_share: float = Field(0.6, ge=0, le=1)
    """Until an episode terminates, this share of the agent's rows follows branches; the rest are real states."""
    opening_share: float = Field(0.3, ge=0, le=1)
    """Until an episode terminates, this share of those real states and starts is from episodes' first 50 steps."""
    late_step_weight: float | None = Field(None, ge=0, le=1)
    """Step t of an episode weighs from 1 down to this, by gamma^t (default: 0.1, or 1 once one has terminated)."""
    objective: Literal["actor-critic", "branched-return"] = "actor-critic"
    """The gamma-discounted soft return from branched states, or the paper's beta-discounted return."""
    round_steps: int = Field(50, ge=1, le=MAX_STEPS)
    """Real steps for each round of learning."""
    window: int | None = Field(None, ge=1)
    """Learn from this many of the latest transitions (default: all). Every transition stays stored."""
    recency: float = Field(2.0, ge=1, le=10)
    """How strongly the model's batches favour recent data; 1 is uniform."""
    batch_size: int = Field(64, ge=1, le=8192)
    """Rows in each update of the model or the policy."""
    damp_impulses: bool = True
    """Shrink the observations that rest at one value and only flicker, such as contact forces, if they are many."""
    ignore_derived: bool = True
    """If the warm-up shows most of many observations to follow from earlier ones, read only the rest."""
    robust_scale: bool = True
    """Scale each observation by its quartiles where that is finer, so that mishaps do not blur usual states."""
    overlap_fit: bool = True
    """From round 20 on, fit the model on a second core while the agent learns from that of the round before."""
    gradient_limit: float = Field(1.0, ge=0)
    """Longest gradient in an update of the model or the critics; 0 is no limit."""
    model: Literal["stochastic", "deterministic"] = "stochastic"
    """A Gaussian fitted by likelihood, or a point prediction fitted by l2 error."""
    model_members: int = Field(4, ge=2, le=32)
    """Networks in the model's ensemble."""
    model_width: int = Field(128, ge=1, le=1024)
    """Units in each hidden layer of the model."""
    model_depth: int = Field(4, ge=1, le=8)
    """Hidden layers of the model."""
    model_linear_path: bool = True
    """Of three or more hidden layers, the first is linear, so that the inputs reach the outputs directly."""
    model_sharp: bool = True
    """The model's units bend four times as sharply, which suits contacts."""
    model_updates: int = Field(100, ge=1, le=10_000)
    """Updates of each member in a round."""
    model_learning_rate: float = Field(4e-3, gt=0)
    """The model's step size at the start of a round; it falls linearly within the round."""
    model_weight_decay: float = Field(0.1, ge=0)
    """The model's weight decay, relative to its step size."""
    model_trend: bool = False
    """Fit a linear model first, and let the networks learn what it leaves."""
    model_spectral_norm: float | None = Field(None, gt=0)
    """Cap on the largest singular value of each layer of the model (default: none)."""
    calibrate_noise: bool = True
    """The agent's model noise takes the size and the correlations of the model's errors on the latest new steps."""
    model_noise: float = Field(1.0, ge=0)
    """The agent meets this many times that noise. More gives a warier and slower controller."""
    noise_slope: bool = True
    """The policy's gradient counts how actions change that noise."""
    range_margin: float = Field(0.1, ge=0)
    """The agent's model steps stay within the data's range, plus this share of it on each side; 0 is no limit."""
    policy: Literal["squashed", "projected"] = "squashed"
    """A Gaussian squashed by tanh, or one of constant deviation clipped to the bounds, as in the paper."""
    policy_spectral_norm: float | None = Field(None, gt=0)
    """Cap on the largest singular value of each layer of the policy (default: none)."""
    agent_width: int = Field(128, ge=1, le=1024)
    """Units in each of the two hidden layers of the policy and the critics."""
    agent_updates: int = Field(44, ge=1, le=10_000)
    """Updates of the policy and the critics in a round."""
    horizon: int = Field(16, ge=1, le=50)
    """Model steps that the policy's gradient passes through."""
    row_gradient_limit: float = Field(2.0, ge=0)
    """No row's gradient on an action is longer than this many times the batch's mean; 0 is no limit."""
    actor_learning_rate: float = Field(1.4e-3, gt=0)
    """The policy's step size. With n actions, more than 3, the default is 3/n of this."""
    critic_learning_rate: float = Field(3e-3, gt=0)
    """The critics' step size."""
    target_rate: float = Field(0.02, gt=0, le=1)
    """How far the critics that give the targets move towards the learning ones in each update."""
    target_entropy: float = Field(-0.5, lt=math.log(2))
    """Entropy that exploration keeps, in nats for each action dimension scaled to [-1, 1]."""
    early_temperature: float = Field(0.14, gt=0)
    """Early on, the least weight of entropy beside rewards of size 1. Past three actions, they share it."""
    early_rounds: int = Field(120, ge=1)
    """The round by which that floor has halved; it fades quickly after."""
    noise_correlation: float = Field(0.6, ge=0, lt=1)
    """Correlation of the exploration noise between real steps. Its default shrinks like actor_learning_rate's."""
    kl_radius: float = Field(0.15, gt=0)
    """Radius of the ball round the data policy: the mean KL, in nats, that one round may move the policy."""
    kl_growth: float = Field(8.0, ge=1)
    """The radius grows in proportion to the data, from the end of warm-up, to at most this many times itself."""
    kl_centre: Literal["latest", "mixture"] = "latest"
    """The data policy: the one that acted last, or the mixture of all that acted in the window."""
    acting_averaging: int = Field(3, ge=1)
    """The acting policy averages about this many rounds of the learning one. Above 1, the ball holds it alone."""
    policy_averaging: int = Field(24, ge=1)
    """The delivered policy averages the weights of about this many rounds; 1 is the latest alone."""
    stuck_is_final: bool = True
    """Until an episode terminates, the agent takes states that are seen mostly when stuck to have no way out."""
    early_homing: float = Field(3.0, ge=0)
    """An early charge for leaving the start's pose, if no episode ends. With n actions, 1 - 3/n of it applies."""
    pessimism: float = Field(0.03, ge=0)
    """From logs: the odds that a step is fatal, for each multiple of the usual disagreement beyond the first."""
    clone_radius: float = Field(2.5, gt=0)
    """From logs: the radius of the ball round the logging policy's clone, as a mean KL in nats."""
    demonstration_share: float = Field(0.25, ge=0, lt=1)
    """GAIL: the demonstrations' share of the model's batches and of the branches' starts."""
    demonstration_pull: float = Field(300.0, ge=0)
    """GAIL: the weight, beside the return, of the policy's mean squared miss of the demonstrated commands."""
    discriminator_penalty: float = Field(1.0, gt=0)
    """GAIL: the charge on the squared slope of the discriminator, between the expert's steps and the policy's."""

    @model_validator(mode="after")
    def _round_fits_in_memory(self) -> Self:
        if self.batch_size * max(self.model_updates, self.agent_updates) > MAX_ROWS_PER_ROUND:
            raise ValueError(
                f"batch_size times model_updates or agent_updates is over the limit of {MAX_ROWS_PER_ROUND:,}"
            )
        return self


class Config(Recipe):
    """Every setting of a run."""

    steps: int = Field(20_000, ge=1, le=MAX_STEPS)
    """Real steps in all, warm-up included."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Seed of all randomness in the run."""
    preset: Literal["paper"] | None = None
    """paper: the defaults become those of Algorithm 1 as printed."""
    warmup_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    """Real steps before learning starts (default: from the sizes of the observation and the action)."""
    rounds: int = Field(100, ge=1, le=100_000)
    """From logs: rounds of policy improvement."""
    history: int = Field(1, ge=1, le=500)
    """Observations that the model and the policy see, with the actions between them."""
    action_repeat: int = Field(1, ge=1, le=1_000)
    """Real steps for which each action is held. Apart from steps and eval_every, settings then count actions."""
    env_kwargs: JsonObject = Field(default_factory=dict)
    """Keyword arguments for the environment's constructor, as JSON."""
    simulator: bool | None = None
    """Whether the environment may be paused, replayed and copied (default: only known simulators)."""
    max_episode_steps: int | None = Field(None, ge=1)
    """Cut episodes at this length, and reset (default: the environment's own limit)."""
    stuck_steps: int | None = Field(None, ge=0, le=10_000)
    """Cut an episode that has earned needlessly little for this long (default: 50; on hardware 0, never)."""
    stray_steps: int | None = Field(None, ge=0, le=10_000)
    """GAIL: cut an episode this long after it left the demonstrated range (default: 30; on hardware 0, never)."""
    eval_every: int | None = Field(None, ge=1)
    """Evaluate in a second environment after every this many real steps (default: never)."""
    eval_episodes: int = Field(5, ge=1, le=MAX_EPISODES)
    """Episodes in each evaluation during training."""
    tensorboard: bool = False
    """Also write the metrics for TensorBoard, in the run's folder."""
    action_low: PerAction | None = None
    """Lowest action to use (default: the action space's)."""
    action_high: PerAction | None = None
    """Highest action to use (default: the action space's)."""
    max_action_change: PerAction | None = None
    """Largest change of the action from one step to the next, in the environment's units."""
    safe_action: PerAction | None = None
    """Action sent on every exit and, on hardware, at the end of every episode."""
    controller: str | None = None
    """module:function, observation -> action. Acts in place of random warm-up; the policy starts as its clone."""
    observation_check: str | None = None
    """module:function, observation -> True while it is safe. False ends the episode as the worst outcome."""
    reward_fn: str | None = None
    """module:function in jax.numpy, (observation, action, next_observation) -> reward to optimise."""
    termination_fn: str | None = None
    """module:function in jax.numpy, (observation, action, next_observation) -> whether the task is over."""

    @model_validator(mode="after")
    def _nothing_is_unused(self) -> Self:
        for condition, holds, names in (
            ("eval_every is set", self.eval_every is not None, ["eval_episodes"]),
            (
                "the rewards are the environment's own",
                self.reward_fn is None or not self.stuck_steps,
                ["stuck_steps"],
            ),
            ("the objective is actor-critic", self.objective == "actor-critic", _ACTOR_CRITIC_SETTINGS),
        ):
            for name in names:
                default = Config.model_fields[name].default
                if not holds and getattr(self, name) not in (default, CAUTIOUS.get(name, default)):
                    raise ValueError(f"{name} has no effect unless {condition}")
        return self

    @property
    def recipe(self) -> Recipe:
        return Recipe(**self.model_dump(include=set(Recipe.model_fields)))


CAUTIOUS: dict[str, Any] = {
    "gamma": 0.995,
    "beta": 0.9,
    "long_strides": False,
    "recent_starts": False,
    "branch_share": 1.0,
    "opening_share": 0.0,
    "ignore_derived": False,
    "robust_scale": False,
    "model_sharp": False,
    "noise_slope": False,
    "acting_averaging": 1,
    "stuck_is_final": False,
    "batch_size": 128,
    "overlap_fit": False,
    "gradient_limit": 0.0,
    "model_linear_path": False,
    "model_updates": 60,
    "calibrate_noise": False,
    "range_margin": 0.0,
    "agent_updates": 70,
    "horizon": 5,
    "row_gradient_limit": 0.0,
    "actor_learning_rate": 7e-4,
    "critic_learning_rate": 1e-3,
    "kl_radius": 0.1,
}
"""Smaller steps in a plainer model, for a policy that starts as a clone and has more to lose than to find."""
_FROM_A_CLONE = CAUTIOUS | {"early_rounds": 1}
_FROM_LOGS = _FROM_A_CLONE | {"model_trend": True}
METHOD_DEFAULTS = {
    "online": {},
    "offline": _FROM_LOGS,
    "fit": _FROM_LOGS,
    "bc": _FROM_A_CLONE,
    "gail": _FROM_A_CLONE,
}
"""A log is fitted once, so the trend costs nothing. A clone needs no push to explore."""

_PAPER_ROUND_STEPS = 1_000
_PAPER: dict[str, Any] = CAUTIOUS | {
    "damp_impulses": False,
    "stuck_steps": 0,
    "gamma": 0.9,
    "beta": 0.85,
    "late_step_weight": 0.0,
    "objective": "branched-return",
    "horizon": 25,
    "round_steps": _PAPER_ROUND_STEPS,
    "recency": 1.0,
    "model": "deterministic",
    "model_trend": True,
    "model_width": 64,
    "model_depth": 2,
    "model_updates": 300,
    "model_weight_decay": 0.01,
    "model_spectral_norm": 3.0,
    "policy": "projected",
    "policy_spectral_norm": 1.3,
    "agent_width": 32,
    "agent_updates": 100,
    "actor_learning_rate": 3e-3,
    "noise_correlation": 0.0,
    "kl_radius": 0.2,
    "kl_growth": 1.0,
    "kl_centre": "mixture",
    "policy_averaging": 1,
    "early_homing": 0.0,
}


def parse_config(settings: Mapping[str, Any]) -> Config:
    """Check settings from any source."""
    for name in settings:
        if name not in Config.model_fields:
            raise unknown_name("setting", name, Config.model_fields)
    try:
        config = Config(**settings)
        if config.preset is None:
            return config
        round_steps = config.round_steps if "round_steps" in settings else _PAPER_ROUND_STEPS
        return Config.model_validate({**_PAPER, "warmup_steps": round_steps, "window": 2 * round_steps, **settings})
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        setting = f"{problem['loc'][0]} = {problem['input']!r}: " if problem["loc"] else ""
        raise UsageError(f"Bad setting: {setting}{reason}.") from None


def may_ignore(config: Config) -> bool:
    """A history or a user's rule may need any observation."""
    has_rules = config.reward_fn or config.termination_fn or config.observation_check
    return config.ignore_derived and config.history == 1 and not has_rules


def unused_by(method: Method) -> tuple[str, ...]:
    """The settings that mean nothing to a kind of run."""
    of_logs = "rounds", "pessimism", "clone_radius"
    of_gail = "demonstration_share", "demonstration_pull", "discriminator_penalty", "stray_steps"
    of_steps = "steps", "warmup_steps", "eval_every", "controller", "stuck_steps", "overlap_fit"
    of_online = "ignore_derived", "stuck_is_final"
    of_environments, of_rewards = ("env_kwargs", "simulator"), ("reward_fn", "stuck_steps", "early_homing")
    of_clones = "batch_size", "damp_impulses", "policy", "policy_spectral_norm", "agent_width", "agent_updates"
    return {
        "online": (*of_logs, *of_gail),
        "offline": (*of_steps, *of_online, *of_environments, *of_gail),
        "fit": (*of_steps, *of_online, *of_environments, *of_gail, *of_logs),
        "gail": (*of_logs, *of_rewards, *of_online, "controller", "beta_tolerance", "beta_errors"),
        "bc": (*of_steps, "stray_steps", "rounds", *RULES, *(set(Recipe.model_fields) - {"gamma", *of_clones})),
    }[method]


def sized_defaults(
    config: Config, sizes: Sizes, warmup_share: float = 1.0, episode_steps: int | None = None
) -> dict[str, Any]:
    """Values, following the sizes of the spaces and the episodes, for the settings that the user left alone."""
    # More inputs need more data for a first model, and more actions need more exploring.
    warmup = warmup_share * 40 * (sizes.sensed + sizes.action) * math.sqrt(sizes.action)
    # The same step in each of many actions is a larger step in all.
    share = min(1, 3 / sizes.action)
    gentler = {"actor_learning_rate", "noise_correlation"} - config.model_fields_set
    shorter = {}
    if "beta" not in config.model_fields_set:
        gamma = config.gamma
        if episode_steps and "gamma" not in config.model_fields_set:
            # Beyond an episode's end there is no data, and a slow approach would cost too little.
            gamma = min(gamma, 1 - 1 / max(episode_steps, _LEAST_HORIZON))
        # The bounds on branched returns need a beta below gamma.
        shorter = {"gamma": gamma, "beta": min(float(config.beta), gamma**2)}
    return shorter | {
        "warmup_steps": config.warmup_steps or min(max(50 * round(warmup / 50), 100), 2_000),
        **{name: share * getattr(config, name) for name in gentler},
    }
