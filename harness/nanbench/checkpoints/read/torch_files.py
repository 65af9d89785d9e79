"""The two layouts of `torch.save`. TorchScript uses the first."""

from typing import Any

from nanbench.checkpoints.read import dtypes
from nanbench.checkpoints.read.archives import Archive
from nanbench.checkpoints.read.limits import Refused
from nanbench.checkpoints.read.pickles import read_pickle
from nanbench.checkpoints.read.tree import Global, Storage
from nanbench.checkpoints.read.workspace import Region, Workspace

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def read_record(archive: Archive, folder: str, record: str, workspace: Workspace) -> Any:
    """Read `RECORD.pkl`, whose storages are the members `RECORD/KEY`."""
    order = f"{folder}/byteorder"
    big_endian = order in archive.names and archive.member(order).head(8) == b"big"

    def storage(identity: object) -> Storage:
        dtype, key, size = _describe(identity)
        return Storage(dtype, archive.member(f"{folder}/{record}/{key}").part(0, size), big_endian)

    return read_pickle(archive.member(f"{folder}/{record}.pkl"), workspace, storage)[0]


def read_legacy(region: Region, workspace: Workspace) -> Any:
    """Read five pickles (magic number, version, system, the object, storage keys), then each storage's bytes."""
    storages: dict[str, tuple[Storage, int]] = {}

    def storage(identity: object) -> object:
        match identity:
            case ("module", module_class, *_):
                return module_class
            case (_, _, _, _, _, view) if view is not None:
                raise Refused("holds storage views, which only torch 0.4 and older wrote")
        dtype, key, size = _describe(identity)
        return storages.setdefault(key, (Storage(dtype, region.part(0, 0)), size))[0]

    rest = region
    for _ in range(3):
        _, rest = read_pickle(rest, workspace)
    root, rest = read_pickle(rest, workspace, storage)
    keys, rest = read_pickle(rest, workspace)
    offset = 0
    for key in keys if isinstance(keys, list) else ():
        if not isinstance(key, str) or key not in storages:
            raise Refused("damaged: it lists a storage that nothing uses")
        waiting, size = storages.pop(key)
        offset += 8  # the element count, again
        waiting.data = rest.part(offset, size)
        offset += size
    if storages:
        raise Refused("damaged: a storage is missing")
    return root


def _describe(identity: object) -> tuple[dtypes.Dtype, str, int]:
    match identity:
        case ("storage", Global(name=name), str(key), _, int(count), *_) if name in dtypes.BY_STORAGE:
            return dtypes.BY_STORAGE[name], key, count * dtypes.BY_STORAGE[name].size
    raise Refused("refers to a kind of storage that torch.save does not write")
