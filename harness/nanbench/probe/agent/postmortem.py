"""What a process does about one harm: save what is good, and look for the origin."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import IO, Any

import torch

from nanbench.evidence.observation import SAMPLED, Harm
from nanbench.evidence.origin import Origin, Sighting, possible_sources
from nanbench.evidence.plans import RunPlan
from nanbench.evidence.runs import INPUTS, LAST_GOOD, SearchReport
from nanbench.evidence.swallowed import SWALLOWED, noting
from nanbench.evidence.text import listing
from nanbench.probe.agent.forking import can_fork, finish_files, in_a_copy
from nanbench.probe.agent.saved_state import last_good_state, save_inputs
from nanbench.probe.agent.shared_folder import WAITING, SharedFolder, append_report, partial_file
from nanbench.probe.hooks import devices, torch_private
from nanbench.probe.introspect.load import unloaded_time, without_waiting
from nanbench.probe.introspect.parameters import is_sharded
from nanbench.probe.redo.fence import Fence
from nanbench.probe.redo.recorder import Recorder
from nanbench.probe.redo.search import RedoStart, Search
from nanbench.probe.steps.step_copy import StepCopy

_SHARE_OF_THE_RUN, _LONGEST_SEARCH = 0.1, 600.0
_SECONDS_PAST_THE_LIMIT = 10.0
_SECONDS_TO_SAVE = 600.0


def _due_in(seconds: float) -> dict[str, Any]:
    """Returns the part of a search's report that sets its deadline."""
    thread = threading.get_native_id()
    return {"thread": thread, "deadline": unloaded_time(thread) + seconds}


class Postmortem:
    """Deals with one harm, in two stages that may be far apart.

    It is made at the harm, and saves the last good state then. The search fences its process, so it is made in a
    copy, or else once the script is held or has ended. What goes wrong becomes a note in the diagnosis.
    """

    def __init__(
        self,
        recorder: Recorder,
        shared: SharedFolder,
        plan: RunPlan,
        harm: Harm,
        number: int,
        seconds_to_start: float | None,
    ) -> None:
        self._recorder, self._probe, self._shared, self._plan, self.harm = recorder, recorder.probe, shared, plan, harm
        observation, steps = self._probe.ledger.observation, self._probe.steps
        seconds = without_waiting(harm.moment.seconds)
        self._report = SearchReport(
            f"{observation.process}-{number}",
            observation.process,
            harm.moment.clock,
            os.getpid(),
            is_rank=observation.rank is not None,
            seconds_to_harm=seconds,
            seconds_to_start=min(seconds, seconds_to_start or seconds),
            swallowed=SWALLOWED,
        )
        self._redo_start: RedoStart | None = None
        self._is_prepared = False
        self._channel: IO[bytes] | None = None
        self._is_sharded = any(map(is_sharded, steps.optimizers if steps else ()))
        weights = (weight for each in (steps.reached if steps else ()) for weight in each.parameters())
        self._gpus = {weight.device for weight in weights if not weight.is_cpu}
        with noting(self._report.notes, "The last good weights could not be saved"):
            self._save_last_good(recorder.step_copy)
        self._tell()

    def prepare(self, goes_on: bool) -> None:
        """Keep what the search will start from. If the script `goes_on` first, that includes the weights."""
        is_known = self.harm.origin and self.harm.origin.is_birth
        # A rank runs alone while it searches, and so could not gather sharded weights.
        if not (self._is_prepared or self._plan.replay or self._is_sharded or is_known):
            with noting(self._report.notes, "The failing code could not be run again"):
                self._redo_start = self._recorder.start_for(self.harm, goes_on)
        self._is_prepared = True

    def search_in_a_copy(self, leave_the_script: Callable[[], None]) -> bool:
        """Start the search in a forked copy of the user's own run, if that disturbs nothing. Returns whether it has."""

        def search(pause: int) -> None:
            leave_the_script()
            self._tell(pid=os.getpid(), is_in_a_copy=True, **_due_in(_SECONDS_TO_SAVE))
            self._search(pause)

        return self._plan.is_the_users_own and not self._gpus and can_fork() and in_a_copy(search)

    def search_here(self, is_held: bool) -> None:
        """Search in this process, which never goes back to the script."""
        if not self._tell(is_held=is_held, **_due_in(_SECONDS_TO_SAVE)):
            if is_held:
                self._shared.raise_flag(WAITING)
            return
        if self._redo_start and any(map(devices.has_failed_an_assertion, self._gpus)):
            self._redo_start = None
            self._report.notes.append("The failing code was not run again, since a GPU kernel had failed an assertion.")
        if self._redo_start and not is_held:
            finish_files()
        self._search(None)

    def _search(self, pause: int | None) -> None:
        """Report the origin, or what is known of it. In a copy, closing `pause` lets the script itself go on."""
        reports, fence, inputs = self._shared.reports(), None, None
        exports = [export for report in reports for export in report.observation.exported]
        self._probe.ledger.observation.harm = self.harm  # what is traced is dated by it
        self._channel = self._shared.open_search(self._report.name)
        with noting(self._report.notes, "The inputs could not be saved"):
            inputs = partial_file(self._plan.out, INPUTS, self._report.name).open("wb")
        if pause is not None or self._redo_start or self._report.is_held:
            with noting(
                self._report.notes,
                "The failing code was not run again, since it could not be kept from writing to files",
            ):
                fence = self._fence([file.fileno() for file in (self._channel, inputs) if file], pause)
        if pause is not None:
            os.close(pause)
        if fence:
            gc.enable()
            self.prepare(goes_on=False)
        writing: Callable[[], Any] = fence.writing_to_kept_files if fence else contextlib.nullcontext
        sightings, values = self._sightings_with_the_harm(exports)
        if fence and self._redo_start and not any(each.found_by for each in sightings):
            least = self._plan.waits.search
            seconds = min(least + _SHARE_OF_THE_RUN * self._report.seconds_to_harm, max(least, _LONGEST_SEARCH))
            with writing():
                self._tell(**_due_in(seconds + _SECONDS_PAST_THE_LIMIT))
            search = Search(self._probe, self._redo_start, exports, seconds)
            with noting(self._report.notes, "The search inside the process ended early"):
                search.run()
            sightings, values = search.sightings, search.inputs
        with writing():
            self._tell(**_due_in(_SECONDS_TO_SAVE))
            self._report.sightings = sightings
            if inputs and (best := self._report.best_sighting):
                sent = {clock: packed for report in reports for clock, packed in report.inputs.items()}
                if saved := values or sent.get(best.origin.clock):
                    with noting(self._report.notes, "The inputs could not be saved"):
                        save_inputs(saved, inputs)
                        self._report.inputs_of = best.origin.clock
            self._probe.tracer.meter.note_definitions()
            self._tell(flow=self._probe.tracer.meter.flow, was_redone=bool(fence and self._redo_start), is_done=True)

    def _sightings_with_the_harm(self, exports: list[Origin]) -> tuple[list[Sighting], dict[str, Any]]:
        """Returns what the tracer already knew at the harm, and the inputs of the operation if it saw that."""
        origin = self.harm.origin
        if origin is None:
            return [], {}
        if origin.is_birth:
            sighting = Sighting(origin, "trace" if self._probe.ledger.trace_plan else "warning")
            return [sighting], self._probe.tracer.inputs_of(origin)
        sources = possible_sources(origin, exports, self.harm.moment.clock) if self._plan.replay else []
        return [Sighting(sources[0], "trace") if sources else Sighting(origin)], {}

    def _save_last_good(self, step_copy: StepCopy | None) -> None:
        # Several processes may be harmed together, and a sampled harm is long past when it is known.
        is_wanted = self._plan.is_the_users_own and self.harm.kind not in SAMPLED
        if not (is_wanted and self._probe.steps and self._shared.is_first_to(LAST_GOOD)):
            return
        optimizers = self._probe.steps.optimizers or ([step_copy.optimizer] if step_copy else [])
        if self._is_sharded:
            self._report.notes.append("No weights were saved, because each rank holds only a shard of them.")
            return
        with step_copy.undone() if step_copy else contextlib.nullcontext():
            own_updates = self._probe.ledger.observation.own_updates
            if state := last_good_state(optimizers, own_updates):
                with partial_file(self._plan.out, LAST_GOOD, self._report.name).open("wb") as file:
                    torch.save(state, file)
                self._report.has_last_good = True
                if state["left_out"]:
                    self._report.notes.append(
                        f"{LAST_GOOD} leaves out {listing(state['left_out'], most=3)}, which the failing forward pass "
                        "had spoiled. Load it with strict=False."
                    )
            elif optimizers:
                self._report.notes.append("No weights were saved, because they were already spoiled at the harm.")

    def _fence(self, kept: list[int], pause: int | None) -> Fence:
        if not self._plan.replay:
            _ = torch_private.dynamo  # tracing imports it, and that writes to the temporary folder
        return Fence(kept) if pause is None else Fence([*kept, pause], is_in_a_copy=True)

    def _tell(self, **news: Any) -> bool:
        """Report to `diagnose`. Returns whether that could be done."""
        self._report = replace(self._report, **news)
        with contextlib.suppress(OSError), contextlib.ExitStack() as opened:  # no room, or the diagnosis is over
            channel = self._channel or opened.enter_context(self._shared.open_search(self._report.name))
            append_report(channel, self._report)
            return True
        return False
