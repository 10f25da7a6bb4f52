"""Reproduce the figures in docs/benchmarks.md. Needs Linux, for pinning jobs to cores."""

import argparse
from pathlib import Path

import audits
import learning
import speed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peers-python", required=True, help="the Python of the peers' environment")
parser.add_argument("--prototype", help="the script of the recipe's first draft, to time beside Bellflow")
parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"), help="finished jobs here are reused")
parser.add_argument("--only", nargs="+", choices=["speed", "learning", "scaling", "beta", "audit"])
options = parser.parse_args()

parts = {
    "speed": lambda: speed.speed(options.work, options.peers_python, options.prototype),
    "learning": lambda: learning.learning(options.work),
    "scaling": lambda: speed.scaling(options.work, options.peers_python),
    "beta": lambda: learning.beta(options.work),
    "audit": lambda: audits.audit(options.work),
}
for name in options.only or parts:
    parts[name]()
