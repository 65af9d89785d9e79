"""Answering a contained run's system calls that would reach another program.

Ray, DDP and multiprocessing talk to themselves over loopback, where a robot or a database may be listening too. So
an address is judged by who has the socket at its other end. That needs no namespace, which a container would forbid.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import socket
import struct
import threading
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import NamedTuple

import psutil

from nanbench.process.containment.calls import Call
from nanbench.process.containment.files import FileRules, path_of
from nanbench.process.permissions import ALLOW_NETWORK, Refusals

_SYSTEM_V = {"shmget": "shm", "semget": "sem", "msgget": "msg"}
CALLS = (
    *("socket", "bind", "listen", "connect", "accept", "accept4", "sendto", "sendmsg", "sendmmsg"),
    *(*_SYSTEM_V, "mq_open", "mq_unlink"),
)
# The GPU's daemons, and those through which libc looks up the name of a user.
_PART_OF_THE_MACHINE = re.compile(r"/nvidia-[\w-]+/|/nscd/socket$|/sss/pipes/nss$|/systemd/userdb/")
_DNS = 53
_LISTENING = "0A"
_MESSAGE_HEADER, _LONGEST_ADDRESS = 64, 128
Address = IPv4Address | IPv6Address


class _Row(NamedTuple):
    """A socket in the kernel's table. One that has been closed, or not yet accepted, has the inode 0."""

    port: int
    peer: Address
    peer_port: int
    state: str
    inode: int
    queued: int
    """For a listening socket, the connections that wait to be accepted."""


class SocketRules:
    """Lets a run reach its own sockets and no others.

    If the rules `pretend`, a refused connection seems to have been made. What is sent over it is thrown away, and
    nothing comes back.
    """

    def __init__(self, files: FileRules, refusals: Refusals, pretend: bool) -> None:
        self._files, self._refusals, self._pretend = files, refusals, pretend
        self._own: set[int] = set()
        self._own_keys: set[tuple[str, int]] = set()
        self._accepting: list[Call] = []
        self._sink: socket.socket | None = None
        self._addresses = {
            ip_address(each.address.partition("%")[0])
            for addresses in psutil.net_if_addrs().values()
            for each in addresses
            if each.family in (socket.AF_INET, socket.AF_INET6)
        }

    def answer(self, call: Call) -> None:
        if call.name == "socket":
            return self._on_socket(call)
        if call.name in _SYSTEM_V:
            return self._on_system_v(call)
        if call.name.startswith("mq_"):
            return self._refuse(call, f"the message queue {call.text(0)}")
        if call.name.startswith("accept"):
            return self._on_accept(call)
        destinations = list(_destinations(call))
        if destinations or call.name in ("bind", "listen"):
            self._own.add(call.descriptor(0).stat().st_ino)
        for address in destinations:
            if stranger := self._stranger_at(call, address):
                return self._refuse_to_reach(call, stranger)
        return call.proceed()

    def take_waiting(self) -> list[Call]:
        """Returns the calls to accept() that had nothing to accept, and have to be answered again."""
        waiting, self._accepting = self._accepting, []
        return [call for call in waiting if call.is_waiting]

    def close(self) -> None:
        if self._sink:
            self._sink.close()

    def _on_socket(self, call: Call) -> None:
        family, kind = call.integer(0), call.integer(1) & 0xF
        is_ordinary = family in (socket.AF_INET, socket.AF_INET6) and kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)
        if is_ordinary or family in (socket.AF_UNIX, socket.AF_NETLINK):  # netlink lists the machine's addresses
            return call.proceed()
        name = next((each.name for each in socket.AddressFamily if each == family), f"family {family}")
        return self._refuse(call, f"a raw socket ({name})")

    def _on_system_v(self, call: Call) -> None:
        """Shared memory with a key is how some simulators are driven. A run may have the keys that it makes."""
        kind, key = _SYSTEM_V[call.name], call.integer(0)
        if key and (kind, key) not in self._own_keys:
            if any(line.split()[0] == str(key) for line in Path("/proc/sysvipc", kind).read_text().splitlines()):
                return self._refuse(call, f"another program's System V {kind} with the key {key}")
            self._own_keys.add((kind, key))
        return call.proceed()

    def _on_accept(self, call: Call) -> None:
        """Let accept() go on only when it is known who is calling, since a robot may be the one that connects."""
        if not _protocol(call).startswith("TCP"):
            return call.proceed()
        inode = call.descriptor(0).stat().st_ino
        listener = next((row for row in _table("tcp") if row.inode == inode and row.state == _LISTENING), None)
        if listener is None:
            return call.proceed()
        if not listener.queued:
            return self._accepting.append(call) if _is_blocking(call) else call.fail(errno.EAGAIN)
        # The table is not read in one instant, so only a later reading is sure to have both ends of the first in line.
        rows, port = list(_table("tcp")), listener.port
        # The states are those of an open connection, and of one whose caller has closed it.
        callers = [row for row in rows if row.port == port and not row.inode and row.state in ("01", "08")]
        others = {row.port for row in rows if row.peer_port == port and row.inode and row.inode not in self._own}
        if any(row.peer_port in others or not self._is_local(row.peer) for row in callers):
            return self._refuse(call, f"a connection from another program to its port {port}")
        return call.proceed()

    def _stranger_at(self, call: Call, address: bytes) -> str | None:
        """Returns the name of a destination that is not the run's own. Raises OSError if nothing is there."""
        (family,) = struct.unpack_from("H", address)
        if family == socket.AF_UNIX:
            return self._stranger_at_path(call, address[2:])
        if family not in (socket.AF_INET, socket.AF_INET6):
            return None
        host, port = (
            _unmapped(address[4:8] if family == socket.AF_INET else address[8:24]),
            address[2] << 8 | address[3],
        )
        name = f"{host}:{port}" if host.version == 4 else f"[{host}]:{port}"
        if not self._is_local(host):
            return name
        is_udp = _protocol(call).startswith("UDP")
        rows = (row for row in _table("udp" if is_udp else "tcp") if is_udp or row.state == _LISTENING)
        servers = {row.inode for row in rows if row.port == port}
        if not (servers or is_udp):  # by the time that the kernel looked, another program might be listening
            raise OSError(errno.ECONNREFUSED, "nothing is listening")
        # A firewall's rule can lead from a port that has no socket to a container, but libc tries port 0 harmlessly.
        return None if (servers and servers <= self._own) or not port else name

    def _stranger_at_path(self, call: Call, name: bytes) -> str | None:
        if name.startswith(b"\0"):
            shown = name.replace(b"\0", b"@")
            rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines()[1:])
            servers = {int(row[6]) for row in rows if row[7:] == [shown]}
            if not servers:
                raise OSError(errno.ECONNREFUSED, "nothing is listening")
            return None if servers & self._own else os.fsdecode(shown)
        path = path_of(call, os.fsdecode(name.partition(b"\0")[0])).resolve(strict=True)
        return None if self._files.is_own(path) or _PART_OF_THE_MACHINE.search(str(path)) else str(path)

    def _is_local(self, host: Address) -> bool:
        return host.is_loopback or host.is_unspecified or host in self._addresses

    def _refuse(self, call: Call, action: str) -> None:
        self._refusals.add(action, ALLOW_NETWORK)
        call.fail()

    def _refuse_to_reach(self, call: Call, stranger: str) -> None:
        if stranger.endswith(f":{_DNS}"):  # a lookup that got no reply would wait for one
            return self._refuse(call, "the lookup of a host's name")
        self._refusals.add(f"a connection to {stranger}", ALLOW_NETWORK, stranger)
        if self._pretend and call.name == "sendto":
            return call.succeed(call.arguments[2])
        if self._pretend and call.name == "connect":
            with self._dead_end(_protocol(call)) as end:
                end.setblocking(_is_blocking(call))
                call.give(end.fileno(), call.integer(0))
            return call.succeed()
        return call.fail()

    def _dead_end(self, protocol: str) -> socket.socket:
        """Returns a connected socket of this protocol that leads nowhere."""
        if protocol.startswith("UDP"):
            if self._sink is None:
                self._sink = socket.socket(type=socket.SOCK_DGRAM)
                self._sink.bind(("127.0.0.1", 0))
            near = socket.socket(type=socket.SOCK_DGRAM)
            near.connect(self._sink.getsockname())
            return near
        if protocol.startswith("UNIX"):
            near, far = socket.socketpair()
        else:
            with socket.create_server(("127.0.0.1", 0)) as server:
                near, far = socket.create_connection(server.getsockname()), server.accept()[0]
        far.shutdown(socket.SHUT_WR)
        threading.Thread(target=_drain, args=[far], daemon=True).start()
        return near


def _destinations(call: Call) -> Iterator[bytes]:
    """Yield each address that the call names to connect or send to."""
    places = {"connect": [call.arguments[1:3]], "sendto": [call.arguments[4:6]]}.get(call.name, [])
    if call.name in ("sendmsg", "sendmmsg"):
        count = 1 if call.name == "sendmsg" else min(call.integer(2), 1024)
        headers = call.read(call.arguments[1], count * _MESSAGE_HEADER)
        places = [struct.unpack_from("QI", headers, index * _MESSAGE_HEADER) for index in range(count)]
    for pointer, size in places:
        if pointer and size:
            yield call.read(pointer, min(size, _LONGEST_ADDRESS))


def _table(protocol: str) -> Iterator[_Row]:
    for file in (Path("/proc/net", protocol), Path("/proc/net", f"{protocol}6")):
        if not file.exists():
            continue
        for line in file.read_text().splitlines()[1:]:
            columns = line.split()
            peer, peer_port = columns[2].split(":")
            words = (int(peer[start : start + 8], 16) for start in range(0, len(peer), 8))
            packed = b"".join(struct.pack("I", word) for word in words)
            port, queued = int(columns[1][-4:], 16), int(columns[4][-8:], 16)
            yield _Row(port, _unmapped(packed), int(peer_port, 16), columns[3], int(columns[9]), queued)


def _unmapped(packed: bytes) -> Address:
    address = ip_address(packed)
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _protocol(call: Call) -> str:
    """Returns the kind of the call's socket, such as "TCPv6" or "UNIX-STREAM"."""
    return os.getxattr(call.descriptor(0), "system.sockprotoname").decode()


def _is_blocking(call: Call) -> bool:
    about = Path(f"/proc/{call.thread}/fdinfo/{call.integer(0)}").read_text()
    return not int(about.partition("flags:")[2].split()[0], 8) & os.O_NONBLOCK


def _drain(end: socket.socket) -> None:
    with end, contextlib.suppress(OSError):
        while end.recv(65_536):
            pass
