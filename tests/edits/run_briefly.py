"""Runs a script until some of its lines have run and two more optimizer steps have followed.

Usage: run_briefly.py FILE LINES SCRIPT ARGUMENTS..., where LINES are joined by commas and may be none.
"""

import os
import runpy
import sys
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

file, lines, *sys.argv = sys.argv[1:]
file, waiting, steps = str(Path(file).absolute()), {int(each) for each in lines.split(",") if each}, []


def trace(frame, event, _):
    if frame.f_code.co_filename != file:
        return None
    if event == "line":
        waiting.discard(frame.f_lineno)
    if not waiting:
        sys.settrace(None)
    return trace


def on_step(*_):
    steps.extend([] if waiting else [None])
    if len(steps) == 2:
        os._exit(0)


register_optimizer_step_post_hook(on_step)
sys.argv[0] = str(Path(sys.argv[0]).absolute())
sys.path[0] = str(Path.cwd())
sys.settrace(trace if waiting else None)
runpy.run_path(sys.argv[0], run_name="__main__")
