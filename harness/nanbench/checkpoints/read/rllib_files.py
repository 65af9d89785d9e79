"""RLlib's checkpoint folders, of both API stacks: a state file for each component."""

import base64
import re
import zlib
from pathlib import Path
from typing import Any

from nanbench.checkpoints.read.dtypes import BY_NUMPY_CODE
from nanbench.checkpoints.read.formats import NPY_MAGIC, Part, read_npy, read_part
from nanbench.checkpoints.read.listing import files_under
from nanbench.checkpoints.read.tree import Array, Node, Unread, dense
from nanbench.checkpoints.read.workspace import Refused, Region, Workspace

_CONSTRUCTOR = "class_and_ctor_args.pkl"
_MARKERS = ("rllib_checkpoint.json", _CONSTRUCTOR, "algorithm_state.pkl", "policy_state.pkl")
_STATE_FILE = re.compile(r"([a-z]+_)?state\.(pkl|msgpack|msgpck)")
_LARGEST_PACKED_ARRAY = 2**26
# How the base64 of a zlib stream begins.
PACKED_ARRAY_PREFIX = "eJ"


def is_rllib_checkpoint(folder: Path) -> bool:
    return any((folder / marker).is_file() for marker in _MARKERS)


def read_rllib(folder: Path, workspace: Workspace) -> list[Part]:
    files = files_under(folder)
    states = [path for path in files if _STATE_FILE.fullmatch(path.name)]
    with_state = {path.parent for path in states}
    for path in files:
        if path.name in _MARKERS and path.parent not in with_state:
            raise Refused(f"incomplete: there is no state file beside {path.relative_to(folder)}")
    parts = []
    for path in states:
        name = path.relative_to(folder).as_posix()
        try:
            region = workspace.open(path)
            if path.suffix == ".pkl":
                parts.append(read_part(name, region, workspace))
            else:
                parts.append(Part(name, "msgpack", region, _read_msgpack(region, workspace)))
        except Refused as refusal:
            raise Refused(f"{name}: {refusal}") from None
    return parts


def unpack_array(text: str | bytes, workspace: Workspace) -> Array | None:
    """Returns the array in the base64 of a compressed .npy file, as observation filters save it, or else None."""
    try:
        raw = zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST_PACKED_ARRAY)
        array = read_npy(workspace.spill([raw]), workspace) if raw.startswith(NPY_MAGIC) else None
    except (ValueError, zlib.error):
        return None
    return array if isinstance(array, Array) else None


def _read_msgpack(region: Region, workspace: Workspace) -> object:
    import msgpack  # type: ignore[import-untyped]

    def mapping(pairs: list[tuple[Any, Any]]) -> object:
        workspace.objects.spend(1)
        match {key: value for key, value in pairs if isinstance(key, bytes)}:
            # The layout of msgpack-numpy, whose own decoder unpickles object arrays.
            case {b"nd": _, b"type": code, b"data": bytes(data)} as fields:
                if not isinstance(code, str) or code[1:] not in BY_NUMPY_CODE:
                    return Unread("a numpy array that does not hold plain numbers")
                return dense(Region.of(data), BY_NUMPY_CODE[code[1:]], fields.get(b"shape", ()), code[0] == ">")
        return Node(pairs=list(pairs))

    try:
        return msgpack.unpackb(region.read(), object_pairs_hook=mapping, strict_map_key=False)
    except (ValueError, msgpack.UnpackException):
        raise Refused("truncated or damaged: not valid msgpack") from None
