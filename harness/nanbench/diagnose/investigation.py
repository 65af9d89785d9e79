"""The user's own run of their script, under the detectors."""

from __future__ import annotations

import math
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from nanbench.diagnose.news import News
from nanbench.diagnose.options import Options
from nanbench.diagnose.signals import Signals, interrupt
from nanbench.diagnose.standard_input import LARGEST, StandardInput
from nanbench.evidence.plans import RunPlan, TracePlan
from nanbench.probe.agent.shared_folder import NEWS, STOPPING, SharedFolder
from nanbench.process.attaching import shared_folder
from nanbench.process.processes import is_alive
from nanbench.process.runner import Launch, Listener, Runner
from nanbench.process.script_run import ScriptRun

_SECONDS_BEFORE_SAYING_SO = 5.0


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
    """Runs the command as the user typed it, and passes on signals."""

    def __init__(self, context: Context, news: News) -> None:
        self._context, self._news = context, news
        self._searches_done = 0
        self._next_look = self._stopped_at = 0.0
        self._ended: tuple[float, int] | None = None
        """When the command ended, and the interruptions that there had been by then."""
        self._has_said_why_it_waits = False

    def run(self) -> ScriptRun:
        context, options = self._context, self._context.options
        tracing = TracePlan(options.trace_from - 1) if options.trace_from else None
        plan = RunPlan(
            options.seed, context.folder.resolve(), otherwise=tracing, stops=options.stop, waits=options.waits
        )
        with context.input.first(keep=options.may_replay) as stdin, shared_folder(plan, context.scratch) as shared:
            context.signals.forget()
            own = SharedFolder(shared.folder)  # for the other thread
            with self._news.following(lambda: ScriptRun.read(own, is_running=True)):
                run = Runner(Launch(options.command, os.environ, stdin), shared, self).run()
            if shared.stopped_processes():
                run = replace(run, exit_code=None)
        return replace(run, was_interrupted=bool(context.signals.interruptions))

    def on_poll(self, runner: Runner) -> None:
        trainers = [each.pid for each in runner.left if each.has_trained]
        self._context.signals.pass_on(trainers if runner.has_ended else [runner.process.pid])
        done = sum(search.is_done for search in runner.rule.searches)
        if runner.shared.take_flag(NEWS) or done > self._searches_done:
            self._searches_done = done
            self._news.hear_of_a_change()
        if runner.has_ended:
            self._wait_for_copies(runner)
        elif self._context.options.stop and time.monotonic() >= self._next_look and runner.shared.has_flag(STOPPING):
            self._stop_the_rest(runner)

    def _wait_for_copies(self, runner: Runner) -> None:
        """Let the search go on after the script's end, until the user interrupts that too."""
        interruptions = len(self._context.signals.interruptions)
        ended_at, by_then = self._ended = self._ended or (time.monotonic(), interruptions)
        runner.awaits_copies = interruptions == by_then
        is_long = time.monotonic() > ended_at + _SECONDS_BEFORE_SAYING_SO
        if is_long and runner.rule.awaited_copies and not self._has_said_why_it_waits:
            self._has_said_why_it_waits = True
            self._context.announce("The script has ended, and the origin is still being sought. Ctrl-C gives that up.")

    def _stop_the_rest(self, runner: Runner) -> None:
        """Interrupt what is still running a while after the processes that train have ended, as a pool would be."""
        now, members = time.monotonic(), runner.members()
        ending = {*runner.shared.stopped_processes(), *(each.pid for each in runner.rule.searches if each.is_under_way)}
        copies = {search.pid for search in runner.rule.searches if search.is_in_a_copy}
        self._next_look = now + self._context.options.waits.grace / 10
        if not self._stopped_at or any(member.pid in ending - copies and is_alive(member) for member in members):
            self._stopped_at = now
        elif now >= self._stopped_at + self._context.options.waits.grace:
            self._next_look = math.inf
            self._context.announce("The rest of the command has not ended by itself, so it is being interrupted.")
            for member in (each for each in members if each.pid not in copies):
                interrupt(member)

    def why_not_to_repeat(self, run: ScriptRun) -> str:
        """Returns a sentence on why the run must not be repeated, or "" if it may be."""
        # One Ctrl-C at the script is how a user asks for the answer. Anything else asks nanbench to end too.
        interruptions = self._context.signals.interruptions
        if interruptions not in ([], [signal.SIGINT]) or (self._ended and self._ended[1] < len(interruptions)):
            return "The run was interrupted, so it was not repeated."
        if any(left.has_trained for left in run.leftovers):
            return "The run is still going on, so it was not repeated."
        if self._context.input.was_too_long:
            return f"The script read over {LARGEST // 2**20} MB from a pipe, so it was not repeated."
        return ""
