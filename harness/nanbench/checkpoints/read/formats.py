"""Telling a file's format by its content, and reading each: zip, `torch.save`, TorchScript, safetensors and numpy."""

import json
import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.lib import format as npy

from nanbench.checkpoints.read import dtypes
from nanbench.checkpoints.read.pickles import read_pickle
from nanbench.checkpoints.read.tree import Global, Node, Storage, Unread, dense
from nanbench.checkpoints.read.workspace import BLOCK, LONGEST_HEADER, Foreign, Refused, Region, Workspace

TORCH = "torch.save"
PICKLE = "pickle"
PICKLES = "several pickles"
NUMPY = "numpy"
_ZIP_MAGIC = b"PK\x03\x04"
_END_MAGIC, _END_RECORD = b"PK\x05\x06", 22
_MORE_THAN_ONE = "holds more than one thing, as when several saves go to one file, and only a part could be read"
_MAY_HOLD_ARRAYS = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".distcp", ".pkl", ".npy", ".npz", ".zip")
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError)
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
NPY_MAGIC = npy.MAGIC_PREFIX
_LONGEST_NPY_HEADER = 2**16


class _Archive:
    """The members of a zip file as regions, so that nested archives need no copy."""

    def __init__(self, region: Region, workspace: Workspace) -> None:
        self._region = region
        self._workspace = workspace
        self._opened: dict[str, Region] = {}
        try:
            self._zip = zipfile.ZipFile(region.stream())
        except _ZIP_ERRORS:
            raise Refused("truncated or damaged: the zip directory at its end cannot be read") from None
        # zipfile reads the last of several archives that are joined, and overlooks a little that follows one.
        end = region.part(max(0, region.size - _END_RECORD - len(self._zip.comment)), len(_END_MAGIC)).read()
        if end != _END_MAGIC or min((info.header_offset for info in self._zip.infolist()), default=0) > 0:
            raise Refused(_MORE_THAN_ONE)
        self.names = dict.fromkeys(self._zip.namelist())
        workspace.objects.spend(len(self.names))

    def member(self, name: str) -> Region:
        if name not in self.names:
            raise Refused(f"damaged: the member {name[:80]} is missing")
        if name not in self._opened:
            self._opened[name] = self._open(self._zip.getinfo(name))
        return self._opened[name]

    def _open(self, info: zipfile.ZipInfo) -> Region:
        if info.flag_bits & 1:
            raise Refused("the zip is encrypted")
        if info.compress_type == zipfile.ZIP_STORED:
            header = self._region.part(info.header_offset, _LOCAL_HEADER.size).read()
            magic, name_size, extra_size = _LOCAL_HEADER.unpack(header)
            if magic != _ZIP_MAGIC or info.file_size != info.compress_size:
                raise Refused(f"damaged: the member {info.filename[:80]} is not where the zip says")
            return self._region.part(info.header_offset + len(header) + name_size + extra_size, info.file_size)
        # zipfile puts no bound on the output of its other decompressors.
        if info.compress_type != zipfile.ZIP_DEFLATED:
            raise Refused("the zip uses a compression other than deflate")
        if info.file_size > self._workspace.expansion.left:
            self._workspace.expansion.spend(info.file_size)  # refuses before any work is done
        try:
            with self._zip.open(info) as member:
                return self._workspace.spill(iter(lambda: member.read(BLOCK), b""))
        except _ZIP_ERRORS as error:
            raise Refused(f"cannot unpack the member {info.filename[:80]}: {str(error)[:120]}") from None


@dataclass(frozen=True)
class Part:
    """One serialised object. Most checkpoints are a single part with no name."""

    name: str
    format: str
    region: Region
    root: object


def looks_readable(head: bytes) -> bool:
    return head.startswith(_ZIP_MAGIC) or _is_safetensors(head) or _is_pickle(head)


def read_file(path: Path, workspace: Workspace) -> tuple[str, list[Part]]:
    """Returns the format's name and the file's parts."""
    region = workspace.open(path)
    if region.head(len(NPY_MAGIC)) == NPY_MAGIC:
        return _read_arrays(region, {path.name: region}, workspace)
    if not region.head(4).startswith(_ZIP_MAGIC):
        part = read_part("", region, workspace)
        return part.format, [part]
    archive = _Archive(region, workspace)
    if part_of_torch := _read_torch_zip("", region, archive, workspace):
        return part_of_torch.format, [part_of_torch]
    # macOS adds a "._" twin of every file that it zips.
    members = [name for name in archive.names if "/._" not in f"/{name}"]
    names = [name for name in members if name.endswith(".pth")]
    arrays = [] if names else [name for name in members if name.endswith(".npy")]
    if not (names or arrays):
        raise Foreign("a zip file, but not one written by torch, numpy or Stable-Baselines3")
    if others := {name for name in members if name.endswith(_MAY_HOLD_ARRAYS)}.difference(names, arrays):
        raise Refused(f"a zip of several kinds of file, of which {min(others)[:80]} would not be read: unpack it first")
    if arrays:
        return _read_arrays(region, {name: archive.member(name) for name in arrays}, workspace)
    parts = []
    for name in names:
        try:
            parts.append(read_part(name, archive.member(name), workspace))
        except Refused as refusal:
            raise Refused(f"{name[:80]}: {refusal}") from None
    return "Stable-Baselines3", parts


def read_part(name: str, region: Region, workspace: Workspace) -> Part:
    head = region.head(64)
    if _is_safetensors(head):  # first: its length field can begin like any other format
        return Part(name, "safetensors", region, _read_safetensors(region))
    if head.startswith(_ZIP_MAGIC):
        if part := _read_torch_zip(name, region, _Archive(region, workspace), workspace):
            return part
    elif _is_pickle(head):
        root, rest = read_pickle(region, workspace)
        if root == _LEGACY_MAGIC:
            return Part(name, TORCH, region, _read_legacy(region, workspace))
        roots = [root]
        while rest.size:  # a script may dump one object after another into a file
            if not _is_pickle(rest.head(2)):
                raise Refused(_MORE_THAN_ONE)
            root, rest = read_pickle(rest, workspace)
            roots.append(root)
        return Part(name, PICKLE, region, root) if len(roots) == 1 else Part(name, PICKLES, region, roots)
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


def _read_torch_zip(name: str, region: Region, archive: _Archive, workspace: Workspace) -> Part | None:
    folders = [member[:-9] for member in archive.names if member.partition("/")[2] == "data.pkl"]
    if not folders:
        return None
    if len(folders) > 1:
        raise Refused(_MORE_THAN_ONE)
    (folder,) = folders
    root = _read_record(archive, folder, "data", workspace)
    if f"{folder}/constants.pkl" not in archive.names:
        return Part(name, TORCH, region, root)
    # Freezing a module moves its weights among the constants.
    constants = Node(pairs=[("constants", _read_record(archive, folder, "constants", workspace))])
    return Part(name, "TorchScript", region, Node(args=(root, constants)))


def _read_record(archive: _Archive, folder: str, record: str, workspace: Workspace) -> Any:
    """Read `RECORD.pkl` of torch's zip layout, whose storages are the members `RECORD/KEY`."""
    order = f"{folder}/byteorder"
    big_endian = order in archive.names and archive.member(order).head(8) == b"big"

    def storage(identity: object) -> Storage:
        dtype, key, size = _describe_storage(identity)
        return Storage(dtype, archive.member(f"{folder}/{record}/{key}").part(0, size), big_endian)

    return read_pickle(archive.member(f"{folder}/{record}.pkl"), workspace, storage)[0]


def _read_legacy(region: Region, workspace: Workspace) -> Any:
    """Read torch's older layout: five pickles (magic, version, system, object, storage keys), then the storages."""
    storages: dict[str, tuple[Storage, int]] = {}

    def storage(identity: object) -> object:
        match identity:
            case ("module", module_class, *_):
                return module_class
            case (_, _, _, _, _, view) if view is not None:
                raise Refused("holds storage views, which only torch 0.4 and older wrote")
        dtype, key, size = _describe_storage(identity)
        return storages.setdefault(key, (Storage(dtype, region.part(0, 0)), size))[0]

    rest = region
    for _ in range(3):
        _, rest = read_pickle(rest, workspace)
    root, rest = read_pickle(rest, workspace, storage)
    keys, rest = read_pickle(rest, workspace)
    if not isinstance(keys, list):
        keys = []
    offset = 0
    for key in keys:
        if not isinstance(key, str) or key not in storages:
            raise Refused("damaged: it lists a storage that nothing uses")
        waiting, size = storages.pop(key)
        offset += 8  # the element count, again
        waiting.data = rest.part(offset, size)
        offset += size
    if storages:
        raise Refused("damaged: a storage is missing")
    if offset < rest.size:
        raise Refused(_MORE_THAN_ONE)
    return root


def _describe_storage(identity: object) -> tuple[dtypes.Dtype, str, int]:
    match identity:
        case ("storage", Global(name=name), str(key), _, int(count), *_) if name in dtypes.BY_STORAGE:
            return dtypes.BY_STORAGE[name], key, count * dtypes.BY_STORAGE[name].size
    raise Refused("refers to a kind of storage that torch.save does not write")


def _is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def _read_safetensors(region: Region) -> Node:
    """Read the safetensors layout: a length, a JSON header, then the data.

    The library maps the whole file and needs torch for bfloat16, so the documented header is read directly.
    """
    length = int.from_bytes(region.head(8), "little")
    if length > LONGEST_HEADER:
        raise Refused(f"damaged: its safetensors header claims {length:,} bytes")
    try:
        header = json.loads(region.part(8, length).read())
    except (ValueError, RecursionError):
        raise Refused("damaged: its safetensors header is not valid JSON, or is nested too deeply") from None
    data = region.part(8 + length, region.size - 8 - length)
    header.pop("__metadata__", None)
    root, last = Node(), 0
    for name, description in header.items():
        match description:
            case {"dtype": str(code), "shape": shape, "data_offsets": [int(start), int(end)]}:
                part, last = data.part(start, end - start), max(last, end)
                dtype = dtypes.BY_SAFETENSORS_NAME.get(code)
                value = dense(part, dtype, shape) if dtype else Unread(f"unknown element type {code[:20]}")
                root.pairs.append((name, value))
            case _:
                raise Refused(f"damaged: the header does not describe {name[:80]} as a tensor")
    if last < data.size:
        raise Refused(_MORE_THAN_ONE)
    return root


def read_npy(region: Region, workspace: Workspace) -> object:
    """Returns the array, or the inert nodes of an array of objects. The order of the elements is not kept."""
    stream = region.part(0, min(region.size, _LONGEST_NPY_HEADER)).stream()
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    except Exception:  # the header goes through literal_eval and tokenize, which fail in many ways
        raise Refused("truncated or damaged: its .npy header cannot be read") from None
    data = region.part(stream.tell(), region.size - stream.tell())
    if dtype.hasobject:
        objects, rest = read_pickle(data, workspace)
        if rest.size:
            raise Refused(_MORE_THAN_ONE)
        return objects
    if dtype.kind in "USMm":
        return None
    if dtype.str[1:] not in dtypes.BY_NUMPY_CODE:
        return Unread("a numpy array of records or of an unknown element type")
    return dense(data, dtypes.BY_NUMPY_CODE[dtype.str[1:]], shape, dtype.str[0] == ">")
