"""The folders of `torch.distributed.checkpoint`: an index, and for each rank a file of its tensors' shards."""

from collections import Counter
from pathlib import Path
from typing import Any

from nanbench.checkpoints.read.formats import Part, read_part
from nanbench.checkpoints.read.pickles import read_pickle
from nanbench.checkpoints.read.tree import Node
from nanbench.checkpoints.read.workspace import DEEPEST_NESTING, Refused, Region, Workspace

DISTRIBUTED = "torch.distributed.checkpoint"
SHARD_SUFFIX = ".distcp"
_INDEX = ".metadata"
_DAMAGED = f"damaged: {_INDEX} is not the index of a checkpoint"
_Key = str | int


def is_distributed_checkpoint(folder: Path) -> bool:
    return any(folder.glob(f"*{SHARD_SUFFIX}"))


def read_distributed(folder: Path, workspace: Workspace) -> list[Part]:
    """Read every shard that the index lists, as one part that is nested as the saved state was."""
    # Ranks that save without collectives each write an index of their own.
    indexes = [folder / _INDEX] if (folder / _INDEX).exists() else sorted(folder.glob(f"__*{_INDEX}"))
    if not indexes:
        raise Refused(f"incomplete: there is no {_INDEX} beside its shards, so the save did not finish")
    tree, files = _Tree(), dict[str, Region]()
    for path in indexes:
        region = workspace.open(path)
        index = _fields(read_pickle(region, workspace)[0])
        stored = [(_fields(key).get("fqn"), _fields(where)) for key, where in _pairs(index.get("storage_data"))]
        nesting = {name: keys for name, keys in _pairs(index.get("planner_data") or Node()) if isinstance(name, str)}
        for name, where in stored:
            if not isinstance(name, str):
                raise Refused(_DAMAGED)
            tree.add(nesting.get(name, (name,)), _read_shard(folder, name, where, files, workspace))
        _require_every_shard(index, Counter(name for name, _ in stored))
    return [Part("", DISTRIBUTED, region, tree.as_value())]


def _read_shard(folder: Path, name: str, where: dict[str, Any], files: dict[str, Region], workspace: Workspace) -> Any:
    match where:
        case {"transform_descriptors": [_, *_]}:
            raise Refused("its shards are compressed or encrypted by an extension, and cannot be read")
        case {"relative_path": str(file), "offset": int(offset), "length": int(length)} if Path(file).name == file:
            if not (folder / file).exists():
                raise Refused(f"incomplete: {file[:80]} is missing")
            try:
                if file not in files:
                    files[file] = workspace.open(folder / file)
                return read_part(name, files[file].part(offset, length), workspace).root
            except Refused as refusal:
                raise Refused(f"{file[:80]}: {refusal}") from None
    raise Refused(_DAMAGED)


def _require_every_shard(index: dict[str, Any], stored: Counter[Any]) -> None:
    for name, description in _pairs(index.get("state_dict_metadata")):
        chunks = _fields(description).get("chunks", [None])  # what is no tensor is stored whole
        if not (isinstance(name, str) and isinstance(chunks, list)):
            raise Refused(_DAMAGED)
        if stored[name] < len(chunks):
            raise Refused(f"incomplete: {stored[name]} of the {len(chunks)} shards of {name[:80]} were stored")


def _pairs(value: object) -> list[tuple[Any, Any]]:
    if not isinstance(value, Node):
        raise Refused(_DAMAGED)
    return value.pairs


def _fields(value: object) -> dict[str, Any]:
    if not isinstance(value, Node):
        raise Refused(_DAMAGED)
    return {name: item for name, item in _pairs(value.state or Node()) if isinstance(name, str)}


class _Tree:
    """Puts the flat names back into the dicts and lists that they came from, which say what each tensor is for."""

    def __init__(self) -> None:
        self._branches: dict[_Key, _Tree] = {}
        self._leaves: list[tuple[_Key, Any]] = []
        """A tensor is here once for each of its shards."""

    def add(self, keys: object, value: Any) -> None:
        if not (
            isinstance(keys, tuple) and 0 < len(keys) < DEEPEST_NESTING and all(type(k) in (str, int) for k in keys)
        ):
            raise Refused(_DAMAGED)
        tree = self
        for key in keys[:-1]:
            tree = tree._branches.setdefault(key, _Tree())
        tree._leaves.append((keys[-1], value))

    def as_value(self) -> Any:
        pairs = [*((key, branch.as_value()) for key, branch in self._branches.items()), *self._leaves]
        is_a_list = [key for key, _ in pairs] == list(range(len(pairs)))
        return [value for _, value in pairs] if is_a_list else Node(pairs=pairs)
