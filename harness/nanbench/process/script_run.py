"""What one run of the user's command produced."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from nanbench.evidence.observation import Observation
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
    def read(cls, shared: SharedFolder, have_exited: Collection[str] = (), **fields: Any) -> ScriptRun:
        """Returns what the processes have reported so far. Those that `have_exited` did so with code 0."""
        reports = shared.reports()
        if not fields.get("is_running"):
            for observation in (report.observation for report in reports):
                _account_for_an_unseen_end(observation, observation.process in have_exited)
        return cls([report.observation for report in reports], shared.searches(), reports=reports, **fields)


def _account_for_an_unseen_end(observation: Observation, has_exited: bool) -> None:
    """Close the record of a process that has exited from C, or was waiting for a task when it was ended."""
    observation.is_closed |= has_exited and not observation.trains_in_a_thread
    if observation.is_closed:
        observation.harm = observation.harm or observation.harm_if_it_ends
