"""The members of a zip file as regions, so that nested archives need no copy."""

import struct
import zipfile
import zlib

from nanbench.checkpoints.read.limits import Refused
from nanbench.checkpoints.read.workspace import BLOCK, Region, Workspace

ZIP_MAGIC = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError)


class Archive:
    def __init__(self, region: Region, workspace: Workspace) -> None:
        self._region = region
        self._workspace = workspace
        self._opened: dict[str, Region] = {}
        try:
            self._zip = zipfile.ZipFile(region.stream())
        except _ZIP_ERRORS:
            raise Refused("truncated or damaged: the zip directory at its end cannot be read") from None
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
            if magic != ZIP_MAGIC or info.file_size != info.compress_size:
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
