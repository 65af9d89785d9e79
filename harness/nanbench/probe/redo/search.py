"""The order in which stretches of the failing code are tried, and when a birth counts as the origin."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from nanbench.evidence.origin import HABITUAL, FoundBy, Origin, Sighting, continued, possible_sources
from nanbench.probe.core import Probe
from nanbench.probe.follow.labels import Birth, Label, Occurrence
from nanbench.probe.hooks.patching import intercept
from nanbench.probe.hooks.versions import compiler_has_stances
from nanbench.probe.introspect.load import unloaded_time
from nanbench.probe.redo.attempt import Attempt, drop_gradients
from nanbench.probe.redo.failure import Failure, Likeness
from nanbench.probe.redo.snapshot import RandomState
from nanbench.probe.redo.stretches import Stretch, stretches

# Shares of the time limit.
_ONE_ATTEMPT = 1 / 4
_WHEN_A_SOURCE_IS_KNOWN = 1 / 8
_FIRST_UPDATES = 2
_COLLECTIVES = (
    "allreduce",
    "allgather",
    "alltoall",
    "barrier",
    "broadcast",
    "gather",
    "reduce",
    "scatter",
    "send",
    "recv",
)


@dataclass
class RedoStart:
    """All that a redo starts from."""

    failure: Failure
    random_states: Sequence[RandomState]
    """The generators' states after the last few backward passes, the oldest first."""
    long_ago: float
    """The clock some dozens of updates before the failure."""
    parameters: list[torch.Tensor] = field(default_factory=list)
    rewind: Callable[[RandomState | None], None] = lambda state: None
    """Puts memory back as it was at the failure, with those random states."""


class Search:
    """Looks for the origin of one failure. The process must be fenced, and cannot go back to its training.

    It starts with the failing statement and goes back one statement at a time, out through blocks and callers. So
    each attempt has the real values of all that it does not compute itself, and the first to see a birth has seen
    the real one. If the value is older than the outermost loop's iteration, it may be one that numpy warned of.
    """

    def __init__(self, probe: Probe, start: RedoStart, exports: list[Origin], seconds: float) -> None:
        self._probe, self._redo_start, self._exports, self._seconds = probe, start, exports, seconds
        self._began, self._deadline = time.time(), unloaded_time() + seconds
        self._update = probe.ledger.traced_update()
        self._arrival: Origin | None = None
        """Where the failing code first read the value, if that was older than all the code that was run again."""
        self.sightings: list[Sighting] = []
        self.inputs: dict[str, Any] = {}
        """Copies of what went into the operation of the best sighting."""

    def run(self) -> None:
        self._redo_start.rewind(None)
        self._redo_start.failure.note_variables()
        run_alone()
        every = [stretch for place in self._redo_start.failure.places for stretch in stretches(place)]
        loops = [index for index, stretch in enumerate(every) if stretch.is_whole_body]
        # What comes before the outermost loop is the script's setting up, which is not for us to do again.
        in_loops = every[: loops[-1] + 1] if loops else [s for s in every if s.place.code.co_name != "<module>"]
        if not self._go_back(in_loops):
            self._look_among_the_exports()
        elif self._update <= _FIRST_UPDATES and (body := next((s for s in in_loops if s.is_whole_body), None)):
            self._measure(body)

    def _measure(self, body: Stretch) -> None:
        """Run the failing iteration again for its values alone, since it came before any sample of the training."""
        sightings, seconds = list(self.sightings), self._seconds * _ONE_ATTEMPT
        self._attempt(body, self._redo_start.random_states[-1], seconds)
        self.sightings = sightings

    def _go_back(self, in_loops: list[Stretch]) -> bool:
        """Try ever longer stretches. Returns whether one of them made the value."""
        best, loops_left, deadline = Likeness.DIFFERENT, 0, self._deadline
        for stretch, state in self._with_random_states(in_loops):
            seconds = min(self._seconds * _ONE_ATTEMPT, deadline - unloaded_time())
            if seconds <= 0:
                break
            likeness, origin = self._attempt(stretch, state, seconds)
            if origin and origin.is_birth and likeness > best:
                best = likeness
                self._accept(origin, likeness)
            if stretch.is_whole_body and (state is None or state is self._redo_start.random_states[0]):
                loops_left += 1
            # Within the innermost loop, a longer stretch may still give the very same values.
            if best is Likeness.IDENTICAL or (best and loops_left):
                break
            if self._sources():
                deadline = min(deadline, unloaded_time() + self._seconds * _WHEN_A_SOURCE_IS_KNOWN)
        return bool(best)

    def _with_random_states(self, in_loops: list[Stretch]) -> Iterator[tuple[Stretch, RandomState | None]]:
        """Yield each stretch. The innermost loop's body is tried from each state that it may have begun in."""
        states, has_left = self._redo_start.random_states, False
        for stretch in in_loops:
            if stretch.is_whole_body and not has_left:
                has_left = True
                yield from ((stretch, state) for state in reversed(states))
            else:
                yield stretch, None if has_left else states[-1]

    def _sources(self) -> list[Origin]:
        """Returns the first export from each line that could have become the value."""
        if self._arrival is None:
            return []
        first: dict[tuple[str, int], Origin] = {}
        for export in possible_sources(self._arrival, self._exports, self._began):
            if export.is_birth:
                first.setdefault((export.file, export.line), export)
        return list(first.values())

    def _look_among_the_exports(self) -> None:
        """Name a value that left an environment or the like, if it is the only one and is not always doing so."""
        counts, sources = Counter((export.file, export.line) for export in self._exports), self._sources()
        fresh = [s for s in sources if counts[s.file, s.line] < HABITUAL or s.clock >= self._redo_start.long_ago]
        if len(fresh) == 1 and self._arrival:
            origin = continued(fresh[0], self._arrival, "through code that is not traced")
            self.sightings.append(Sighting(origin, "warning"))
        elif self._arrival:
            self.sightings += map(Sighting, [*sources, self._arrival])

    def _attempt(self, stretch: Stretch, state: RandomState | None, seconds: float) -> tuple[Likeness, Origin | None]:
        start = self._redo_start
        start.rewind(state)
        if start.failure.kind != "step":
            drop_gradients(start.parameters)
        attempt = Attempt(start.failure, self._probe.tracer, start.parameters)
        self._probe.hand_over(attempt)
        attempt.run(stretch, seconds)
        likeness, origin = attempt.likeness, attempt.origin
        if origin and origin.is_birth and not likeness:
            self.sightings.append(Sighting(origin))
        elif origin and likeness and not origin.is_birth:
            self._arrival = origin
        elif likeness and not origin and start.failure.kind == "error":
            self._arrival = self._arrival or self._at_the_error()
        return likeness, origin

    def _at_the_error(self) -> Origin | None:
        """Returns an arrival for a value that raised an error from out of sight, as in a library's buffer."""
        frames, failure = self._probe.frames, self._redo_start.failure
        operation = Occurrence("input", frames.location([place.site for place in failure.places]), "data", self._update)
        return self._probe.tracer.described(Label.of(Birth(operation, "entered", "nan")))

    def _accept(self, origin: Origin, likeness: Likeness) -> None:
        found_by: FoundBy = "recurrence" if likeness is Likeness.ALIKE else "redo"
        self.sightings.append(Sighting(origin, "warning" if origin.clock < self._began else found_by))
        self.inputs = self._probe.tracer.inputs_of(origin)


class _FinishedWork:
    """Stands in for a collective's work, which leaves each tensor with this rank's own values."""

    def wait(self, *_: object, **__: object) -> bool:
        return True


def run_alone() -> None:
    """Switch off compilation and collectives. The other ranks will not join one, and NCCL goes round the fence."""
    if compiler_has_stances():  # or else the tracer does this
        with suppress(RuntimeError):  # the failure is inside compiled code
            torch.compiler.set_stance("force_eager")
    if torch.distributed.is_available():  # a script that has ended has destroyed its group, but DDP still uses it
        group = torch.distributed.ProcessGroup
        for name in [
            name for name in vars(group) if name.lstrip("_").removeprefix("monitored_").startswith(_COLLECTIVES)
        ]:
            setattr(group, name, lambda *_, **__: _FinishedWork())
        intercept(ExitStack(), torch.nn.parallel.DistributedDataParallel, "forward", _forward_without_sync)


def _forward_without_sync(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    model.require_backward_grad_sync = model.require_forward_param_sync = False
    return original(model, *args, **kwargs)
