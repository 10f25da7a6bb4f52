"""Run a sweep on a two-node Ray cluster on loopback, and kill the second node in mid-run: two_nodes.py FLAGS..."""

import os
import subprocess
import sys
import time
from pathlib import Path

from bellflow.sweeping.cluster import loopback_only

with loopback_only():
    from ray.cluster_utils import Cluster

    size = {"num_cpus": 1, "object_store_memory": 100 * 2**20}
    cluster, marks = Cluster(), Path("marks").absolute()
    marks.mkdir()
    try:
        # The nodes have a current folder of their own, so the user's module must travel with the job.
        home = Path.cwd()
        os.chdir(marks)
        cluster.add_node(include_dashboard=False, **size)
        second = cluster.add_node(env_vars={"HANG_AND_MARK": str(marks / "hung")}, **size)
        command = [sys.executable, "-m", "bellflow", "sweep", *sys.argv[1:], "--address", cluster.address]
        with subprocess.Popen(command, cwd=home) as sweep:
            while not (marks / "hung").exists() and sweep.poll() is None:
                time.sleep(0.1)
            cluster.remove_node(second, allow_graceful=False)
    finally:
        cluster.shutdown()
sys.exit(sweep.returncode)
