"""What `nanbench diagnose` was asked to do."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    command: Sequence[str]
    seed: int
    trace_from: int | None = None
    """Run only once, tracing from this update."""
    keep_going: bool = False
    replay: bool | None = None
    """Whether a second run is allowed. With None, it is if the first changed no file."""

    @property
    def flags(self) -> list[str]:
        """The options, other than the seed, as they are typed."""
        tracing = {None: [], 1: ["--single-pass"]}.get(self.trace_from, ["--trace-from", str(self.trace_from)])
        replay = {None: [], True: ["--replay"], False: ["--no-replay"]}[self.replay]
        return [*tracing, *(["--keep-going"] if self.keep_going else []), *replay]

    def command_line(self) -> str:
        return shlex.join(["nanbench", "diagnose", "--seed", str(self.seed), *self.flags, "--", *self.command])
