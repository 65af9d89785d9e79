"""Telling formats apart by their content."""

from dataclasses import dataclass
from pathlib import Path

from nanbench.checkpoints.read.archives import ZIP_MAGIC, Archive
from nanbench.checkpoints.read.limits import Foreign, Refused
from nanbench.checkpoints.read.numpy_files import NPY_MAGIC, read_npy
from nanbench.checkpoints.read.pickles import read_pickle
from nanbench.checkpoints.read.safetensors_files import is_safetensors, read_safetensors
from nanbench.checkpoints.read.torch_files import LEGACY_MAGIC, read_legacy, read_record
from nanbench.checkpoints.read.tree import Node
from nanbench.checkpoints.read.workspace import Region, Workspace

TORCH = "torch.save"
PICKLE = "pickle"
NUMPY = "numpy"


@dataclass(frozen=True)
class Part:
    """One serialised object. Most checkpoints are a single part with no name."""

    name: str
    format: str
    region: Region
    root: object


def looks_readable(head: bytes) -> bool:
    return head.startswith(ZIP_MAGIC) or is_safetensors(head) or _is_pickle(head)


def read_file(path: Path, workspace: Workspace) -> tuple[str, list[Part]]:
    """Returns the format's name and the file's parts."""
    region = workspace.open(path)
    if region.head(len(NPY_MAGIC)) == NPY_MAGIC:
        return _read_arrays(region, {path.name: region}, workspace)
    if not region.head(4).startswith(ZIP_MAGIC):
        part = read_part("", region, workspace)
        return part.format, [part]
    archive = Archive(region, workspace)
    if part_of_torch := _read_torch_zip("", region, archive, workspace):
        return part_of_torch.format, [part_of_torch]
    # macOS adds a "._" twin of every file that it zips.
    members = [name for name in archive.names if "/._" not in f"/{name}"]
    names = [name for name in members if name.endswith(".pth")]
    if not names and (arrays := [name for name in members if name.endswith(".npy")]):
        return _read_arrays(region, {name: archive.member(name) for name in arrays}, workspace)
    if not names:
        raise Foreign("a zip file, but not one written by torch, numpy or Stable-Baselines3")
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
    raise Foreign("not a torch.save, safetensors, TorchScript, Stable-Baselines3, RLlib or numpy checkpoint")


def _read_arrays(region: Region, files: dict[str, Region], workspace: Workspace) -> tuple[str, list[Part]]:
    """Read .npy files as one part, naming each array after its file, which is all that says what it is for."""
    root = Node(pairs=[(name.removesuffix(".npy"), read_npy(file, workspace)) for name, file in files.items()])
    return NUMPY, [Part("", NUMPY, region, root)]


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
