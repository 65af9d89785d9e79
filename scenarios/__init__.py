"""The built-in scenarios, one folder each."""

import os

# Scenarios from --scenario-path join this package, so that worker processes can import them by name.
__path__ += filter(None, os.environ.get("NANBENCH_SCENARIO_FOLDERS", "").split(os.pathsep))
