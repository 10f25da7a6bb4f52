"""The return of each tanh network that cloning_peer.py kept: score_weights.py FOLDER TASK."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np

EPISODES = 10

env = gymnasium.make(sys.argv[2])
for path in sorted(Path(sys.argv[1]).glob("*.npz")):
    *hidden, weight, bias = np.load(path).values()
    total = 0.0
    for seed in range(EPISODES):
        (x, _), ends = env.reset(seed=seed), [False]
        while not any(ends):
            for layer in range(0, len(hidden), 2):
                x = np.tanh(hidden[layer] @ x + hidden[layer + 1])
            x, reward, *ends, _ = env.step((weight @ x + bias).clip(-1, 1))
            total += reward
    print(json.dumps({"return": round(total / EPISODES)}))
