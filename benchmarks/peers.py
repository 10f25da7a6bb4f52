"""Run one peer with its own defaults and seed 0, in the peers' environment.

peers.py sac|droq|crossq|mbpo TASK GOAL SECONDS WARMUP EVAL_EVERY EPISODES, or peers.py predict TASK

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

MBPO_PRESETS = {
    "InvertedPendulum-v5": "inv_pendulum",
    "HalfCheetah-v5": "halfcheetah",
    "Hopper-v5": "hopper",
    "Walker2d-v5": "walker",
}
DROQ = {
    "gradient_steps": 20,
    "policy_delay": 20,
    "qf_learning_rate": 1e-3,
    "policy_kwargs": {"dropout_rate": 0.01, "layer_norm": True},
}
"""SBX's README gives these."""


class Timed(gymnasium.Wrapper):
    """Evaluates `act` now and then, and ends the process at the goal or when the time is up."""

    def __init__(self, task: str, goal: float, seconds: float, warmup: float, every: float, episodes: float):
        super().__init__(gymnasium.make(task))
        self.task, self.goal, self.seconds, self.warmup, self.every = task, goal, seconds, int(warmup), every
        self.tests, self.steps, self.act = gymnasium.make_vec(task, int(episodes), "sync"), 0, None

    def step(self, action):
        global clock_zero
        seconds = time.perf_counter() - clock_zero
        if seconds > self.seconds or (self.steps > self.warmup and self.steps % self.every == 0):
            score = self.evaluate()
            print(json.dumps({"steps": self.steps, "seconds": round(seconds, 1), "return": round(score, 1)}))
            if seconds > self.seconds or score >= self.goal:
                sys.exit()
            clock_zero = time.perf_counter() - seconds
        self.steps += 1
        return self.env.step(action)

    def evaluate(self) -> float:
        observations, _ = self.tests.reset(seed=0)
        total, alive = 0.0, np.ones(len(observations), bool)
        while alive.any():
            observations, rewards, terminated, truncated, _ = self.tests.step(self.act(observations))
            total += rewards[alive].sum()
            alive &= ~(terminated | truncated)
        return float(total / len(alive))


def model_free(name: str, env: Timed) -> None:
    import sbx

    kind, settings = {"sac": (sbx.SAC, {}), "droq": (sbx.SAC, DROQ), "crossq": (sbx.CrossQ, {})}[name]
    agent = kind("MlpPolicy", env, seed=0, learning_starts=env.warmup, **settings)
    env.act = lambda observations: agent.predict(observations, deterministic=True)[0]
    agent.learn(10**7)


def mbpo(env: Timed) -> None:
    """mbrl-lib's preset for the task. Its Hydra does not run on a current Python, so the parts are built here."""
    import torch
    from mbrl.algorithms import mbpo as algorithm
    from mbrl.env import termination_fns
    from mbrl.models import GaussianMLP
    from mbrl.third_party.pytorch_sac_pranz24.sac import SAC
    from omegaconf import OmegaConf

    presets, overrides = Path(algorithm.__file__).parents[1] / "examples" / "conf", MBPO_PRESETS[env.task]
    files = {"algorithm": "mbpo", "dynamics_model": "gaussian_mlp_ensemble", "overrides": f"mbpo_{overrides}"}
    parts = {group: OmegaConf.load(presets / group / f"{name}.yaml") for group, name in files.items()}
    settings = OmegaConf.create({"seed": 0, "device": "cpu", "log_frequency_agent": 10**9, **parts})
    settings.algorithm.initial_exploration_steps = env.warmup

    def new_agent(node):
        agent = SAC(env.observation_space.shape[0], env.action_space, node.args)
        env.act = lambda observations: agent.select_action(observations, batched=True, evaluate=True)
        return agent

    builders = {
        "SiLU": lambda _: torch.nn.SiLU(),
        "GaussianMLP": lambda node: GaussianMLP(**{key: node[key] for key in node if not key.startswith("_")}),
        "SAC": new_agent,
    }
    algorithm.hydra.utils.instantiate = lambda node, *_, **__: builders[node._target_.rpartition(".")[2]](node)
    algorithm.mbrl.planning.complete_agent_cfg = lambda *_: None
    algorithm.mbrl.util.Logger.log_data = lambda *_: None
    algorithm.evaluate = lambda *_: -np.inf  # its own evaluation would count as training time
    torch.manual_seed(0)
    env.reset(seed=0)
    with tempfile.TemporaryDirectory() as folder:
        ends = getattr(termination_fns, settings.overrides.term_fn)
        algorithm.train(env, gymnasium.make(env.task), ends, settings, silent=True, work_dir=folder)


def predict(task: str) -> None:
    from stable_baselines3 import SAC

    agent, times = SAC("MlpPolicy", task, seed=0), {}
    observation = agent.observation_space.sample()
    for name, given in (("predict_ms", observation), ("predict_1000_ms", np.tile(observation, (1_000, 1)))):
        runs = timeit.repeat(lambda given=given: agent.predict(given, deterministic=True), number=200, repeat=3)
        times[name] = round(1000 * min(runs) / 200, 4)
    print(json.dumps(times))


if __name__ == "__main__":
    peer, task, *numbers = sys.argv[1:]
    if peer == "predict":
        predict(task)
    elif peer == "mbpo":
        mbpo(Timed(task, *map(float, numbers)))
    else:
        model_free(peer, Timed(task, *map(float, numbers)))
