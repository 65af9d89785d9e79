"""Trials as Ray tasks. Code goes out and records come back as task values, so no file system is shared.

A worker runs a trial as this machine would, through a fork server of its own.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection, HTTPException
from textwrap import shorten
from typing import Any
from urllib.parse import urlsplit

from nanbench.bench.environment import describe_environment, library_versions
from nanbench.bench.job import Aborted, Job, JobResult
from nanbench.bench.launcher import Launcher
from nanbench.bench.packing import PackedPlugin
from nanbench.bench.trial import Finished, PlannedJob, run_task
from nanbench.bench.trial_record import record_of
from nanbench.errors import InputError
from nanbench.plugin.registry import Registry, Source
from nanbench.results.records import ScenarioRecord

RETRIES = 3
_CONNECT_SECONDS = 3.0
# Ray reuses a worker for task after task, and the latest scenario's imports with it.
_launchers: dict[tuple[str, str], Launcher] = {}


@contextmanager
def connect(address: str, jobs: int | None, trials_per_gpu: int) -> Iterator[RayBackend]:
    if address != "auto":
        _check_address(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "2")  # something listens there, so it is not just starting
    import ray

    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {shorten(str(error), 600)}") from None
    try:
        yield RayBackend(ray, address, jobs, trials_per_gpu)
    finally:
        ray.shutdown()


def _check_address(address: str) -> None:
    """Refuse at once an address that Ray itself would go on trying for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"ray://{address}")
        if parts.scheme != "ray" or not parts.hostname or not parts.port:
            raise ValueError
    except ValueError:
        raise InputError(f"--ray needs HOST:PORT, ray://HOST:PORT or auto, not {address[:80]!r}") from None
    try:
        with closing(HTTPConnection(parts.hostname, parts.port, timeout=_CONNECT_SECONDS)) as connection:
            connection.connect()
            # A ray:// address may be a proxy that also serves pages.
            if "://" not in address and _answers_http(connection):
                raise OSError("a web server answered, which may be Ray's dashboard")
    except (OSError, UnicodeError, HTTPException) as error:
        raise InputError(f"no Ray cluster at {address}: {getattr(error, 'strerror', None) or error}") from None


def _answers_http(connection: HTTPConnection) -> bool:
    with suppress(HTTPException, OSError):
        connection.request("HEAD", "/")
        return bool(connection.getresponse().status)
    return False


class RayBackend:
    def __init__(self, ray: Any, address: str, jobs: int | None, trials_per_gpu: int) -> None:
        self._ray, self._address, self._jobs, self._trials_per_gpu = ray, address, jobs, trials_per_gpu

    def gpu_count(self) -> int:
        return int(self._ray.cluster_resources().get("GPU", 0))

    def no_gpu_message(self) -> str:
        return f"no CUDA device is visible in the Ray cluster at {self._address} (only nodes that are up count)"

    def run(self, waiting: list[PlannedJob]) -> Generator[Finished]:
        ray = self._ray
        # max_calls=0 keeps a worker, and so its preloaded server, after a GPU task. The worker never uses CUDA.
        # Given any retries at all, Ray would repeat for ever a task that it kills for lack of memory.
        remote = ray.remote(max_retries=0, max_calls=0)(run_task_on_worker)
        sources = {experiment.plugin.name: experiment.code for experiment, _ in waiting if experiment.code}
        packed_plugins = {
            name: ray.put(PackedPlugin.of(source)) for name, source in sources.items() if source.kind != "built-in"
        }
        largest_node = max([1, *(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])])
        lost: list[tuple[PlannedJob, int]] = []
        running: dict[Any, tuple[PlannedJob, int]] = {}
        try:
            while waiting or lost or running:
                while (waiting or lost) and len(running) != self._jobs:
                    (experiment, job), _ = attempt = lost.pop() if lost else (waiting.pop(0), RETRIES)
                    needs = remote.options(
                        name=f"nanbench {experiment.plugin.name} {job.variant} {job.device} {job.seed}",
                        num_cpus=min(experiment.plugin.scenario.processes, largest_node),
                        num_gpus=1 / self._trials_per_gpu if job.device == "cuda" else 0,
                    )
                    running[needs.remote(experiment.record, job, packed_plugins.get(experiment.plugin.name))] = attempt
                for done in ray.wait(list(running), timeout=1.0)[0]:
                    (experiment, job), retries = running.pop(done)
                    try:
                        finished = ray.get(done)
                    except ray.exceptions.RayError as error:
                        is_lost = isinstance(error, ServerDied) or not isinstance(error, ray.exceptions.RayTaskError)
                        if is_lost and retries and not isinstance(error, ray.exceptions.TaskCancelledError):
                            lost.append(((experiment, job), retries - 1))
                            continue
                        last_line = str(error).strip().splitlines()[-1]
                        finished = abandoned(experiment.record, job, f"Ray could not run it: {last_line[:300]}")
                    yield finished
        finally:
            for unfinished in running:
                ray.cancel(unfinished, force=True)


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
