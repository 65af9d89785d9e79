"""The safetensors layout: a length, a JSON header, then the data.

The library maps the whole file and needs torch for bfloat16, so the documented header is read directly.
"""

import json

from nanbench.checkpoints.read.dtypes import BY_SAFETENSORS_NAME
from nanbench.checkpoints.read.limits import LONGEST_HEADER, Refused
from nanbench.checkpoints.read.tree import Node, Unread, dense
from nanbench.checkpoints.read.workspace import Region


def is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def read_safetensors(region: Region) -> Node:
    length = int.from_bytes(region.head(8), "little")
    if length > LONGEST_HEADER:
        raise Refused(f"damaged: its safetensors header claims {length:,} bytes")
    try:
        header = json.loads(region.part(8, length).read())
    except (ValueError, RecursionError):
        raise Refused("damaged: its safetensors header is not valid JSON, or is nested too deeply") from None
    data = region.part(8 + length, region.size - 8 - length)
    header.pop("__metadata__", None)
    root = Node()
    for name, description in header.items():
        match description:
            case {"dtype": str(code), "shape": shape, "data_offsets": [int(start), int(end)]}:
                part = data.part(start, end - start)
                dtype = BY_SAFETENSORS_NAME.get(code)
                value = dense(part, dtype, shape) if dtype else Unread(f"unknown element type {code[:20]}")
                root.pairs.append((name, value))
            case _:
                raise Refused(f"damaged: the header does not describe {name[:80]} as a tensor")
    return root
