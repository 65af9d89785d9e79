"""When a running command is to be stopped."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable

import psutil

from nanbench.probe.script.shared_folder import DIVERGED, HARMED, WAITING, RunPlan, SearchReport, SharedFolder
from nanbench.process.permissions import Refusals

GRACE_SECONDS = 10.0
"""How long a command may go on after a non-finite value has ended one of its processes."""
SECONDS_OF_STANDSTILL = 60.0
# With several processes, the one that made the value may report a moment after the one that found it.
_SECONDS_FOR_OTHER_PROCESSES = 2.0
_IDLE_SHARE_OF_A_CORE = 0.1


class StopRule:
    """Follows a run's harmed and held processes, and says when there is nothing left to wait for."""

    def __init__(self, plan: RunPlan) -> None:
        self._plan = plan
        self._done_at: float | None = None
        self._is_waiting = False
        self.searches: list[SearchReport] = []

    @property
    def is_stopping(self) -> bool:
        """Whether a process has been held at its harm, so that the command cannot finish."""
        return any(search.is_stopping for search in self.searches)

    @property
    def awaits_a_search(self) -> bool:
        """Whether a process is held or searching, so that this rule will soon be met or the search be over."""
        is_searching = any(not search.is_done and search.deadline < math.inf for search in self.searches)
        return self.is_stopping or (self._plan.trial is not None and (self._is_waiting or is_searching))

    @property
    def has_peers(self) -> bool:
        """Whether other processes may be about to meet the same harm, and know more of it."""
        replay = self._plan.replay
        return any(search.is_rank for search in self.searches) or bool(replay and len(replay.replays) > 1)

    def is_met(self, shared: SharedFolder) -> bool:
        if not any(map(shared.has_flag, (HARMED, DIVERGED, WAITING))):
            return False
        self.searches, self._is_waiting = shared.searches(), shared.has_flag(WAITING)
        is_held = self.is_stopping or self._is_waiting
        if not (is_held or (self.searches and not self._plan.keeps_going)):
            return False
        open_ones = [search for search in self.searches if not (search.is_done or search.is_overdue)]
        if self._plan.trial:  # a harmed process that has not begun to search may be waiting for the held one
            open_ones = [search for search in open_ones if search.deadline < math.inf]
        has_origin = any(search.origin and search.found_by != "recurrence" for search in self.searches)
        if open_ones and not (self.is_stopping and has_origin and all(search.has_saved for search in open_ones)):
            self._done_at = None if self._plan.trial else self._done_at
            return False
        self._done_at = self._done_at or time.monotonic()
        waited = time.monotonic() - self._done_at
        if not is_held:
            return waited >= GRACE_SECONDS
        return waited >= _SECONDS_FOR_OTHER_PROCESSES or not self._may_hear_more(shared, has_origin)

    def hung(self) -> list[int]:
        """Returns the processes whose search has outlasted its time limit."""
        return [search.pid for search in self.searches if not search.is_done and search.is_overdue]

    def _may_hear_more(self, shared: SharedFolder, has_origin: bool) -> bool:
        if self._plan.trial:  # its other trainers stop at their next update
            return any(each.observation.own_updates and not each.observation.is_closed for each in shared.reports())
        return self.has_peers and not has_origin


class Standstill:
    """Tells when a contained run does nothing but try again what it is refused, which it might do for ever."""

    def __init__(self, shared: SharedFolder, members: Callable[[], list[psutil.Process]]) -> None:
        self._shared, self._members = shared, members
        self._since, self._updates, self._cpu_seconds = time.monotonic(), 0, 0.0

    def is_due_to(self, refusals: Refusals) -> bool:
        """Whether the run has been idle for a whole period, with no update, while it retried one of these."""
        if (now := time.monotonic()) < self._since + SECONDS_OF_STANDSTILL:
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
