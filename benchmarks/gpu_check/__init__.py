"""`make gpu-check`: a short trial of everything on one GPU. docs/cuda.md describes it."""
