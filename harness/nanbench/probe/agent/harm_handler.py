"""What becomes of a harmed process: whether it goes on, and when the origin is sought."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import sys
import threading
import time
from typing import TYPE_CHECKING

from nanbench.evidence.observation import Harm, Incident
from nanbench.evidence.plans import RunPlan
from nanbench.evidence.runs import LAST_GOOD
from nanbench.probe.agent.reporter import Reporter
from nanbench.probe.agent.shared_folder import DIVERGED, HARMED, NEWS, STOPPING, WAITING, SharedFolder
from nanbench.probe.introspect.load import without_waiting
from nanbench.probe.steps.ledger import Ledger

if TYPE_CHECKING:
    from nanbench.probe.agent.postmortem import Postmortem
    from nanbench.probe.redo.recorder import Recorder

_SECONDS_TO_BE_KILLED = 900.0
_exit_at_once = os._exit


class HarmHandler:
    """Responds to one process's harm, by the kind of run that it is part of.

    The user's own run goes on, unless it was started with `--stop`. A forked copy of the process searches at once, and
    where there can be none, the search is the last thing that the process does. A second run is held at its harm
    until it is killed. A trial goes on until its `CommandTrial` has it held, and only a baseline searches.
    """

    def __init__(self, shared: SharedFolder, plan: RunPlan, ledger: Ledger, reporter: Reporter) -> None:
        self._shared, self._plan, self._reporter = shared, plan, reporter
        self._ledger, self._stopper = ledger, Stopper(shared, plan.waits.grace)
        self._waiting: Postmortem | None = None
        """The postmortem whose search is still to come."""
        self._postmortems = 0
        self._marked: float | None = None
        self._pid = os.getpid()
        self.recorder: Recorder | None = None
        """The recorder, once the process has loaded torch."""
        self._seconds_to_start: float | None = None
        self.is_ending = False
        self.has_left_the_script = False
        """Whether any of the script's code that runs now is being run again, behind the fence."""

    @property
    def has_a_search_to_make(self) -> bool:
        return self._waiting is not None

    def on_harm(self, harm: Harm) -> None:
        self._mark_if_poisoned()
        if harm.is_examined:
            self._reporter.write()
            self._shared.raise_flag(HARMED)
            if self.recorder and harm.is_confirmed and (self._plan.trial is None or self._plan.trial.is_baseline):
                self._respond(harm, self.recorder)
            self._shared.raise_flag(NEWS)
        if self._plan.replay:
            self.hold()
        if self._plan.stops and harm.is_confirmed:
            self._shared.raise_flag(STOPPING)
            if self.recorder and self.recorder.step_copy and not self.is_ending:
                self.recorder.step_copy.undo_step()  # so that a `finally` block saves good weights
        if self.recorder:
            self.recorder.forget()
        self.stop_if_told()

    def on_recovery(self, incident: Incident) -> None:
        self._mark_if_poisoned()
        self._let_go_if_well()
        if incident.harm.is_examined:
            self._shared.give_up(LAST_GOOD)
            self._reporter.write()
            self._shared.raise_flag(NEWS)

    def on_update(self) -> None:
        if self.recorder and self._seconds_to_start is None:
            self._seconds_to_start = without_waiting(time.time() - self._ledger.started)
        self._mark_if_poisoned()
        self._let_go_if_well()
        self.stop_if_told()

    def stop_if_told(self) -> None:
        if self._plan.stops and not self.is_ending and self._shared.has_flag(STOPPING):
            self._stopper.stop()

    def before_a_file_changes(self) -> None:
        """Before a file changes, see whether the weights have been spoiled in a way that no hook tells of."""
        if self.recorder and not self.has_left_the_script:
            self.recorder.check_weights()

    def leave_second_run(self) -> None:
        self._shared.raise_flag(DIVERGED)
        self.hold()

    def at_exit(self, is_interrupted: bool = False) -> None:
        postmortem, self._waiting = self._waiting, None
        if postmortem and not self.has_left_the_script and not postmortem.search_in_a_copy(self._leave_the_script):
            self._leave_the_script()
            postmortem.search_here(is_held=False)
            if is_interrupted:  # Python dies of the signal, which ends a shell's loop, but forgets to after an exec()
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                signal.raise_signal(signal.SIGINT)

    def hold(self) -> None:
        """Go no further in a trial or a second run, which the runner then kills whole."""
        self._reporter.write()
        self._leave_the_script()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # the script may have closed or replaced it
                stream.flush()
        if self._waiting:
            self._waiting.search_here(is_held=True)
        else:
            self._shared.raise_flag(WAITING)
        deadline = time.monotonic() + _SECONDS_TO_BE_KILLED
        while time.monotonic() < deadline:
            with contextlib.suppress(BaseException):  # whatever a signal's handler raises
                time.sleep(1)
        _exit_at_once(1)

    def _respond(self, harm: Harm, recorder: Recorder) -> None:
        from nanbench.probe.agent.postmortem import Postmortem

        self._postmortems += 1
        postmortem = Postmortem(recorder, self._shared, self._plan, harm, self._postmortems, self._seconds_to_start)
        if postmortem.search_in_a_copy(self._leave_the_script):
            return
        postmortem.prepare(goes_on=not self._plan.replay and harm.kind != "crash")
        self._waiting = postmortem
        if self._plan.is_the_users_own and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            with contextlib.suppress(ValueError):  # only the main thread may
                signal.signal(signal.SIGTERM, self._search_and_die)

    def _search_and_die(self, number: int, _: object) -> None:
        """Do what SIGTERM does with no handler, but only after the search that the process would take with it."""
        signal.signal(number, signal.SIG_DFL)
        try:
            if os.getpid() == self._pid and not self.has_left_the_script:
                self._reporter.write()
                self.at_exit()
        finally:
            signal.raise_signal(number)

    def _let_go_if_well(self) -> None:
        """Give up a search that is still to come once the run trains well again, since it holds the run's variables."""
        if self._waiting and not (self._ledger.is_harmed or self._ledger.is_rewriting):
            self._waiting = None

    def _leave_the_script(self) -> None:
        self.has_left_the_script = self._reporter.is_final = True

    def _mark_if_poisoned(self) -> None:
        if (since := self._ledger.poisoned_since) != self._marked and self._plan.is_the_users_own:
            self._marked = since
            self._shared.mark_poisoned(self._ledger.observation.process, since)


class Stop(SystemExit):
    """Raised in the script's own code. Python ends quietly on it, and `except Exception` lets it through."""


class Stopper:
    def __init__(self, shared: SharedFolder, seconds_to_obey: float) -> None:
        self._shared, self._seconds_to_obey, self._began = shared, seconds_to_obey, math.inf

    def stop(self) -> None:
        """Raise `Stop`. A script that goes on catching it is ended with SIGTERM after a while."""
        if time.monotonic() > self._began + self._seconds_to_obey:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            os.kill(os.getpid(), signal.SIGTERM)
        if threading.current_thread() is threading.main_thread():
            self._began = min(self._began, time.monotonic())
            self._shared.mark_stopped()
        _commit_databases()
        raise Stop(1)


def _commit_databases() -> None:
    """Commit this thread's sqlite transactions, since `with connection:` answers any exception by dropping its rows."""
    from nanbench.probe.introspect.heap import existing

    if "sqlite3" in sys.modules:
        for connection in existing(sys.modules["sqlite3"].Connection):
            with contextlib.suppress(Exception):  # it is closed, or another thread's
                connection.commit()
