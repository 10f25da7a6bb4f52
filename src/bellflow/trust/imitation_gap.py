"""How far an imitation is from its expert, and what Corollaries 1 and 2 make of that.

Both corollaries need an upper bound on a divergence. Samples give only a lower one, so nothing here is a guarantee.
"""

from dataclasses import dataclass

import jax
import numpy as np
from scipy.special import entr

from bellflow.deployment.agent import Agent
from bellflow.io.journal import ends_episode
from bellflow.io.metrics import Row
from bellflow.learning.discriminator import (
    UPDATES,
    contest,
    fit_judge,
    js_lower_bound,
    log_odds,
    new_judge,
    pairs_of,
)
from bellflow.learning.policy import Policy
from bellflow.theory import paper_bounds, sharper_bounds
from bellflow.theory.hypotheses import horizon
from bellflow.types import Actor, Array, Phase, Transitions, Use

_LATEST_ROWS, _MOST_DEMONSTRATED_ROWS = 3_000, 20_000
_BLOCK_ROWS = 10
_JUDGE_PASSES = 25


@dataclass(frozen=True)
class Player:
    """The expert, the clone or GAIL. What was not measured is None."""

    episode_return: float | None
    episode_steps: float | None
    action_error: float | None = None
    """Root mean square, on demonstrated rows that cloning held out, as a share of the actions' range."""
    kl_pi: float | None = None
    js: float | None = None
    """Both estimate lower bounds, in nats."""


@dataclass(frozen=True)
class ImitationGap:
    players: dict[str, Player]
    bounds: dict[str, dict[str, float]]
    """By statement and player, as a share of the most that discounted returns can differ."""


def measure_gap(agent: Agent, transitions: Transitions, metrics: list[Row]) -> ImitationGap:
    shown, own = np.split(transitions, [np.count_nonzero(transitions["actor"] == Actor.LOG)])
    held_out = shown[shown["use"] == Use.STOPPING]
    returns = {row["steps"]: row["eval_return"] for row in metrics if "eval_return" in row}
    episodes, has_rewards = int(np.count_nonzero(shown["step"] == 0)) or 1, not np.isnan(shown["reward"]).all()
    expert = Player(float(np.nansum(shown["reward"]) / episodes) if has_rewards else None, len(shown) / episodes)

    def player(policy: Policy, steps: int, rows: Transitions) -> Player:
        lengths = rows["step"][ends_episode(rows)] + 1
        js = _js(agent, shown[:_MOST_DEMONSTRATED_ROWS], rows) if len(rows) >= 2 * _BLOCK_ROWS else None
        mean_length = float(lengths.mean()) if len(lengths) else None
        return Player(returns.get(steps), mean_length, *_action_gap(agent, policy, held_out), js)

    start = agent.run.initial_state() if agent.run.is_online else agent.state
    by_clone = own["policy_round"] == start.rounds
    players = {"expert": expert, "clone": player(start.averaged_policy, 0, own[by_clone])}
    if agent.state.rounds > start.rounds:
        latest = own[~by_clone][-_LATEST_ROWS:]
        whole = latest[np.argmax(latest["step"] == 0) :] if len(latest) else latest
        players["GAIL"] = player(agent.state.averaged_policy, len(own) * agent.config.action_repeat, whole)

    gamma, bounds = agent.config.gamma, {}
    for name, statement, divergence in (
        ("corollary1", paper_bounds.cloning_gap, "kl_pi"),
        ("sharp_kl_policy", sharper_bounds.policy_gap_kl, "kl_pi"),
        ("corollary2", paper_bounds.gail_gap, "js"),
        ("sharp_js", sharper_bounds.gap_from_js, "js"),
    ):
        found = {who: value for who, one in players.items() if (value := getattr(one, divergence)) is not None}
        bounds[name] = {
            who: statement(gamma=gamma, span=1, **{divergence: value}) / horizon(gamma)
            for who, value in found.items()
        }
    return ImitationGap(players, bounds)


def _action_gap(agent: Agent, policy: Policy, rows: Transitions) -> tuple[float, float]:
    """In the policy's deviations, the expert's misses would be standard normal if the two were equal.

    Of all laws with their mean and variance the normal is nearest to that, so its KL is a lower bound.
    """
    actions = agent.run.interface.actions
    law = policy(rows["observation"], actions.memory(rows["previous_action"]))
    command = actions.to_command(rows["action"], rows["previous_action"])
    misses = (law.miss(command) * np.exp(-law.log_std))[:, actions.scale.std > 0].astype(float)
    variance = np.maximum(misses.var(0), 1e-12)
    kl = (misses.mean(0) ** 2 + variance - 1 - np.log(variance)).sum() / 2
    return float(np.sqrt(np.mean((law.mode() - command) ** 2)) / 2), float(kl)


def _js(agent: Agent, shown: Transitions, own: Transitions) -> float:
    """Between discounted occupancies. A new discriminator learns from half the rows and is tested on the rest."""
    recipe, rng = agent.config.recipe, Phase.AUDIT.rng(agent.config.seed)
    count, actions = UPDATES * recipe.batch_size, agent.run.interface.actions
    scale = agent.state.statistics.observation_scale()

    def occupancy(rows: Transitions) -> tuple[Array, Array]:
        """Pairs to learn from and to test on; and the absorbing state's mass, which needs no discriminator."""
        weights = recipe.gamma ** (rows["step"] - rows["step"].min())
        absorbed = (weights * recipe.gamma * horizon(recipe.gamma))[rows["terminated"]].sum()
        halves = []
        for half in (0, 1):
            odds = (weights + 1e-300) * (np.arange(len(rows)) // min(_BLOCK_ROWS, len(rows) // 2) % 2 == half)
            drawn = rows[rng.choice(len(rows), count, p=odds / odds.sum())]
            halves.append(pairs_of(drawn, scale, actions.scale))
        return np.array(halves), absorbed / (absorbed + weights.sum())

    (expert, expert_absorbed), (policy, policy_absorbed) = occupancy(shown), occupancy(own)
    absorbed = np.array([expert_absorbed, policy_absorbed])
    live = 1 - absorbed
    judge, share = new_judge(rng, agent.run.interface.sizes), live[0] / live.sum()
    for _ in range(_JUDGE_PASSES):
        judge, _ = fit_judge(judge, contest(expert[0], policy[0], share, rng), recipe)
    weights = jax.device_get(judge.weights)
    among_live = js_lower_bound(log_odds(weights, expert[1]), log_odds(weights, policy[1]), share)
    among_absorbed = np.log(2) - entr(absorbed / absorbed.sum()).sum() if absorbed.any() else 0.0
    return float(np.clip(live.mean() * among_live + absorbed.mean() * among_absorbed, 0, np.log(2)))
