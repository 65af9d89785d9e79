"""Runs a script with torch's default device set. Arguments: the device, then the script."""

import runpy
import sys

import torch

torch.set_default_device(sys.argv[1])
del sys.argv[:2]
runpy.run_path(sys.argv[0], run_name="__main__")
