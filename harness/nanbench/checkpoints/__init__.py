"""Finding NaN and infinity in saved checkpoints, without running code from them.

In `read`, a file becomes a tree of inert nodes (`formats`, `pickles`, `rebuild`) and then a list of named
arrays (`walk`). In `judge`, each array becomes a summary (`scan`) and at most one finding (`purposes`, `rules`).
"""

from nanbench.checkpoints.inspection import Checkpoint, inspect_checkpoint
from nanbench.checkpoints.judge.rules import CheckpointFinding, Kind
from nanbench.checkpoints.survey import Survey, survey_paths

__all__ = ["Checkpoint", "CheckpointFinding", "Kind", "Survey", "inspect_checkpoint", "survey_paths"]
