"""What an audit finds. Every number carries a status that says how far it can be relied on."""

from dataclasses import dataclass
from typing import Literal, Self

Status = Literal["guaranteed", "approximate", "diagnostic"]
"""Guaranteed: proved, at 95% confidence where it rests on a sample. Approximate: a 95% interval or estimate that
can miss rare events. Diagnostic: a description of the sample, with no promise."""


@dataclass(frozen=True)
class Estimate:
    estimate: float
    low: float
    high: float
    status: Status

    @classmethod
    def between(cls, interval: tuple[float, float], status: Status = "approximate") -> Self:
        return cls(sum(interval) / 2, *interval, status)

    def minus(self, other: Estimate) -> Estimate:
        """The difference, taking the two errors as independent."""
        centre = self.estimate - other.estimate
        half_width = ((self.high - self.low) ** 2 + (other.high - other.low) ** 2) ** 0.5 / 2
        return Estimate.between((centre - half_width, centre + half_width))


@dataclass(frozen=True)
class ReturnFindings:
    """The deterministic policy's return, discounted or not."""

    model_return: Estimate
    real_return: Estimate
    """From the real episodes, narrowed by the model where that helps."""
    monte_carlo: Estimate
    """The plain t interval of the same episodes."""
    distribution_free: Estimate
    """Holds for any law of returns, rare disasters included. Guaranteed if the range of rewards was declared."""
    gap: Estimate
    """Real minus model."""


@dataclass(frozen=True)
class Decomposition:
    """Eq. 8 and Eq. 4, discounted. The data policy is the exploring one that gathered the run's latest data.

    Terms that need its real episodes are None if none were run.
    """

    real_improvement: Estimate | None
    """R(policy, real) - R(data policy, real): Eq. 8's first policy term, and Eq. 4's left side."""
    model_error: Estimate | None
    """R(data policy, real) - R(data policy, model)."""
    model_improvement: Estimate
    """R(policy, model) - R(data policy, model): minus Eq. 8's second policy term."""
    improved: Literal["yes", "no", "cannot tell"]


@dataclass(frozen=True)
class RolloutErrors:
    """Closed-loop model branches from real states. Errors are in standard deviations of the training data."""

    trusted_steps: int
    tolerance: float
    share_within_tolerance: list[float]
    """For each length from 1: branches that have stayed within tolerance and agreed about ending."""
    by_observation: dict[str, list[float | None]]
    """Root mean square error for each length."""
    status: Status = "diagnostic"


@dataclass(frozen=True)
class Calibration:
    """How often real one-step outcomes fell inside the model's central intervals."""

    expected: list[float]
    observed: list[float]
    status: Status = "diagnostic"


@dataclass(frozen=True)
class Constant:
    """A Lipschitz constant, which lies between a sampled slope and a certified upper bound."""

    name: str
    sampled: float
    certified: float
    sampled_status: Status = "diagnostic"
    certified_status: Status = "guaranteed"


@dataclass(frozen=True)
class Smoothness:
    """Constants of the ensemble's mean and the deterministic policy."""

    standardised: list[Constant]
    """With states in standard deviations and actions in [-1, 1]. The bounds use these."""
    raw: list[Constant]
    """In the environment's units."""
    gamma_eta_below_one: bool
    beta_eta_below_one: bool
    """Both by the certified eta in the standardised norm."""


@dataclass(frozen=True)
class Bound:
    name: str
    value: float
    status: Status
    limits: str
    """The difference whose size is at most `value`."""
    vacuous: bool
    """Whether the range of rewards alone says as much."""


@dataclass(frozen=True)
class Trajectory:
    """One episode's observations, by name, beside the model's from the same start."""

    real: dict[str, list[float]]
    predicted: dict[str, list[float]]


@dataclass(frozen=True)
class Audit:
    verdict: str
    gamma: float
    episodes: int
    real_steps: int
    """Taken by this audit, the data policy's episodes included."""
    model_return: float
    real_return: Estimate
    monte_carlo: Estimate
    """These three repeat `discounted`."""
    discounted: ReturnFindings
    undiscounted: ReturnFindings
    mean_model_return: float
    """Discounted, in the ensemble's mean without noise. The bounds concern this model."""
    decomposition: Decomposition
    recommended_beta: float
    rollouts: RolloutErrors
    calibration: Calibration
    smoothness: Smoothness | None
    bounds: list[Bound]
    inapplicable_bounds: dict[str, str]
    """Each other statement, and why it says nothing here."""
    trajectory: Trajectory
    model_return_status: Status = "approximate"
    recommended_beta_status: Status = "approximate"


Verdict = Literal["better", "worse", "cannot tell"]


@dataclass(frozen=True)
class Judgement:
    """A deterministic policy's undiscounted return, estimated from a log, against the logging policy's."""

    run: str
    estimate: float
    low: float
    high: float
    verdict: Verdict
    reason: str
    share_outside: float
    """Of its simulated steps: those unlike any in the log."""
    status: Status
    trained_on_log: bool = False


@dataclass(frozen=True)
class Comparison:
    ranking: list[Judgement]
    """Highest estimate first."""
    logging_policy: Estimate
    episodes: int
    episode_steps: int
    """Where every return is cut."""
    assumptions: str = (
        "The columns show the system's state, nothing unlogged drove both the actions and the system, and new "
        "episodes start like the logged ones."
    )


@dataclass(frozen=True)
class LogReturns:
    model_return: Estimate | None
    """In the run's own model, if that has learned rewards."""
    real_return: Estimate
    """In a model fitted to the log alone."""
    monte_carlo: Estimate
    """The plain t interval of the log's episodes, and so the logging policy's return."""
    gain: Estimate
    """real_return minus monte_carlo."""


@dataclass(frozen=True)
class LogAudit:
    """An audit by a log of other actions than the policy's own. Returns are None if it has no rewards."""

    verdict: str
    gamma: float
    episodes: int
    model_return: float | None
    real_return: Estimate | None
    monte_carlo: Estimate | None
    """These three repeat `discounted`."""
    discounted: LogReturns | None
    undiscounted: LogReturns | None
    judgement: Judgement | None
    recommended_beta: float | None
    rollouts: RolloutErrors
    """Open-loop, under the logged actions, as is the test behind `recommended_beta`."""
    calibration: Calibration
    trajectory: Trajectory
    bounds: list[Bound]
    inapplicable_bounds: dict[str, str]
    assumptions: str = Comparison.assumptions
    model_return_status: Status = "approximate"
    recommended_beta_status: Status = "diagnostic"
