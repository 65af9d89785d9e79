"""Telling formats apart by their content."""

from dataclasses import dataclass

from nanbench.checkpoints.read.archives import ZIP_MAGIC, Archive
from nanbench.checkpoints.read.limits import Foreign, Refused
from nanbench.checkpoints.read.pickles import read_pickle
from nanbench.checkpoints.read.safetensors_files import is_safetensors, read_safetensors
from nanbench.checkpoints.read.torch_files import LEGACY_MAGIC, read_legacy, read_record
from nanbench.checkpoints.read.tree import Node
from nanbench.checkpoints.read.workspace import Region, Workspace

TORCH = "torch.save"
PICKLE = "pickle"


@dataclass(frozen=True)
class Part:
    """One serialised object. Most checkpoints are a single part with no name."""

    name: str
    format: str
    region: Region
    root: object


def looks_readable(head: bytes) -> bool:
    return head.startswith(ZIP_MAGIC) or is_safetensors(head) or _is_pickle(head)


def read_file(region: Region, workspace: Workspace) -> tuple[str, list[Part]]:
    """The format's name and the file's parts."""
    if not region.head(4).startswith(ZIP_MAGIC):
        part = read_part("", region, workspace)
        return part.format, [part]
    archive = Archive(region, workspace)
    if part_of_torch := _read_torch_zip("", region, archive, workspace):
        return part_of_torch.format, [part_of_torch]
    # macOS adds a "._" twin of every file that it zips.
    names = [name for name in archive.names if name.endswith(".pth") and "/._" not in f"/{name}"]
    if not names:
        raise Foreign("a zip file, but not one written by torch or Stable-Baselines3")
    parts = []
    for name in names:
        try:
            parts.append(read_part(name, archive.member(name), workspace))
        except Refused as refusal:
            raise Refused(f"{name[:80]}: {refusal}") from None
    return "Stable-Baselines3", parts


def read_part(name: str, region: Region, workspace: Workspace) -> Part:
    head = region.head(64)
    if is_safetensors(head):  # first: its length field can begin like any other format
        return Part(name, "safetensors", region, read_safetensors(region))
    if head.startswith(ZIP_MAGIC):
        if part := _read_torch_zip(name, region, Archive(region, workspace), workspace):
            return part
    elif _is_pickle(head):
        root, _ = read_pickle(region, workspace)
        if root == LEGACY_MAGIC:
            return Part(name, TORCH, region, read_legacy(region, workspace))
        return Part(name, PICKLE, region, root)
    if not head:
        raise Foreign("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise Foreign("a Git LFS pointer, not the checkpoint itself: run `git lfs pull`")
    raise Foreign("not a torch.save, safetensors, TorchScript, Stable-Baselines3 or RLlib checkpoint")


def _is_pickle(head: bytes) -> bool:
    return head[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def _read_torch_zip(name: str, region: Region, archive: Archive, workspace: Workspace) -> Part | None:
    folder = next((member[:-9] for member in archive.names if member.partition("/")[2] == "data.pkl"), None)
    if folder is None:
        return None
    root = read_record(archive, folder, "data", workspace)
    if f"{folder}/constants.pkl" not in archive.names:
        return Part(name, TORCH, region, root)
    # Freezing a module moves its weights among the constants.
    constants = Node(pairs=[("constants", read_record(archive, folder, "constants", workspace))])
    return Part(name, "TorchScript", region, Node(args=(root, constants)))
