"""Reading a pickle into inert nodes: nothing is imported, called or hashed.

`pickle.Unpickler` with a strict `find_class` would still hold every array in memory, hash crafted keys and
allocate whatever a length field says. Here `pickletools` decodes the instructions, and long data stays on disk.
"""

import pickletools
from collections.abc import Callable
from typing import IO, Any

from nanbench.checkpoints.read.tree import Global, LongText, Node
from nanbench.checkpoints.read.workspace import DEEPEST_NESTING, Refused, Region, Workspace

_LONGEST_IN_MEMORY = 1024
_TALLEST_STACK = 500_000
_BATCH = 4096
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LENGTH_BYTES = {
    "BINUNICODE": 4,
    "BINUNICODE8": 8,
    "BINBYTES": 4,
    "BINBYTES8": 8,
    "BYTEARRAY8": 8,
    "BINSTRING": 4,
    "LONG4": 4,
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
TOO_DEEP = f"nested more than {DEEPEST_NESTING:,} levels deep"


def read_pickle(
    region: Region, workspace: Workspace, persistent: Callable[[Any], object] | None = None
) -> tuple[Any, Region]:
    """Returns the pickle at the start of `region`, and the bytes after it."""
    stream = region.stream()
    try:
        value = _PickleReader(region, stream, workspace, persistent).run()
    except (ValueError, IndexError, KeyError, TypeError, AttributeError, DeprecationWarning):
        at_end = stream.tell() >= region.size
        raise Refused("truncated: its pickle ends early" if at_end else "damaged: not a valid pickle") from None
    return value, region.part(stream.tell(), region.size - stream.tell())


class _PickleReader:
    def __init__(
        self,
        region: Region,
        stream: IO[bytes],
        workspace: Workspace,
        persistent: Callable[[Any], object] | None,
    ) -> None:
        self._region = region
        self._stream = stream
        self._workspace = workspace
        self._persistent = persistent
        self._stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def run(self) -> Any:
        while True:
            for done in range(_BATCH):
                opcode = _OPCODES[self._stream.read(1)]
                if opcode.name == "STOP":
                    self._workspace.instructions.spend(done)
                    return self._stack.pop()
                if opcode.name in _LENGTH_BYTES:
                    self._stack.append(self._counted(opcode.name))
                else:
                    self._step(opcode.name, opcode.arg.reader(self._stream) if opcode.arg else None)
            self._workspace.instructions.spend(_BATCH)
            if len(self._stack) > _TALLEST_STACK:
                raise Refused(f"{TOO_DEEP}, or holds a tuple of over {_TALLEST_STACK:,} items")

    def _counted(self, name: str) -> object:
        size = int.from_bytes(self._stream.read(_LENGTH_BYTES[name]), "little")
        is_text = "UNICODE" in name
        if size > _LONGEST_IN_MEMORY:
            data = self._region.part(self._stream.tell(), size)
            self._stream.seek(size, 1)
            return LongText(data) if is_text else data
        raw = self._stream.read(size)
        return raw.decode("utf-8", "surrogatepass") if is_text else raw

    def _step(self, name: str, argument: Any) -> None:
        stack = self._stack
        match name:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                if not 0 <= argument < 2**32:
                    raise ValueError(name)
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self._memo[argument])
            case "BININT1" | "BININT2" | "BININT" | "BINFLOAT" | "LONG1" | "INT" | "LONG" | "FLOAT":
                stack.append(argument)
            case "SHORT_BINUNICODE" | "SHORT_BINBYTES" | "SHORT_BINSTRING" | "UNICODE" | "STRING":
                stack.append(argument)
            case "NONE" | "NEWTRUE" | "NEWFALSE" | "EMPTY_TUPLE":
                stack.append(_CONSTANTS[name])
            case "MARK":
                if len(self._below_marks) > 2 * DEEPEST_NESTING:  # an object takes up to two marks
                    raise Refused(TOO_DEEP)
                self._below_marks.append(stack)
                self._stack = []
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._take(int(name[-1]))))
            case "REDUCE" | "NEWOBJ":
                maker, args = self._take(2)
                self._push_node(maker, args, called=name == "REDUCE")
            case "NEWOBJ_EX":
                maker, args, keywords = self._take(3)
                self._push_node(maker, args).items.append(keywords)
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "EMPTY_DICT":
                self._push_node(None, ())
            case "EMPTY_LIST" | "EMPTY_SET":
                self._workspace.objects.spend(1)
                stack.append([])
            case "APPEND":
                self._extend(self._take(1))
            case "SETITEM":
                self._set(self._take(2))
            case "APPENDS" | "ADDITEMS":
                self._extend(self._marked())
            case "SETITEMS":
                self._set(self._marked())
            case "TUPLE" | "FROZENSET" | "LIST":
                items = self._marked()
                self._stack.append(items if name == "LIST" else tuple(items))
            case "DICT":
                items = self._marked()
                self._push_node(None, ())
                self._set(items)
            case "GLOBAL":
                stack.append(_global(*argument.split(" ")))
            case "STACK_GLOBAL":
                stack.append(_global(*self._take(2)))
            case "INST" | "OBJ":
                items = self._marked()
                maker = _global(*argument.split(" ")) if name == "INST" else items.pop(0)
                self._push_node(maker, tuple(items), called=True)
            case "BINPERSID" if self._persistent:
                stack.append(self._persistent(stack.pop()))
            case "POP" if stack:
                stack.pop()
            case "POP" | "POP_MARK":
                self._marked()
            case "DUP":
                stack.append(stack[-1])
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case _:
                raise Refused(f"its pickle refers to data outside the file ({name})")

    def _take(self, count: int) -> list[Any]:
        items = self._stack[-count:]
        if len(items) < count:
            raise IndexError(count)
        del self._stack[-count:]
        return items

    def _marked(self) -> list[Any]:
        items, self._stack = self._stack, self._below_marks.pop()
        return items

    def _push_node(self, maker: object, args: object, called: bool = False) -> Node:
        if not isinstance(args, tuple):
            raise TypeError("arguments")
        self._workspace.objects.spend(1)
        node = Node(maker, args, called)
        self._stack.append(node)
        return node

    def _extend(self, items: list[Any]) -> None:
        target = self._stack[-1]
        (target if isinstance(target, list) else target.items).extend(items)

    def _set(self, items: list[Any]) -> None:
        self._stack[-1].pairs.extend(zip(items[::2], items[1::2], strict=True))


def _global(module: object, name: object) -> Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise TypeError("a global's name")
    # The spellings of numpy 1 and of pickle protocol 2.
    module = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
    return Global(module.replace("numpy.core.", "numpy._core.")[:200], name[:200])
