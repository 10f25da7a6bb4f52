"""Print the milliseconds that each public call takes on a finished run."""

import json
import sys
import timeit

import numpy as np

import bellflow

folder = sys.argv[1]
agent = bellflow.load(folder)
model, simulator = agent.model, agent.simulator()
observation, _ = simulator.reset(seed=0)
action, batch = agent.act(observation), np.tile(observation, (1_000, 1))
calls = {
    "load": lambda: bellflow.load(folder),
    "resume_with_nothing_to_do": lambda: bellflow.resume(folder),
    "act": lambda: agent.act(observation),
    "act_1000": lambda: agent.act(batch),
    "model_predict": lambda: model.predict(observation, action),
    "simulator": agent.simulator,
    "simulator_step": lambda: simulator.step(action),
    "evaluate_episode": lambda: bellflow.evaluate(folder, episodes=1),
}
times = {}
for name, call in calls.items():
    count, _ = timeit.Timer(call).autorange()
    times[f"{name}_ms"] = float(f"{1000 * min(timeit.repeat(call, number=count, repeat=3)) / count:.3g}")
print(json.dumps(times))
