"""How often an audit's intervals cover the truth, and how wide they are: audit_case.py RUN EPISODES LOW HIGH.

EPISODES real episodes make a population, whose mean return is the truth. Each audit draws its 10 episodes
and its model starts from that population with replacement, and passes them to the audit's own estimator.
"""

import json
import sys

import gymnasium
import numpy as np

import bellflow
from bellflow.trust.imagination import Returns
from bellflow.trust.returns import ReturnSamples, Task, estimate_returns, mean_returns, sampled_returns
from bellflow.trust.trials import start_count

AUDITS, EPISODES_IN_AN_AUDIT, SIDE_BY_SIDE = 1_000, 10, 50


def real_population(agent: bellflow.Agent, size: int, task: Task) -> tuple[np.ndarray, Returns]:
    envs, starts, rewards = gymnasium.make_vec(agent.run.env, SIDE_BY_SIDE, "sync"), [], []
    for first_seed in range(0, size, SIDE_BY_SIDE):
        observations, _ = envs.reset(seed=first_seed)
        starts.append(observations.astype(np.float64))
        earned, alive = np.zeros((SIDE_BY_SIDE, task.steps)), np.ones(SIDE_BY_SIDE, bool)
        for time in range(task.steps):
            observations, reward, terminated, _, _ = envs.step(agent.act(observations))
            earned[alive, time] = reward[alive]
            alive &= ~terminated
        rewards.append(earned)
    earned = np.vstack(rewards)
    assert task.reward_range[0] <= earned.min() and earned.max() <= task.reward_range[1]
    return np.vstack(starts), Returns(earned @ task.gamma ** np.arange(task.steps), earned.sum(1))


def main(folder: str, size: str, low: str, high: str) -> None:
    agent, rng = bellflow.load(folder), np.random.default_rng(0)
    model, policy = agent.model, agent.state.averaged_policy
    task = Task(agent.config.gamma, agent.config.max_episode_steps, (float(low), float(high)), True)
    starts, real = real_population(agent, int(size), task)
    predicted, sampled = (
        mean_returns(model, policy, starts, task),
        sampled_returns(model, policy, starts, task, rng),
    )

    def drawn(returns: Returns, rows: np.ndarray) -> Returns:
        return Returns(*(values[rows] for values in returns))

    for kind in Returns._fields:
        truth, found = getattr(real, kind).mean(), []
        for _ in range(AUDITS):
            episodes, others = (
                rng.integers(len(starts), size=count) for count in (EPISODES_IN_AN_AUDIT, start_count(task.steps))
            )
            samples = ReturnSamples(
                drawn(real, episodes), drawn(predicted, episodes), drawn(predicted, others), drawn(sampled, others)
            )
            found.append(estimate_returns(samples, task, kind, noisy=True))
        row = {"return": kind, "truth": round(truth, 2), "model": round(getattr(sampled, kind).mean(), 2)}
        widths = {}
        for name in ("real_return", "monte_carlo", "distribution_free"):
            lows, highs = np.array([(getattr(one, name).low, getattr(one, name).high) for one in found]).T
            widths[name] = highs - lows
            coverage = np.mean((lows <= truth) & (truth <= highs))
            row[name] = {"coverage": coverage, "median_half_width": round(np.median(widths[name]) / 2, 2)}
        ratios = widths["monte_carlo"] / widths["real_return"]
        print(
            json.dumps(
                row | {"times_narrower": {"median": round(np.median(ratios), 2), "least": round(ratios.min(), 2)}}
            )
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
