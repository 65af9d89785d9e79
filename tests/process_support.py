"""Contained runs, a server that they must not reach, and machines that allow less than this one."""

import contextlib
import os
import socket
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL

from nanbench.evidence.plans import ReplayPlan, RunPlan
from nanbench.process.attaching import shared_folder
from nanbench.process.folder import WorkingFolder
from nanbench.process.output import Output
from nanbench.process.permissions import Permissions
from nanbench.process.private_copy import PrivateCopy
from nanbench.process.runner import Launch, Listener, Runner
from nanbench.process.script_run import ScriptRun
from nanbench.process.waits import read_waits


@dataclass
class Contained:
    run: ScriptRun
    output: str

    @property
    def options(self):
        return {refusal.option for refusal in self.run.refusals}


def contained(project, *words, pretend=False, variables=None, **permissions):
    """Runs a command in a private copy of the project. One word is the code of a Python program."""
    words = [sys.executable, "-c", *words] if len(words) == 1 else list(map(str, words))
    with tempfile.TemporaryDirectory() as name:
        scratch, output = Path(name), Output()
        copy = PrivateCopy.make(WorkingFolder.read(project), scratch / "copy")
        plan = RunPlan(
            0,
            scratch,
            replay=ReplayPlan({}, 1, True) if pretend else None,
            copied=(project, copy.path),
            waits=read_waits(),
        )
        environment = {**os.environ, **{name: str(value) for name, value in (variables or {}).items()}}
        with shared_folder(plan, scratch) as shared:
            launch = Launch(words, environment, DEVNULL, output, copy, Permissions(**permissions))
            return Contained(Runner(launch, shared, Listener()).run(), output.tail)


@contextlib.contextmanager
def mock_server(address=("127.0.0.1", 0), family=socket.AF_INET, kind=socket.SOCK_STREAM):
    """Yields its address, and a list that has each line that it was sent once the block has ended."""
    received, is_over = [], threading.Event()

    def serve():
        while True:
            was_over = is_over.is_set()
            try:
                if kind == socket.SOCK_DGRAM:
                    received.append(server.recv(999))
                else:
                    with server.accept()[0] as connection, connection.makefile("rb") as lines:
                        received.extend(lines)
            except TimeoutError:
                if was_over:
                    return

    with socket.socket(family, kind) as server:
        server.bind(address)
        server.settimeout(0.02)
        if kind == socket.SOCK_STREAM:
            server.listen()
        (serving := threading.Thread(target=serve)).start()
        try:
            yield server.getsockname(), received
        finally:
            is_over.set()
            serving.join()


_RESTRICTED = """
import errno, os, sys
from nanbench.probe.redo import seccomp
unshare, clone = {"x86_64": (272, 56), "aarch64": (97, 220)}[seccomp.machine()]
refused, absent = seccomp.fail_with(errno.EPERM), seccomp.fail_with(errno.ENOSYS)
rules = {
    "landlock": [seccomp.always(444, absent)],
    "namespaces": [
        seccomp.always(unshare, refused), seccomp.always(435, absent), seccomp.if_any_bit(clone, 0, 0x7E020000, refused)
    ],
}
seccomp.install(rules[sys.argv[1]], 0)
os.execvp(sys.argv[2], sys.argv[2:])
"""
WITHOUT_LANDLOCK = [sys.executable, "-c", _RESTRICTED, "landlock"]
WITHOUT_NAMESPACES = [sys.executable, "-c", _RESTRICTED, "namespaces"]
"""As Docker's default filter refuses them."""
# It keeps the right to read, since Python may be installed in root's home.
_AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups --securebits +no_setuid_fixup".split()  # noqa: SIM905
_READING = ["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]
UNPRIVILEGED = [] if os.getuid() else [*_AS_NOBODY, *_READING]
