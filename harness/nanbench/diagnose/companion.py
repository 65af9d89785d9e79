"""A small process that runs beside the script, in the same process group. It is started by its path.

It writes the number of each signal that it gets to its output, which tells `diagnose` that the signal was sent to
the whole job. If its input closes with nothing in it, `diagnose` has been killed, and it ends the script too.
"""

import os
import signal
import sys

RELAYED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def _main(scratch: str) -> None:
    for number in RELAYED:
        signal.signal(number, lambda *_: None)
    os.set_blocking(1, False)
    signal.set_wakeup_fd(1, warn_on_full_buffer=False)
    os.write(1, b"\0")
    if not os.read(0, 1):
        for number in RELAYED:
            signal.signal(number, signal.SIG_IGN)
        os.execv(sys.executable, [sys.executable, "-m", "nanbench.process.processes", scratch])


if __name__ == "__main__":
    _main(sys.argv[1])
