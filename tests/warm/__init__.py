"""Runs the command from a process that has torch loaded already, which saves seconds in every test.

server.py says how, and what differs from a real start. A test of what nanbench promises about a whole process, such
as the same bits as a plain run, passes `cold=True` to `support.nanbench`.
"""

import functools
import os
import subprocess
import sys
import tempfile
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path

# The server is compiled under a name that is no file's, so that nanbench does not take it for the user's code.
_START = "import sys; exec(compile(open(sys.argv[1]).read(), '<warm start>', 'exec'), {'__name__': 'warm'})"
_ROOM_FOR_VARIABLES = 100_000


@functools.cache
def _server():
    ours, theirs = Pipe()
    server = subprocess.Popen(
        [sys.executable, "-P", "-c", _START, Path(__file__).with_name("server.py"), str(theirs.fileno())],
        pass_fds=[theirs.fileno()],
        env={**os.environ, "PYTHONHASHSEED": "0", "ROOM": " " * _ROOM_FOR_VARIABLES},
        stdin=subprocess.DEVNULL,
    )
    theirs.close()
    return ours, server


def run(command, cwd=None, env=None, input=None):
    """Does what `subprocess.run` does with `capture_output` and `text`."""
    connection, server = _server()
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            connection.send((command, str(cwd or Path.cwd()), dict(env or os.environ), input))
            for file in (stdout, stderr):
                send_handle(connection, file.fileno(), server.pid)
            code = connection.recv()
        except BaseException:  # or the next test would get this one's answer
            _server.cache_clear()
            server.kill()
            raise
        outputs = (Path(f"/proc/self/fd/{file.fileno()}").read_text() for file in (stdout, stderr))
        return subprocess.CompletedProcess(command, code, *outputs)
