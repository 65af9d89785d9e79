"""`diagnose` takes from its standard input only what the script reads, and can give a second run the same."""

import os
import socket
import subprocess
import threading
from contextlib import ExitStack

import pytest

from nanbench.diagnose.standard_input import StandardInput
from support import NANBENCH

DATA = bytes(range(251)) * 400


def source_of(kind, folder, closing):
    """Returns a descriptor from which DATA can be read."""
    if kind == "file":
        (folder / "data").write_bytes(DATA)
        return closing.enter_context((folder / "data").open("rb")).fileno()
    reader, writer = os.pipe() if kind == "pipe" else (end.detach() for end in socket.socketpair())

    def feed():
        with os.fdopen(writer, "wb") as stream:
            stream.write(DATA)

    threading.Thread(target=feed, daemon=True).start()
    closing.callback(os.close, reader)
    return reader


@pytest.mark.parametrize("kind", ["pipe", "socket", "file"])
@pytest.mark.parametrize("size", [0, 1, 4096, 70_001, len(DATA) + 1])
def test_both_runs_read_the_same_and_the_rest_is_left(tmp_path, monkeypatch, kind, size):
    def read(stdin):
        return subprocess.run(["head", "-c", str(size)], stdin=stdin, capture_output=True, check=True).stdout

    with ExitStack() as closing:
        ours = os.dup(0)
        closing.callback(lambda: (os.dup2(ours, 0), os.close(ours)))
        os.dup2(source_of(kind, tmp_path, closing), 0)
        given = StandardInput(tmp_path)
        with given.first(keep=True) as stdin:
            first = read(stdin)
        with given.again([]) as stdin:
            second = read(stdin)
        rest = b"".join(iter(lambda: os.read(0, 65_536), b""))
    assert (first, second, rest) == (DATA[:size], DATA[:size], DATA[size:])
    monkeypatch.setattr("nanbench.diagnose.standard_input.LARGEST", 4096)
    assert given.was_too_long == (kind != "file" and size > 4096)


@pytest.mark.slow
def test_a_shells_loop_over_a_pipe_runs_every_seed(tmp_path):
    loop = 'printf "1\\n2\\n3\\n" | while read seed; do "$@" diagnose --out out -- echo $seed; done'
    done = subprocess.run(["sh", "-c", loop, "sh", *NANBENCH], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "1\n2\n3\n"
