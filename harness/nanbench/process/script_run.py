"""What one run of the user's command produced."""

from __future__ import annotations

from dataclasses import dataclass

from nanbench.evidence.flow import Flow
from nanbench.evidence.observation import Observation
from nanbench.probe.agent.shared_folder import ProcessReport, SearchReport, SharedFolder
from nanbench.process.permissions import Refusal
from nanbench.process.processes import Leftover


@dataclass(frozen=True)
class ScriptRun:
    reports: list[ProcessReport]
    searches: list[SearchReport]
    exit_code: int | None
    """None when nanbench stopped it."""
    was_stopped: bool
    leftovers: list[Leftover]
    """Its processes that were still running when nanbench stopped waiting."""
    refusals: list[Refusal]
    """What it was kept from doing, if it was contained. The most recent is last."""
    is_stuck: bool
    """It was stopped because it did nothing but try one of those again."""
    was_interrupted: bool = False
    is_running: bool = False
    """It has not ended, and this is what it has produced so far."""

    @classmethod
    def so_far(cls, shared: SharedFolder) -> ScriptRun:
        return cls(shared.reports(), shared.searches(), None, False, [], [], False, is_running=True)

    @property
    def observations(self) -> list[Observation]:
        return [report.observation for report in self.reports]

    @property
    def searches_of_the_harm(self) -> list[SearchReport]:
        """The searches, without those of harm that the run has recovered from."""
        standing = {(each.process, each.harm.moment.clock) for each in self.observations if each.harm}
        return [search for search in self.searches if (search.process, search.harm_clock) in standing]

    def redone_flows(self, process: str) -> list[Flow]:
        """Returns what this process measured when it ran the failing code again."""
        return [each.flow for each in self.searches_of_the_harm if each.flow and each.process == process]
