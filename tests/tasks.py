"""Tiny tasks with known answers. Most share their sizes and the QUICK recipe, and so their compiled code."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

QUICK = {
    "gamma": 0.9,
    "batch_size": 64,
    "model_members": 2,
    "model_width": 32,
    "model_depth": 2,
    "model_updates": 100,
    "agent_width": 32,
    "agent_updates": 100,
    "horizon": 2,
    "actor_learning_rate": 1e-3,
    "warmup_steps": 100,
}
ON_LOGS = {name: value for name, value in QUICK.items() if name != "warmup_steps"}
QUICK_FLAGS = [word for name, value in QUICK.items() for word in (f"--{name.replace('_', '-')}", str(value))]


class Slider(gymnasium.Env):
    """x' = x + a/4, reward -x'^2. The second observation never changes. It remembers what was done to it."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, length=20):
        self.length, self.actions, self.events = length, [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.events.append("reset")
        self.x, self.time = self.np_random.uniform(-1, 1), 0
        return self.observe(), {}

    def step(self, action):
        self.events.append("step")
        self.actions.append(action.copy())
        self.x += float(action[0]) / 4
        self.time += 1
        return self.observe(), self.reward(), self.is_over(), self.time == self.length, {}

    def observe(self):
        return np.array([self.x, 7.0])

    def reward(self):
        return -(self.x**2)

    def is_over(self):
        return False


NESTED = spaces.Dict([
    ("z", spaces.Box(-1e6, 1e6, (2, 2), np.float32)),
    ("gear", spaces.Discrete(3, start=-1)),
    ("more", spaces.Tuple([spaces.Box(0, 255, (), np.uint8), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])])),
])  # fmt: skip


class Nested(Slider):
    observation_space = NESTED

    def observe(self):
        # The keys come in another order than the space's.
        more = (np.uint8(self.time), np.array([0, 1]), np.array([1, self.time % 3]))
        return {"more": more, "gear": int(np.sign(self.x)), "z": np.full((2, 2), 1e3 * self.x, np.float32)}


class Noisy(Slider):
    def observe(self):
        self.x += self.np_random.normal(0, 0.05)
        return super().observe()


class Cliff(Slider):
    """Reward 1 a step until x > 1."""

    def reward(self):
        return 1.0

    def is_over(self):
        return self.x > 1


class Faulty(Slider):
    """Does `fault` at its `at`-th step."""

    def __init__(self, fault, at=137):
        super().__init__()
        self.fault, self.at = fault, at

    def step(self, action):
        result = super().step(action)
        return self.fault(*result) if len(self.actions) == self.at else result


class Signalled(Noisy):
    """Sends its process the signal that the variable STOP names, as NAME:STEP, and prints as it goes."""

    def step(self, action):
        name, _, at = os.environ.get("STOP", "").partition(":")
        with Path("actions.log").open("a") as log:
            print(action[0], file=log)
        if name and len(self.actions) + 1 == int(at):
            os.kill(os.getpid(), getattr(signal, name))
        os.write(1, b"chatter\n")
        return super().step(action)


def slider_log(gain, noise, seed, env=None, offset=0.0, episodes=60):
    """Episodes of a noisy proportional controller, without final observations."""
    env, rng, rows = env or Slider(), np.random.default_rng(seed), []
    for episode in range(episodes):
        observation, _ = env.reset(seed=1_000 * (seed + 1) + episode)
        for _ in range(env.length):
            action = np.clip(offset - gain * observation[:1] + rng.normal(0, noise), -1, 1)
            following, reward, *_ = env.step(action)
            rows.append((observation, action, reward, episode))
            observation = following
    return dict(
        zip(("observations", "actions", "rewards", "episode"), map(np.array, zip(*rows, strict=True)), strict=True)
    )


def to_centre(observation):
    return np.array([-observation[0]])


def stays_left(observation):
    return observation[0] < 1.1


def run_cli(*arguments, environment=None, **options):
    return subprocess.run(
        [sys.executable, "-m", "bellflow", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (environment or {}),
        **options,
    )


def stored(folder):
    """The files that must be equal in equal runs."""
    return [(Path(folder) / name).read_bytes() for name in ("checkpoint.safetensors", "transitions.bin")]


gymnasium.register("Slider-v0", entry_point=Slider)
