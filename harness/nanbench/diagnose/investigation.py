"""Running a script under the detectors and, if it fails, again under the tracer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nanbench.diagnose.script_run import ScriptRun, run_script
from nanbench.diagnose.standard_input import StandardInput
from nanbench.errors import InputError
from nanbench.probe.data.observation import Replay, ReplayPlan
from nanbench.probe.data.outcome import first_harm
from nanbench.probe.script.shared_folder import DIVERGED, HARMED, RunPlan, SharedFolder
from nanbench.replay import ReplayFailed, Run, Search, find_origin, read_origin

REPLAY_LOG = "replay.log"
GRACE_SECONDS = 30.0
"""How long a first run goes on after the harm, so that a short script ends as usual and a long one is not wasted."""
# Where a script's rollouts begin is not known, so tracing starts well before the harm.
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

    @property
    def flags(self) -> list[str]:
        """The options, other than the seed, as they are typed."""
        tracing = {None: [], 1: ["--single-pass"]}.get(self.trace_from, ["--trace-from", str(self.trace_from)])
        return [*tracing, "--keep-going"] if self.keep_going else tracing


class Investigation:
    """Starts the user's command as often as a diagnosis needs, and keeps each run in `runs`."""

    def __init__(self, options: Options, scratch: Path, folder: Path, announce: Callable[[str], None]) -> None:
        self._options, self._scratch, self._folder, self._announce = options, scratch, folder, announce
        self._input = StandardInput(scratch)
        self._harmed_at: float | None = None
        self.runs: list[ScriptRun] = []
        self.while_waiting: Callable[[], object] = lambda: None

    def run(self) -> Search | None:
        """Returns the search for an origin, or None if nothing was harmed."""
        options, traced_from = self._options, self._options.trace_from
        if not traced_from:
            self._announce(
                "Watching. If it goes non-finite, it is run again to trace the value (not with --single-pass)."
            )
        run_plan = RunPlan(options.seed, otherwise=Replay(traced_from - 1) if traced_from else None)
        with self._input.first(keep=not traced_from) as stdin:
            self.runs.append(
                first := run_script(options.command, run_plan, self._scratch, self._first_run_is_done, stdin)
            )
        observations, harm = first.observations, first_harm(first.observations)
        if harm is None:
            return None
        if traced_from:
            return read_origin(observations, observations, traced_from, is_whole=traced_from == 1)
        if first.was_interrupted:
            return Search("failed", 0, observations, note="The run was interrupted, so it was not repeated.")
        if any(left.has_trained for left in first.leftovers):
            return Search("failed", 0, observations, note="The run is still going on, so it was not repeated.")
        self._announce(f"{harm}." if harm.is_confirmed else f"{harm.tensors[0]} became non-finite and stayed so.")
        return find_origin(observations, self._run_again, _MARGIN)

    def _first_run_is_done(self, shared: SharedFolder, seconds: float) -> bool:
        self.while_waiting()
        if self._harmed_at is None and shared.has_flag(HARMED):
            self._harmed_at = seconds
        overdue = self._harmed_at is not None and seconds > self._harmed_at + GRACE_SECONDS
        if overdue and not self._options.keep_going:
            self._announce(
                f"It went non-finite {GRACE_SECONDS:g} s ago, so it is being stopped (not with --keep-going)."
            )
            return True
        return False

    def _run_again(self, plan: ReplayPlan) -> Run:
        first, log_file = self.runs[0], self._folder / REPLAY_LOG
        self._announce(f"Running it again, tracing from update {plan.traced_from:,}. Its output goes to {log_file}")
        seeds = {report.observation.process: report.seeds for report in first.reports}
        others = Replay(follows_learner=any(replay.trace_from for replay in plan.replays.values()))
        run_plan = RunPlan(self._options.seed, plan, others, seeds)
        flagged_at: float | None = None
        linger = _SECONDS_FOR_OTHER_PROCESSES if len(plan.replays) > 1 else 0.0
        most_updates = 2 * max(observation.own_updates for observation in first.observations) + 100
        next_count = 0.0

        def is_done(shared: SharedFolder, seconds: float) -> bool:
            nonlocal flagged_at, next_count
            if flagged_at is None and (shared.has_flag(HARMED) or shared.has_flag(DIVERGED)):
                flagged_at = seconds
            if seconds > next_count:  # a run that does not fail this time may never end
                next_count = seconds + 1
                if any(report.observation.own_updates > most_updates for report in shared.reports()):
                    return True
            return flagged_at is not None and seconds >= flagged_at + linger

        typed = [answer for report in first.reports for answer in report.typed]
        try:
            with self._input.again(typed) as stdin, log_file.open("wb") as log:
                second = run_script(self._options.command, run_plan, self._scratch, is_done, stdin, log)
        except (InputError, OSError) as error:  # what the first run showed must not be lost with it
            raise ReplayFailed(f"The second run could not be started: {error}.") from None
        self.runs.append(second)
        if second.was_interrupted:
            raise ReplayFailed("The second run was interrupted.")
        return second.observations
