"""A checkpoint's bytes, which stay on disk until they are needed, and the limits on what reading them may cost."""

import io
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

DEEPEST_NESTING = 1_000
MOST_OBJECTS = 2_000_000
MOST_INSTRUCTIONS = 20_000_000
LONGEST_HEADER = 100_000_000  # safetensors' own limit
MOST_DIMENSIONS = 32
DEEPEST_FOLDER = 12
MOST_FOLDER_ENTRIES = 100_000
BLOCK = 2**20


class Refused(Exception):
    """The file is damaged or passes a limit. The message leaves out the file's name."""


class Foreign(Refused):
    """The file was never a checkpoint."""


class Allowance:
    """A quantity that grows with the size of the file, so that a small file cannot cause much work."""

    def __init__(self, base: int, per_byte: int, complaint: str, ceiling: int = 2**63) -> None:
        self._granted = base
        self._per_byte = per_byte
        self._complaint = complaint
        self._ceiling = ceiling
        self._spent = 0

    @property
    def left(self) -> int:
        return min(self._granted, self._ceiling) - self._spent

    def grant(self, size: int) -> None:
        self._granted += self._per_byte * size

    def spend(self, amount: int) -> None:
        self._spent += amount
        if self.left < 0:
            raise Refused(self._complaint)


@dataclass(frozen=True, slots=True)
class Region:
    file: IO[bytes]
    start: int
    size: int

    @classmethod
    def of(cls, data: bytes) -> "Region":
        return cls(io.BytesIO(data), 0, len(data))

    def part(self, offset: int, size: int) -> "Region":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Refused("truncated: it holds less data than it declares")
        return Region(self.file, self.start + offset, size)

    def read(self) -> bytes:
        self.file.seek(self.start)
        data = self.file.read(self.size)
        if len(data) < self.size:
            raise Refused("truncated while it was being read")
        return data

    def head(self, size: int) -> bytes:
        return self.part(0, min(size, self.size)).read()

    def blocks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, BLOCK):
            yield self.part(offset, min(BLOCK, self.size - offset)).read()

    def stream(self) -> IO[bytes]:
        return _Stream(_RawStream(self))


class _RawStream(io.RawIOBase):
    def __init__(self, region: Region) -> None:
        self._region = region
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._region.size)[whence]
        if position < 0:
            raise OSError("seek before the start")  # what zipfile expects of a file that is too short
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._region.size - self._position)
        if size <= 0:
            return 0
        buffer[:size] = self._region.part(self._position, size).read()
        self._position += size
        return size


class _Stream(io.BufferedReader):
    def readline(self, size: int | None = -1) -> bytes:
        return super().readline(BLOCK if size is None or size < 0 else size)


class Workspace(ExitStack):
    """The open files and the allowances of one checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        self._scratch: IO[bytes] | None = None
        self.instructions = Allowance(10**6, 2, "too many pickle instructions", MOST_INSTRUCTIONS)
        self.objects = Allowance(MOST_OBJECTS, 0, f"more than {MOST_OBJECTS:,} objects")
        self.expansion = Allowance(2**28, 100, "expands to over 100 times its size, like a zip bomb")
        self.scanning = Allowance(2**28, 64, "its tensors declare far more values than the file holds")

    def open(self, path: Path) -> Region:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a FIFO would wait for a writer
            raise Foreign("not a regular file")
        for allowance in (self.instructions, self.expansion, self.scanning):
            allowance.grant(status.st_size)
        return Region(self.enter_context(path.open("rb")), 0, status.st_size)

    def spill(self, blocks: Iterable[bytes]) -> Region:
        """Keep decoded data in a temporary file instead of in memory."""
        if self._scratch is None:
            self._scratch = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        start = end = self._scratch.seek(0, io.SEEK_END)
        for block in blocks:
            self.expansion.spend(len(block))
            self._scratch.seek(end)  # the blocks may come from this same file
            end += self._scratch.write(block)
        self.scanning.grant(end - start)
        return Region(self._scratch, start, end - start)
