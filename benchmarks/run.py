"""Reproduce the figures in docs/benchmarks.md. Needs Linux, for pinning jobs to cores."""

import argparse
import json
from pathlib import Path

import audits
import breadth
import ecosystem
import imitating
import learning
import offline
import race
import speed
from jobs import SEEDS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peers-python", required=True, help="the Python of the peers' environment")
parser.add_argument(
    "--races", nargs="+", choices=race.RACES, default=list(race.RACES), help="tasks to race peers on"
)
parser.add_argument("--d3rlpy-python", help="the Python of d3rlpy's environment, to train it beside Bellflow")
parser.add_argument("--imitation-python", help="the Python of the `imitation` package's environment")
parser.add_argument("--pendulum-expert", type=Path, help="stable-baselines' expert_pendulum.npz")
parser.add_argument("--rig-logs", type=Path, help="the folder that holds the two hardware logs")
parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS, help="of the parts that learn from logs")
parser.add_argument("--first-seeds", type=json.loads, default={}, help='fewer seeds online, as in {"Ant-v5": 2}')
parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"), help="finished jobs here are reused")

parts = {
    "learning": lambda: learning.learning(options.work, options.first_seeds),
    "steadiness": lambda: learning.steadiness(options.work, options.first_seeds),
    "cores": lambda: speed.cores(options.work),
    "matrix-rate": lambda: speed.matrix_rate(options.work),
    "race": lambda: race.race(options.work, options.first_seeds, options.peers_python, options.races),
    "equal-steps": lambda: race.equal_steps(options.work, options.first_seeds, options.peers_python),
    "calls": lambda: breadth.calls(options.work, options.peers_python),
    "commands": lambda: breadth.commands(options.work),
    "beta": lambda: learning.beta(options.work, options.first_seeds),
    "audit": lambda: audits.audit(options.work),
    "offline": lambda: offline.offline(options.work, options.seeds, options.d3rlpy_python),
    "compare": lambda: offline.compare(options.work, options.seeds, options.d3rlpy_python),
    "rigs": lambda: options.rig_logs and offline.rigs(options.work, options.seeds, options.rig_logs),
    "reading": lambda: offline.reading(options.work),
    "gail": lambda: imitating.gail(options.work, options.seeds),
    "cloning": lambda: imitating.cloning(
        options.work, options.seeds, options.pendulum_expert, options.imitation_python
    ),
    "sb3": lambda: ecosystem.sb3(options.work),
    "sweep": lambda: ecosystem.sweep(options.work),
}
parser.add_argument("--only", nargs="+", choices=list(parts))
options = parser.parse_args()
for name in options.only or parts:
    parts[name]()
