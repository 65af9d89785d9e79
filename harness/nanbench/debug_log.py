"""The debug log, which says what nanbench did and which exceptions it swallowed, without secrets."""

from __future__ import annotations

import contextlib
import logging
import platform
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from nanbench import __version__
from nanbench.errors import InputError
from nanbench.evidence.observation import Observation
from nanbench.evidence.swallowed import SWALLOWED
from nanbench.redaction.redactor import Redactor

log = logging.getLogger("nanbench.debug")
log.propagate = False  # a scenario's or a script's own handlers would not hide secrets


class _WithoutSecrets(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(message)s")
        self._redactor = Redactor([sys.argv])

    def format(self, record: logging.LogRecord) -> str:
        return self._redactor.text(super().format(record))


@contextlib.contextmanager
def logging_to(file: Path) -> Iterator[None]:
    """Append the log to a file while the context lasts."""
    try:
        handler = logging.FileHandler(file, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"cannot write the debug log {file}: {error.strerror}") from None
    handler.setFormatter(_WithoutSecrets())
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.debug("nanbench %s, Python %s, %s", __version__, platform.python_version(), platform.platform())
    try:
        yield
    finally:
        log_swallowed("nanbench's own process", SWALLOWED)
        log.removeHandler(handler)
        handler.close()


def log_observation(observation: Observation) -> None:
    harm = observation.harm or "no harm"
    log.debug("Process %s took %d updates: %s.", observation.process, observation.own_updates, harm)
    for note in filter(None, [*observation.notes, observation.unwatched]):
        log.debug("Process %s: %s", observation.process, note)
    if observation.swallowed is not SWALLOWED:  # those of this process come at the end
        log_swallowed(f"process {observation.process}", observation.swallowed)


def log_swallowed(where: str, tracebacks: Iterable[str]) -> None:
    for traceback in tracebacks:
        log.debug("Swallowed in %s:\n%s", where, traceback)
