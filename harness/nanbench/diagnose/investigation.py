"""Running a script under the detectors and, if it fails, again under the tracer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from nanbench.diagnose.execution import Execution, execute
from nanbench.diagnose.standard_input import StandardInput
from nanbench.probe import replaying
from nanbench.probe.observation import Harm, Replay
from nanbench.probe.origin import Origin
from nanbench.probe.script.mailbox import DIVERGED, HARMED, Mailbox, Orders

REPLAY_LOG = "replay.log"
GRACE_SECONDS = 30.0
"""How long a first run goes on after the harm, so that a short script ends as usual and a long one is not wasted."""
_MARGIN = 32
# With several processes, the one that made the value may report a moment after the one that found it.
_SECONDS_FOR_OTHER_PROCESSES = 2.0


@dataclass(frozen=True)
class Options:
    command: Sequence[str]
    seed: int
    trace_from: int | None = None
    """Run only once, tracing from this update."""
    keep_going: bool = False


@dataclass
class Inquiry:
    """What the runs have shown so far."""

    first: Execution
    harm: Harm | None
    origin: Origin | None = None
    runs: int = 1
    replay: Literal["matched", "diverged", "untraceable"] | None = None
    why_no_origin: str = ""
    was_interrupted: bool = False
    notes: list[str] = field(default_factory=list)


class Investigation:
    def __init__(self, options: Options, scratch: Path, folder: Path, announce: Callable[[str], None]) -> None:
        self._options, self._scratch, self._folder, self._announce = options, scratch, folder, announce
        self._input = StandardInput(scratch)
        self._harmed_at: float | None = None
        self.while_waiting: Callable[[], object] = lambda: None

    def run(self) -> Inquiry:
        options = self._options
        once = options.trace_from is not None
        if not once:
            self._announce(
                "Watching. If it goes non-finite, it is run again to trace the value (not with --single-pass)."
            )
        orders = Orders(options.seed, otherwise=Replay(max(0, options.trace_from - 1)) if options.trace_from else None)
        with self._input.first(keep=not once) as stdin:
            first = execute(options.command, orders, self._scratch, self._first_run_is_done, stdin)
        inquiry = Inquiry(first, replaying.first_harm(first.observations), was_interrupted=first.was_interrupted)
        if inquiry.harm and once:
            self._take_origin(inquiry, first, traced_everything=options.trace_from == 1)
        elif inquiry.harm and first.was_interrupted:
            inquiry.why_no_origin = "The run was interrupted, so it was not repeated under the tracer."
        elif inquiry.harm:
            self._replay(inquiry, inquiry.harm)
        return inquiry

    def _first_run_is_done(self, mailbox: Mailbox, seconds: float) -> bool:
        self.while_waiting()
        if self._harmed_at is None and mailbox.has_flag(HARMED):
            self._harmed_at = seconds
        overdue = self._harmed_at is not None and seconds > self._harmed_at + GRACE_SECONDS
        if overdue and not self._options.keep_going:
            self._announce(
                f"It went non-finite {GRACE_SECONDS:g} s ago, so it is being stopped (not with --keep-going)."
            )
            return True
        return False

    def _replay(self, inquiry: Inquiry, harm: Harm) -> None:
        first = inquiry.first
        racing = sum(seen.own_updates > 0 for seen in first.observations) > 1
        self._announce(f"{harm}." if harm.is_confirmed else f"{harm.tensors[0]} became non-finite and stayed so.")
        for orders in self._orders(first, harm, racing):
            start = 1 + min((replay.trace_from for replay in orders.replays.values()), default=0)
            self._announce(
                f"Running it again, tracing from update {start:,}. Its output goes to {self._folder / REPLAY_LOG}"
            )
            second = self._run_again(first, orders)
            inquiry.runs += 1
            if second.was_interrupted:
                inquiry.was_interrupted, inquiry.why_no_origin = True, "The second run was interrupted."
                return
            if how := replaying.divergence(first.observations, second.observations, exact=not racing):
                inquiry.replay, inquiry.why_no_origin = "diverged", _diverged(how, second)
                return
            self._take_origin(inquiry, second, traced_everything=not any(r.trace_from for r in orders.replays.values()))
            inquiry.replay = "matched" if inquiry.origin else "untraceable"
            if racing and replaying.divergence(first.observations, second.observations):
                inquiry.notes = [
                    "Workers race, so no two runs are alike. The origin is that of a run that failed alike."
                ]
            if inquiry.origin or harm.kind == "normaliser":
                return

    def _orders(self, first: Execution, harm: Harm, racing: bool) -> Iterator[Orders]:
        learners = [seen for seen in first.observations if seen.own_updates or seen.harm]
        seeds = {letter.seen.process: letter.seeds for letter in first.letters}
        suspects = dict.fromkeys(harm.tensors, harm.own_update) if harm.kind == "normaliser" else {}
        skips = {s.process: s.harm.own_update for s in learners if s.harm and s.harm.kind == "skipped"}
        for window in replaying.windows(learners, _MARGIN):
            replays = {
                name: replace(replay, normalisers=suspects, skips_from=skips.get(name))
                for name, replay in window.items()
            }
            others = Replay(follows_learner=any(replay.trace_from for replay in replays.values()))
            yield Orders(self._options.seed, replays, others, seeds, is_replay=True, stop_on_divergence=not racing)

    def _run_again(self, first: Execution, orders: Orders) -> Execution:
        flagged_at: float | None = None
        linger = _SECONDS_FOR_OTHER_PROCESSES if len(orders.replays) > 1 else 0.0
        most_updates = 2 * max(seen.own_updates for seen in first.observations) + 100
        next_count = 0.0

        def is_done(mailbox: Mailbox, seconds: float) -> bool:
            nonlocal flagged_at, next_count
            if flagged_at is None and (mailbox.has_flag(HARMED) or mailbox.has_flag(DIVERGED)):
                flagged_at = seconds
            if seconds > next_count:  # a run that does not fail this time may never end
                next_count = seconds + 1
                if any(letter.seen.own_updates > most_updates for letter in mailbox.letters()):
                    return True
            return flagged_at is not None and seconds >= flagged_at + linger

        typed = [answer for letter in first.letters for answer in letter.typed]
        with self._input.again(typed) as stdin, (self._folder / REPLAY_LOG).open("wb") as log:
            return execute(self._options.command, orders, self._scratch, is_done, stdin, log)

    def _take_origin(self, inquiry: Inquiry, traced: Execution, traced_everything: bool) -> None:
        harm, origin = replaying.first_harm(traced.observations), replaying.traced_origin(traced.observations)
        assert harm and inquiry.harm
        if harm.kind == "normaliser":
            inquiry.harm = harm if harm.is_confirmed or inquiry.harm.is_confirmed else None
        # What seems to come from outside may have been made before tracing began, and have waited in a buffer.
        unsure = ("found",) if traced_everything else ("found", "entered")
        inquiry.origin = origin if origin and origin.cause not in unsure else None
        if inquiry.origin is None:
            read = f" It was already non-finite when {origin.file}:{origin.line} read it." if origin else ""
            earlier = "" if traced_everything else " It may be older than the first traced update."
            faults = "".join(f" {note}" for seen in traced.observations for note in seen.notes)
            inquiry.why_no_origin = f"No traced operation made the value.{read}{earlier}{faults}"


def _diverged(how: str, second: Execution) -> str:
    crash = next((seen.crash for seen in second.observations if seen.crash and not seen.crash.numerical), None)
    why = "It may have resumed from the first run's checkpoint, or depend on the clock, threads or the GPU's kernels"
    if crash:
        why = f"It raised {crash.type}: {crash.message.partition(chr(10))[0]}"
    return f"The second run diverged from the first: {how}. {why}. Try --single-pass, which traces the only run."
