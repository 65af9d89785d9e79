"""The built-in scenarios, one folder each."""

import os

CORE = ("a3c_shared_adam", "gcn_advantage", "lstm_seq_len", "ppo_logstd", "sac_torchscript")
"""The headline set, which comes first in lists and reports, and needs no extra."""
UNSEEN = ("agilerl_lone_sample", "highway_polylane", "torchrl_max_alpha", "torchrl_saturation", "trl_ipo_truncation")
"""The scenarios that nanbench was not developed against. Take one out when it leads to a change in the ranking."""

# Scenarios from --scenario-path join this package, so that worker processes can import them by name.
__path__ += filter(None, os.environ.get("NANBENCH_SCENARIO_FOLDERS", "").split(os.pathsep))
