"""Enters the CUDA-like mode for good, in every Python but nanbench's own command, which trains nothing."""

import os
import sys

import cuda_like

if sys.orig_argv[1:3] != ["-m", "nanbench"]:
    mode = cuda_like.simulated(fused=os.environ[cuda_like.VARIABLE] == "fused")
    mode.__enter__()
