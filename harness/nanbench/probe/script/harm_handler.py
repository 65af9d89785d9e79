"""Whether a harmed process is stopped, and when it searches for the origin."""

from __future__ import annotations

import contextlib
import os
import time
from typing import TYPE_CHECKING

from nanbench.probe.data.observation import Harm
from nanbench.probe.introspect.load import without_waiting
from nanbench.probe.script.reporter import Reporter
from nanbench.probe.script.shared_folder import DIVERGED, HARMED, WAITING, RunPlan, SharedFolder

if TYPE_CHECKING:
    from nanbench.probe.redo.recorder import Recorder
    from nanbench.probe.script.harm_response import HarmResponse

_SECONDS_TO_BE_STOPPED = 900.0
_exit_at_once = os._exit


class HarmHandler:
    """Stops one process at its harm and has it search there.

    With `--keep-going`, or if the process is ending anyway, the script is left to end as it would have, and the
    search is the last thing that the process does. A second run is always stopped. A trial keeps going until its
    `CommandTrial` stops it, and only a baseline searches.
    """

    def __init__(self, shared: SharedFolder, plan: RunPlan, reporter: Reporter) -> None:
        self._shared, self._plan, self._reporter = shared, plan, reporter
        self._response: HarmResponse | None = None
        self.recorder: Recorder | None = None
        """Set once the process has loaded torch."""
        self._seconds_to_start: float | None = None
        self.is_ending = False
        self.has_left_the_script = False
        """Any of the script's code that runs now is being run again, behind the fence."""

    def on_harm(self, harm: Harm) -> None:
        self._reporter.write()
        self._shared.raise_flag(HARMED)
        stops = bool(self._plan.replay) or (harm.is_confirmed and not (self._plan.keeps_going or self.is_ending))
        if self.recorder and harm.is_confirmed and (self._plan.trial is None or self._plan.trial.is_baseline):
            from nanbench.probe.script.harm_response import HarmResponse

            self._response = HarmResponse(self.recorder, self._shared, self._plan, harm, stops, self._seconds_to_start)
            self.recorder.keep_step()
        if stops:
            self.stop()

    def on_update(self) -> None:
        if self.recorder and self._seconds_to_start is None:
            self._seconds_to_start = without_waiting(time.time() - self.recorder.probe.ledger.started)
        if self.recorder and self.recorder.step_copy:
            self.recorder.keep_step()
        if self._response and not (self._plan.keeps_going or self.is_ending):  # it caught its exit, and trains on
            self.stop()

    def before_a_file_changes(self) -> None:
        """Before a file changes, see whether the weights have been spoiled in a way that no hook tells of."""
        if self.recorder and not self.has_left_the_script:
            self.recorder.check_weights()

    def leave_second_run(self) -> None:
        self._shared.raise_flag(DIVERGED)
        self.stop()

    def at_exit(self) -> None:
        if self._response and not self.has_left_the_script:
            self.has_left_the_script = self._reporter.is_final = True
            self._response.search(is_stopping=False)

    def stop(self) -> None:
        """Go no further, and run none of the script's handlers, since one might save over a good checkpoint.

        Exiting would let a launcher or a shell go on to do so, and so `diagnose` ends them all together.
        """
        self._reporter.write()
        self.has_left_the_script = self._reporter.is_final = True
        if self._response:
            self._response.search(is_stopping=True)
        else:
            self._shared.raise_flag(WAITING)
        deadline = time.monotonic() + _SECONDS_TO_BE_STOPPED
        while time.monotonic() < deadline:
            with contextlib.suppress(BaseException):  # whatever a signal's handler raises
                time.sleep(1)
        _exit_at_once(1)
