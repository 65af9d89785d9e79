"""What `nanbench diagnose` was asked to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from nanbench.evidence.plans import Waits
from nanbench.process.permissions import Permissions
from nanbench.process.waits import read_waits


@dataclass(frozen=True)
class Options:
    command: Sequence[str]
    seed: int
    trace_from: int | None = None
    """Run only once, tracing from this update."""
    stop: bool = False
    """End the run at its first harm."""
    replay: bool | None = None
    """Whether a second run is allowed. With None, it is if it can be contained and should be short."""
    permissions: Permissions = field(default_factory=Permissions)
    """What the second run may do beyond its private copy."""
    notify: str | None = None
    """A shell command that is given each message. It is never stored, since it may hold a webhook's address."""
    waits: Waits = field(default_factory=read_waits)

    @property
    def may_replay(self) -> bool:
        return not self.trace_from and self.replay is not False

    @property
    def flags(self) -> list[str]:
        """The options, other than the seed and --notify, as they are typed."""
        tracing = {None: [], 1: ["--single-pass"]}.get(self.trace_from, ["--trace-from", str(self.trace_from)])
        replay = {None: [], True: ["--replay"], False: ["--no-replay"]}[self.replay]
        return [*tracing, *(["--stop"] if self.stop else []), *replay, *self.permissions.options]
