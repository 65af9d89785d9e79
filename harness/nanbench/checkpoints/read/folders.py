"""The formats in which one checkpoint is a whole folder."""

from pathlib import Path

from nanbench.checkpoints.read.distributed_files import DISTRIBUTED, is_distributed_checkpoint, read_distributed
from nanbench.checkpoints.read.formats import Part
from nanbench.checkpoints.read.rllib_files import is_rllib_checkpoint, read_rllib
from nanbench.checkpoints.read.workspace import Foreign, Workspace


def is_one_checkpoint(folder: Path) -> bool:
    return is_rllib_checkpoint(folder) or is_distributed_checkpoint(folder)


def read_folder(folder: Path, workspace: Workspace) -> tuple[str, list[Part]]:
    """Returns the format's name and the folder's parts."""
    if is_rllib_checkpoint(folder):
        return "RLlib", read_rllib(folder, workspace)
    if is_distributed_checkpoint(folder):
        return DISTRIBUTED, read_distributed(folder, workspace)
    raise Foreign(f"a folder, but not an RLlib checkpoint or a {DISTRIBUTED}")
