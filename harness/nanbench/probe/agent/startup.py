"""Copied to a folder on PYTHONPATH as sitecustomize.py, so that every Python the command starts runs it first."""

import atexit
import contextlib
import os
import sys


def _attach() -> None:
    import importlib.machinery
    import importlib.util

    here = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120  (pathlib would slow every start)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    # The first exit handler runs last. Any that ran after the search for an origin would be behind its fence.
    at_the_very_end = contextlib.ExitStack()
    atexit.register(at_the_very_end.close)
    # This file hides any sitecustomize that the environment has, so run that one too.
    theirs = importlib.machinery.PathFinder.find_spec("sitecustomize")
    try:
        if theirs and theirs.loader:
            sys.modules["sitecustomize"] = importlib.util.module_from_spec(theirs)
            theirs.loader.exec_module(sys.modules["sitecustomize"])
    finally:
        if sys.version_info >= (3, 10):  # noqa: UP036
            # By its path: the environment may not have nanbench, and must not see what is installed beside it.
            ours = importlib.util.spec_from_file_location("nanbench", os.environ["NANBENCH_PACKAGE"])
            assert ours and ours.loader
            sys.modules["nanbench"] = importlib.util.module_from_spec(ours)
            ours.loader.exec_module(sys.modules["nanbench"])
            importlib.import_module("nanbench.probe.agent.agent").attach(here, at_the_very_end)


if __name__ == "sitecustomize":
    _attach()
