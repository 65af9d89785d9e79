"""What a Ray worker does with a trial: the same as this machine would, through a fork server of its own."""

from __future__ import annotations

import os
from dataclasses import replace

from nanbench.bench.environment import describe_environment, library_versions
from nanbench.bench.job import Aborted, Job, JobResult
from nanbench.bench.launcher import Launcher
from nanbench.bench.packing import PackedPlugin
from nanbench.bench.trial import Finished, run_task
from nanbench.bench.trial_record import record_of
from nanbench.plugin.registry import Registry, Source
from nanbench.results.records import ScenarioRecord

# Ray reuses a worker for task after task, and the latest scenario's imports with it.
_launchers: dict[tuple[str, str], Launcher] = {}


class ServerDied(Exception):
    """The node is probably going down, so the trial should run again elsewhere."""


def run_task_on_worker(scenario: ScenarioRecord, job: Job, packed: PackedPlugin | None) -> Finished:
    source = None if job.command else packed or Registry().get(scenario.name).source
    here = library_versions(_libraries(scenario))
    mismatches = [
        f"{k} {here[k]}, not {v}" for k, v in scenario.libraries.items() if _release(k, here[k]) != _release(k, v)
    ]
    if isinstance(source, Source) and source.digest() != scenario.source_digest:
        mismatches.append(f"another version of {scenario.name}")
    if mismatches:
        return abandoned(scenario, job, f"the worker has {'; '.join(mismatches)}")
    key = scenario.name, scenario.source_digest
    if key not in _launchers:
        while _launchers:
            _launchers.popitem()[1].close()
        _launchers[key] = Launcher(source)
    if job.device == "cuda":
        job = replace(job, gpu=os.environ.get("CUDA_VISIBLE_DEVICES"))

    def run(job: Job) -> JobResult:
        result = _launchers[key].run(job)
        if isinstance(result, Aborted) and result.server_died:
            raise ServerDied(result.reason)
        return result

    return run_task(scenario, job, run, describe_environment(_libraries(scenario)))


def abandoned(scenario: ScenarioRecord, job: Job, reason: str) -> Finished:
    machine = describe_environment(_libraries(scenario))
    if job.random_policy:
        return Finished(scenario.name, machine)
    trial = record_of(scenario, job, Aborted("error", reason))
    return Finished(scenario.name, machine, trial.model_copy(update={"machine": machine.id}))


def _libraries(scenario: ScenarioRecord) -> list[str]:
    return [name for name in scenario.libraries if name != "python"]


def _release(name: str, version: str) -> str:
    """Returns the part of a version that must match.

    A GPU node has another build of torch, and Ray allows another patch of Python.
    """
    return version.rpartition(".")[0] if name == "python" else version.partition("+")[0]
