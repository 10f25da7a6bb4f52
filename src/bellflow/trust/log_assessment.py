"""An audit's findings from a log that the model has never seen."""

import numpy as np

from bellflow.deployment.agent import Agent
from bellflow.errors import UsageError
from bellflow.io.journal import knows_next_state, with_next_state
from bellflow.theory.intervals import t_interval
from bellflow.trust import accuracy, certificates
from bellflow.trust.assessment import Evidence, how_far_to_trust, measure_branches
from bellflow.trust.findings import Estimate, Judgement, LogAudit, LogReturns
from bellflow.trust.imagination import Returns
from bellflow.trust.off_policy import Yardstick, baseline_of, estimate_return, judge, logged_return, try_policy
from bellflow.trust.trials import known_starts
from bellflow.types import Phase, Transitions

_SAME_ACTION = 1e-3
"""As a share of the half-range: what rounding in a logger or an exported policy may change."""
_OTHER_ACTIONS = "It needs episodes of the policy itself, and the log holds other actions."


def own_episodes(agent: Agent, rows: Transitions) -> Evidence | None:
    """The evidence, if the log holds whole episodes of the agent's deterministic policy and nothing else."""
    actions = agent.run.interface.actions
    chosen = actions.chosen_by(agent.state.averaged_policy, rows["observation"], rows["previous_action"])
    if not agent.model.has_rewards or (np.abs(chosen - rows["action"]) > _SAME_ACTION * actions.scale.std).any():
        return None
    rows = rows[knows_next_state(rows) | rows["terminated"]]
    if np.isnan(rows["reward"]).any():
        return None
    try:
        episodes, steps = baseline_of(rows, agent.config.max_episode_steps, may_split=False)
    except UsageError:
        return None
    for episode in episodes:
        episode["truncated"] = episode["step"] == steps - 1
    return Evidence(episodes, [], known_starts(agent.transitions(), episodes, steps), steps, real_steps=0)


def assess_by_log(
    agent: Agent, episodes: list[Transitions], yardstick: Yardstick | None, span: float, seed: int
) -> LogAudit:
    """Without rewards there is no `yardstick`, and only the dynamics are tested."""
    model, gamma = agent.model, agent.config.gamma
    episodes = [whole for rows in episodes if len(whole := with_next_state(rows))]
    rollouts, beta = measure_branches(agent, None, episodes, span, Phase.AUDIT.rng(seed))
    verdict = how_far_to_trust(rollouts)
    discounted = undiscounted = judgement = None
    if yardstick is not None:
        judgement, discounted, undiscounted = _returns(agent, yardstick)
        verdict += _about_returns(judgement, undiscounted)
    return LogAudit(
        verdict=verdict,
        gamma=gamma,
        episodes=len(yardstick.baseline.episodes if yardstick else episodes),
        model_return=discounted.model_return.estimate if discounted and discounted.model_return else None,
        real_return=discounted.real_return if discounted else None,
        monte_carlo=discounted.monte_carlo if discounted else None,
        discounted=discounted,
        undiscounted=undiscounted,
        judgement=judgement,
        recommended_beta=beta if yardstick and model.has_rewards else None,
        rollouts=rollouts,
        calibration=accuracy.calibration(model, np.concatenate(episodes)),
        trajectory=accuracy.open_loop_trajectory(model, max(episodes, key=len)),
        bounds=[],
        inapplicable_bounds=dict.fromkeys(certificates.DISTANCE_BOUNDS, _OTHER_ACTIONS)
        | certificates.NEVER_APPLICABLE,
    )


def _returns(agent: Agent, yardstick: Yardstick) -> tuple[Judgement, LogReturns, LogReturns]:
    baseline, gamma = yardstick.baseline, agent.config.gamma
    trial = try_policy(agent, yardstick)
    own = try_policy(agent, yardstick._replace(model=agent.model)).returns if agent.model.has_rewards else None
    found = []
    for kind in Returns._fields:
        real, gain = estimate_return(trial, baseline, gamma, kind)
        predicted = Estimate.between(t_interval(x=getattr(own, kind)[0])) if own else None
        found.append(LogReturns(predicted, real, logged_return(baseline, gamma, kind), gain))
    return judge(str(agent.folder), trial, baseline, gamma), found[0], found[1]


def _about_returns(judgement: Judgement, found: LogReturns) -> str:
    predicted = (
        f" It predicts a return of {found.model_return.estimate:.4g} an episode." if found.model_return else ""
    )
    logged = f"the logging policy's {found.monte_carlo.estimate:.4g}"
    if judgement.status == "diagnostic":
        return f"{predicted} The log cannot tell whether the policy beats {logged}. {judgement.reason}"
    answer = {"better": "better than", "worse": "worse than", "cannot tell": "and the log cannot tell that from"}
    return (
        f"{predicted} The real return is probably between {judgement.low:.4g} and {judgement.high:.4g}, "
        f"{answer[judgement.verdict]} {logged}."
    )
