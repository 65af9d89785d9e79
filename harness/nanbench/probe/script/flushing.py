"""Writing out what a process still holds in its buffers, as its ordinary end would."""

from __future__ import annotations

import contextlib
import ctypes
import io
import sys
from typing import Any

from nanbench.probe.introspect.reachable import existing

# By module, classes that hold output in memory, in the order in which they write into one another.
_FLUSHED = {"torch.utils.tensorboard": "SummaryWriter", "tensorboardX": "SummaryWriter", "h5py": "File"}
_COMPLETED = {"tarfile": "TarFile", "zipfile": "ZipFile", "gzip": "GzipFile", "bz2": "BZ2File", "lzma": "LZMAFile"}


def flush_everything() -> None:
    """Flush every open file and log writer. Archives are closed, because only that makes them readable."""
    flushed, completed = (
        tuple(getattr(sys.modules[module], name) for module, name in table.items() if module in sys.modules)
        for table in (_FLUSHED, _COMPLETED)
    )
    writers = existing(*flushed, *completed, io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    stages: list[tuple[Any, str]] = [
        (flushed, "flush"),
        (io.TextIOWrapper, "flush"),
        *((kind, "close") for kind in completed),
    ]
    for kinds, method in [*stages, ((io.BufferedWriter, io.BufferedRandom), "flush")]:
        for writer in writers:
            with contextlib.suppress(Exception):  # it may be closed already, or broken
                if isinstance(writer, kinds) and (method == "flush" or not _is_being_read(writer)):
                    getattr(writer, method)()
    ctypes.CDLL(None).fflush(None)


def _is_being_read(archive: object) -> bool:
    return not archive.writable() if isinstance(archive, io.IOBase) else getattr(archive, "mode", "r") == "r"
