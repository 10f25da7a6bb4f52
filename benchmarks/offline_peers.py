"""Train d3rlpy on a log for a time, in its own environment: offline_peers.py iql|td3bc TASK LOG SECONDS."""

import json
import sys
import time

began = time.perf_counter()
name, task, path, seconds = sys.argv[1:]


def main() -> None:
    import d3rlpy
    import gymnasium
    import numpy as np
    from d3rlpy import algos, preprocessing

    d3rlpy.seed(0)
    log = np.load(path)
    data = d3rlpy.dataset.MDPDataset(
        *(log[key] for key in ("observations", "actions", "rewards", "terminals", "timeouts"))
    )
    # As in its own reproductions on D4RL.
    scaler = preprocessing.StandardObservationScaler()
    rewards = preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)
    config = (
        algos.IQLConfig(observation_scaler=scaler, reward_scaler=rewards)
        if name == "iql"
        else algos.TD3PlusBCConfig(observation_scaler=scaler)
    )
    agent, quiet = config.create(), d3rlpy.logging.NoopAdapterFactory()
    for _ in agent.fitter(data, 10**8, 250, logger_adapter=quiet, show_progress=False, save_interval=10**8):
        if time.perf_counter() - began > float(seconds):
            break
    score = d3rlpy.metrics.evaluate_qlearning_with_environment(agent, gymnasium.make(task), n_trials=10)
    print(json.dumps({"return": round(float(score)), "updates": agent.grad_step}))


main()
