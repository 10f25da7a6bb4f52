"""Train the `imitation` package's BC with its defaults, in its own environment: cloning_peer.py LOG OUT EPOCHS.

Its Gymnasium lacks the v5 tasks, so each epoch's weights are kept for score_weights.py.
"""

import json
import sys
import time

began = time.perf_counter()
path, out, epochs = sys.argv[1:]


def main() -> None:
    import numpy as np
    import torch
    from gymnasium.spaces import Box
    from imitation.algorithms.bc import BC
    from imitation.data.types import Transitions

    torch.manual_seed(0)
    log = np.load(path)
    observations, actions = log["observations"], log["actions"].astype(np.float32)
    trainer = BC(
        observation_space=Box(-np.inf, np.inf, observations.shape[1:], np.float64),
        action_space=Box(-1, 1, actions.shape[1:]),
        demonstrations=Transitions(
            observations, actions, np.array([{}] * len(actions)), log["next_observations"], log["terminals"]
        ),
        rng=np.random.default_rng(0),
    )
    for epoch in range(1, int(epochs) + 1):
        trainer.train(n_epochs=1, progress_bar=False, log_interval=10**9)
        layers = [*trainer.policy.mlp_extractor.policy_net.parameters(), *trainer.policy.action_net.parameters()]
        np.savez(f"{out}/{epoch:03}.npz", *(array.detach().numpy() for array in layers))
        print(json.dumps({"epoch": epoch, "seconds": round(time.perf_counter() - began, 1)}), flush=True)


main()
