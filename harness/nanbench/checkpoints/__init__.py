"""Finding NaN and infinity in saved checkpoints, without running code from them.

A file becomes a tree of inert nodes (`formats`, `pickles`, `rebuild`), the tree a list of named arrays
(`walk`), each array a summary (`scan`), and each summary at most one finding (`roles`, `judge`).
"""

from nanbench.checkpoints.inspection import inspect_checkpoint
from nanbench.checkpoints.judge.findings import Checkpoint, CheckpointFinding, Kind
from nanbench.checkpoints.survey import Survey, survey_paths

Finding = CheckpointFinding
"""Its released name, which `nanbench.Finding` also has."""

__all__ = ["Checkpoint", "Finding", "Kind", "Survey", "inspect_checkpoint", "survey_paths"]
