"""d3rlpy's fitted Q evaluation of Bellflow's policies, in its own environment: fqe_peer.py LOG SECONDS ONNX..."""

import json
import sys
import time

import d3rlpy
import numpy as np
import onnxruntime
import torch

path, seconds, *policies = sys.argv[1:]
log = np.load(path)
data = d3rlpy.dataset.MDPDataset(
    *(log[key] for key in ("observations", "actions", "rewards", "terminals", "timeouts"))
)
mean, std = log["observations"].mean(0), log["observations"].std(0)
starts = np.stack([episode.observations[0] for episode in data.episodes])
one_thread = onnxruntime.SessionOptions()
one_thread.intra_op_num_threads = 1  # else it pins threads to cores that other jobs are timed on

for policy in policies:
    d3rlpy.seed(0)
    session = onnxruntime.InferenceSession(policy, one_thread)

    def act(observations: np.ndarray, session: onnxruntime.InferenceSession = session) -> np.ndarray:
        return session.run(None, {"observation": observations.astype(np.float32)})[0]

    # FQE takes its policy from one of d3rlpy's algorithms, and hands it scaled observations.
    holder = d3rlpy.algos.DDPGConfig().create()
    holder.build_with_dataset(data)
    holder.impl.predict_best_action = lambda x, act=act: torch.from_numpy(act(x.numpy() * std + mean))
    scaler = d3rlpy.preprocessing.StandardObservationScaler(mean, std, eps=0)
    fqe = d3rlpy.ope.FQE(holder, d3rlpy.ope.FQEConfig(observation_scaler=scaler))
    began, quiet = time.perf_counter(), d3rlpy.logging.NoopAdapterFactory()
    for _ in fqe.fitter(data, 10**8, 250, logger_adapter=quiet, show_progress=False, save_interval=10**8):
        if time.perf_counter() - began > float(seconds):
            break
    value = float(fqe.predict_value(starts, act(starts)).mean())
    print(json.dumps({"value": value, "updates": fqe.grad_step}), flush=True)
