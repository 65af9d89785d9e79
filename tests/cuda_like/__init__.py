"""The CUDA-like mode, which simulation.py describes: `simulated()` for this process, `variables()` for new ones."""

import functools
import os
import sys
import types
from pathlib import Path

HERE = Path(__file__).parent
VARIABLE = "CUDA_LIKE"
"""Set to `foreach` or `fused`, it puts every Python that has `startup/` on its path into the mode."""


def variables(optimizers="foreach"):
    folders = [str(HERE / "startup"), str(HERE.parent), os.environ.get("PYTHONPATH")]
    return {VARIABLE: optimizers, "PYTHONPATH": os.pathsep.join(filter(None, folders))}


@functools.cache
def _simulation():
    module = sys.modules["cuda_like_simulation"] = types.ModuleType("cuda_like_simulation")
    exec(compile((HERE / "simulation.py").read_text(), "<simulated device>", "exec"), vars(module))
    return module


def simulated(fused=False):
    return _simulation().simulated(fused)


def capture():
    return _simulation().capture()
