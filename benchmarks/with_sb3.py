"""Stable-Baselines3 with a Bellflow run, in an environment that has both: with_sb3.py RUN."""

import json
import sys

import gymnasium
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import bellflow

SAC_STEPS, EPISODES = 6_000, 20


def score(policy: object) -> int:
    return round(evaluate_policy(policy, make_vec_env(lambda: gymnasium.make(task), 2, seed=0), EPISODES)[0])


agent = bellflow.load(sys.argv[1])
task = agent.run.env
check_env(agent.simulator(), skip_render_check=True)
sac = SAC("MlpPolicy", agent.simulator(), learning_rate=1e-3, policy_kwargs={"net_arch": [64, 64]}, seed=0)
untrained = score(sac)
print(json.dumps({"agent": score(agent), "sac_untrained": untrained, "sac": score(sac.learn(SAC_STEPS))}))
