"""Run one peer with its own defaults, in the peers' environment: peers.py sac|mbpo|predict TASK SEED GOAL.

Prints JSON lines. Seconds count start-up, and leave out evaluation.
"""

import importlib
import json
import sys
import tempfile
import time
import timeit
from pathlib import Path

clock_zero = time.perf_counter()
gymnasium, np = map(importlib.import_module, ("gymnasium", "numpy"))  # after the clock starts

WARMUP = 1_000
SAC_STEPS, SAC_EVERY, EPISODES = 100_000, 2_500, 5
MBPO_STEPS = 250
"""One of its cycles of fitting the model and then updating the agent."""


def report(steps: int, **more: float) -> None:
    print(json.dumps({"steps": steps, "seconds": round(time.perf_counter() - clock_zero, 1), **more}), flush=True)


def sac(task: str, seed: int, goal: float) -> None:
    global clock_zero
    import sbx
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    agent, tests = (
        sbx.SAC("MlpPolicy", task, seed=seed, learning_starts=WARMUP),
        make_vec_env(task, EPISODES, seed=0),
    )
    score = -np.inf
    while agent.num_timesteps < SAC_STEPS and score < goal:
        agent.learn(SAC_EVERY, reset_num_timesteps=False)
        paused = time.perf_counter()
        score, _ = evaluate_policy(agent, tests, EPISODES)
        clock_zero += time.perf_counter() - paused
        report(agent.num_timesteps, **{"return": round(float(score), 1)})


def mbpo(task: str, seed: int, _goal: float) -> None:
    """mbrl-lib's HalfCheetah preset. Its Hydra does not run on Python 3.11, so the parts are built here."""
    import torch
    from mbrl.algorithms import mbpo as algorithm
    from mbrl.env.termination_fns import no_termination
    from mbrl.models import GaussianMLP
    from mbrl.third_party.pytorch_sac_pranz24.sac import SAC
    from omegaconf import OmegaConf

    class Counted(gymnasium.Wrapper):
        steps = 0

        def step(self, action):
            if self.steps == WARMUP + 2 * MBPO_STEPS - 1:
                report(self.steps)
                sys.exit()
            self.steps += 1
            return self.env.step(action)

    env, presets = Counted(gymnasium.make(task)), Path(algorithm.__file__).parents[1] / "examples" / "conf"
    files = {"algorithm": "mbpo", "dynamics_model": "gaussian_mlp_ensemble", "overrides": "mbpo_halfcheetah"}
    parts = {group: OmegaConf.load(presets / group / f"{name}.yaml") for group, name in files.items()}
    settings = OmegaConf.create({"seed": seed, "device": "cpu", "log_frequency_agent": 10**9, **parts})
    settings.algorithm.initial_exploration_steps = WARMUP
    builders = {
        "SiLU": lambda _: torch.nn.SiLU(),
        "GaussianMLP": lambda node: GaussianMLP(**{key: node[key] for key in node if not key.startswith("_")}),
        "SAC": lambda node: SAC(env.observation_space.shape[0], env.action_space, node.args),
    }
    algorithm.hydra.utils.instantiate = lambda node, *_, **__: builders[node._target_.rpartition(".")[2]](node)
    algorithm.mbrl.planning.complete_agent_cfg = lambda *_: None
    algorithm.mbrl.util.Logger.log_data = lambda *_: None
    torch.manual_seed(seed)
    with tempfile.TemporaryDirectory() as folder:
        algorithm.train(env, gymnasium.make(task), no_termination, settings, silent=True, work_dir=folder)


def predict(task: str, seed: int, _goal: float) -> None:
    from stable_baselines3 import SAC

    agent, times = SAC("MlpPolicy", task, seed=seed), {}
    observation = agent.observation_space.sample()
    for name, given in (("predict_ms", observation), ("predict_1000_ms", np.tile(observation, (1_000, 1)))):
        runs = timeit.repeat(lambda given=given: agent.predict(given, deterministic=True), number=200, repeat=3)
        times[name] = round(1000 * min(runs) / 200, 4)
    print(json.dumps(times))


if __name__ == "__main__":
    peer, task, seed, goal = sys.argv[1:]
    {"sac": sac, "mbpo": mbpo, "predict": predict}[peer](task, int(seed), float(goal))
