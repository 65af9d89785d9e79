"""Run on a two-node Ray cluster on loopback, and kill one node part way. Arguments: the plugins, the output folder."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
from ray.cluster_utils import Cluster

plugins, out = map(Path, sys.argv[1:3])
node = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
try:
    doomed = cluster.add_node(**node)
    raylet = psutil.Process(doomed.all_processes["raylet"][0].process.pid)
    command = [sys.executable, "-m", "nanbench", *sys.argv[3:], "--ray", cluster.address]
    run = subprocess.Popen([*command, "--scenario-path", plugins, "--out", out])

    def doomed_trials():
        family = raylet.children(recursive=True)
        servers = [process for process in family if "nanbench.bench.server" in process.cmdline()]
        return [process for process in servers if process.parent() in servers]

    victims = []
    while not (victims and list(out.glob("trials/*.json"))):
        assert run.poll() is None, "the run ended before the second node had a trial"
        time.sleep(0.02)
        try:
            victims = doomed_trials()
        except psutil.Error:
            victims = []
    # From here on, the plugin exists only in what was shipped.
    shutil.rmtree(plugins / "toy" / "__pycache__", ignore_errors=True)
    (plugins / "toy").rename(plugins / ".toy")
    cluster.remove_node(doomed, allow_graceful=False)
    print(f"killed a node under {len(victims)} running trial")
    sys.exit(run.wait())
finally:
    cluster.shutdown()
