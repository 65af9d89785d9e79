"""What one run of the user's command produced."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from nanbench.evidence.runs import ProcessReport, Run
from nanbench.probe.agent.shared_folder import SharedFolder
from nanbench.process.permissions import Refusal


@dataclass(frozen=True)
class ScriptRun(Run):
    """A run, with what is needed to repeat it and to deal with its files."""

    reports: list[ProcessReport] = field(default_factory=list)
    was_stopped: bool = False
    refusals: list[Refusal] = field(default_factory=list)
    """What containment kept the run from doing, the most recent last."""
    is_stuck: bool = False
    """Whether the run was stopped because it did nothing but try again what it was refused."""

    @classmethod
    def read(cls, shared: SharedFolder, **fields: Any) -> ScriptRun:
        """Returns what the processes have reported so far."""
        reports = shared.reports()
        return cls([report.observation for report in reports], shared.searches(), reports=reports, **fields)
