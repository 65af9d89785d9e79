"""When a running command is to be stopped."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable

import psutil

from nanbench.evidence.plans import RunPlan
from nanbench.evidence.runs import SearchReport
from nanbench.probe.agent.shared_folder import DIVERGED, HARMED, WAITING, SharedFolder
from nanbench.probe.introspect.load import unloaded_time
from nanbench.process.permissions import Refusals

# With several processes, the one that made the value may report a moment after the one that found it.
_SECONDS_FOR_OTHER_PROCESSES = 2.0
_IDLE_SHARE_OF_A_CORE = 0.1


class StopRule:
    """Follows a run's searches, and says when a trial or a second run has nothing left to wait for.

    It is never met by the user's own run, in which no process is held.
    """

    def __init__(self, plan: RunPlan) -> None:
        self._plan = plan
        self._done_at: float | None = None
        self._is_waiting = False
        self._hung: set[str] = set()
        self.searches: list[SearchReport] = []

    @property
    def awaits_a_search(self) -> bool:
        """Whether a process is held or searching, so that this rule will soon be met or the search be over."""
        return self._is_held or any(search.is_under_way and not search.is_in_a_copy for search in self.searches)

    @property
    def awaited_copies(self) -> set[int]:
        """The forked copies that are searching, other than for a harm that another process has already explained."""
        explained = [search for search in self.searches if _has_origin(search)]
        return {
            search.pid
            for search in self.searches
            if search.is_in_a_copy and search.is_under_way and not any(_are_peers(search, each) for each in explained)
        }

    @property
    def _is_held(self) -> bool:
        return self._is_waiting or any(search.is_held for search in self.searches)

    def is_met(self, shared: SharedFolder) -> bool:
        if not any(map(shared.has_flag, (HARMED, DIVERGED, WAITING))):
            return False
        self.searches, self._is_waiting = shared.searches(), shared.has_flag(WAITING)
        if not self._is_held:
            return False
        open_ones = [search for search in self.searches if not (search.is_done or _is_overdue(search))]
        if self._plan.trial:  # a harmed process that has not begun to search may be waiting for the held one
            open_ones = [search for search in open_ones if search.is_under_way]
        has_origin = any(map(_has_origin, self.searches))
        if open_ones and not has_origin:
            self._done_at = None if self._plan.trial else self._done_at
            return False
        self._done_at = self._done_at or time.monotonic()
        is_late = time.monotonic() - self._done_at >= _SECONDS_FOR_OTHER_PROCESSES
        return is_late or not self._may_hear_more(shared, has_origin)

    def newly_hung(self) -> set[int]:
        """Returns the processes whose search has outlasted its time limit since this was last asked."""
        hung = [
            each for each in self.searches if each.is_under_way and each.name not in self._hung and _is_overdue(each)
        ]
        self._hung.update(search.name for search in hung)
        return {search.pid for search in hung}

    def _may_hear_more(self, shared: SharedFolder, has_origin: bool) -> bool:
        """Whether other processes may be about to meet the same harm, and know more of it."""
        if replay := self._plan.replay:
            return not has_origin and (len(replay.processes) > 1 or any(search.is_rank for search in self.searches))
        # A trial's other trainers stop at their next update.
        return any(each.observation.own_updates and not each.observation.is_closed for each in shared.reports())


def _has_origin(search: SearchReport) -> bool:
    return search.best_sighting is not None and search.best_sighting.found_by != "recurrence"


def _is_overdue(search: SearchReport) -> bool:
    return unloaded_time(search.thread) > search.deadline


def _are_peers(one: SearchReport, other: SearchReport) -> bool:
    """Whether two processes were harmed together, as ranks and workers that share their weights are."""
    return one.process != other.process and abs(one.harm_clock - other.harm_clock) < _SECONDS_FOR_OTHER_PROCESSES


class Standstill:
    """Tells when a contained run does nothing but try again what it is refused, which it might do for ever."""

    def __init__(self, shared: SharedFolder, members: Callable[[], list[psutil.Process]], period: float) -> None:
        self._shared, self._members, self._period = shared, members, period
        self._since, self._updates, self._cpu_seconds = time.monotonic(), 0, 0.0

    def is_due_to(self, refusals: Refusals) -> bool:
        """Whether the run has been idle for a whole period, with no update, while it retried one of these."""
        if (now := time.monotonic()) < self._since + self._period:
            return False
        updates, cpu_seconds = self._shared.updates(), 0.0
        for member in self._members():
            with contextlib.suppress(psutil.Error):
                cpu_seconds += sum(member.cpu_times()[:4])
        is_idle = abs(cpu_seconds - self._cpu_seconds) < _IDLE_SHARE_OF_A_CORE * (now - self._since)
        is_retrying = any(each.first < self._since < each.last for each in refusals.in_order())
        is_still = is_idle and is_retrying and updates == self._updates
        self._since, self._updates, self._cpu_seconds = now, updates, cpu_seconds
        return is_still
