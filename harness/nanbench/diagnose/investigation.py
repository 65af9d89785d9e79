"""The user's own run of their script, under the detectors."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from nanbench.diagnose.options import Options
from nanbench.diagnose.signals import Signals
from nanbench.diagnose.standard_input import StandardInput
from nanbench.probe.data.observation import Replay
from nanbench.probe.data.outcome import first_harm
from nanbench.probe.script.shared_folder import WARNED, RunPlan
from nanbench.process.attaching import shared_folder
from nanbench.process.first_run import OriginEvidence, read_first_run
from nanbench.process.runner import Launch, Listener, Runner
from nanbench.process.script_run import ScriptRun
from nanbench.replay import why_not_a_value, windows, without_origin

MARGIN = 64
"""Where a script's rollouts begin is not known, so tracing starts this many updates before the harm."""


@dataclass(frozen=True)
class Context:
    """What all the runs of one diagnosis share."""

    options: Options
    scratch: Path
    folder: Path
    """The diagnosis's own."""
    input: StandardInput
    signals: Signals
    announce: Callable[[str], None]


class Investigation(Listener):
    """Runs the command as the user typed it, passing on signals, and reads what that run shows of the origin."""

    def __init__(self, context: Context, while_waiting: Callable[[bool], object]) -> None:
        self._context, self._while_waiting = context, while_waiting
        self._shown: set[str] = set()
        self.began = time.time()
        self.wants_a_second_run = False

    def run(self) -> tuple[ScriptRun, OriginEvidence | None]:
        """Returns the run, and what is known of the origin if anything was harmed."""
        context, options = self._context, self._context.options
        if not options.keep_going:
            context.announce("Watching. If a non-finite value does harm, the run is stopped (not with --keep-going).")
        tracing = Replay(options.trace_from - 1) if options.trace_from else None
        plan = RunPlan(options.seed, context.folder.resolve(), otherwise=tracing, keeps_going=options.keep_going)
        with context.input.first(keep=options.may_replay) as stdin, shared_folder(plan, context.scratch) as shared:
            context.signals.forget()
            run = Runner(Launch(options.command, os.environ, stdin), shared, self).run()
        run = replace(run, was_interrupted=bool(context.signals.interruptions))
        return run, self._evidence(run)

    def on_poll(self, runner: Runner) -> None:
        self._show_warnings(runner)
        self._while_waiting(bool(runner.rule.searches))
        trainers = [each.process.pid for each in runner.left if each.has_trained]
        self._context.signals.pass_on(trainers if runner.has_ended else [runner.process.pid])

    def is_enough(self, runner: Runner) -> bool:
        is_interrupted = runner.rule.is_stopping and self._context.signals.interruptions
        return bool(is_interrupted) and all(each.has_saved for each in runner.rule.searches)

    def on_hold(self) -> None:
        self._context.announce(
            "A non-finite value has done harm. The run is stopped there, while its origin is sought."
        )

    def on_save(self, path: str) -> None:
        self._context.announce(f"Waiting for {path} to be written before ending the run.")

    def _show_warnings(self, runner: Runner) -> None:
        """Print each kind of early warning once, however many processes give it."""
        if runner.shared.take_flag(WARNED):
            for warning in (each for report in runner.shared.reports() for each in report.observation.warnings):
                if warning.kind not in self._shown:
                    self._shown.add(warning.kind)
                    self._context.announce(f"Warning: {warning.message}")

    def _evidence(self, run: ScriptRun) -> OriginEvidence | None:
        options, harm = self._context.options, first_harm(run.observations)
        if harm is None:
            return None
        evidence = read_first_run(run, options.trace_from)
        is_suspected_normaliser = harm.kind == "normaliser" and not harm.is_confirmed
        has_been_traced = harm.kind == "device_assert" and (options.trace_from or math.inf) < harm.moment.update
        if has_been_traced:
            return replace(evidence, search=replace(evidence.search, note=why_not_a_value(run.observations)))
        if evidence.search.origin or is_suspected_normaliser or without_origin(run.observations):
            return evidence
        obstacle = _obstacle(run)
        self.wants_a_second_run = options.may_replay and not obstacle
        note = f"{evidence.search.note} {obstacle}".strip()
        return replace(evidence, search=replace(evidence.search, note=note), next_command=_next_command(options, run))


def _obstacle(run: ScriptRun) -> str:
    if run.was_interrupted:
        return "The run was interrupted, so it was not repeated."
    if any(left.has_trained for left in run.leftovers):
        return "The run is still going on, so it was not repeated."
    return ""


def _next_command(options: Options, run: ScriptRun) -> str:
    """Returns the command that traces from the first window that has not been tried, if there is one."""
    starts = (plan.traced_from for plan in windows(run.observations, MARGIN))
    start = next((start for start in starts if options.trace_from is None or start < options.trace_from), None)
    return Options(options.command, options.seed, start).command_line() if start else ""
