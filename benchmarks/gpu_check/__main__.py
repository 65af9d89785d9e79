"""Starts the check with this checkout's own nanbench on the path of every process, whether or not it is installed."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import ROOT

with tempfile.TemporaryDirectory() as links:
    (Path(links) / "nanbench_scenarios").symlink_to(ROOT / "scenarios")
    sys.path[:0] = folders = [str(ROOT / "harness"), links]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
    from benchmarks.gpu_check.command import main

    main(prog_name="python -m benchmarks.gpu_check")
