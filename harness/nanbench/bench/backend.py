"""Where trials run, and the default: this machine's cores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from nanbench.bench.environment import available_cores, describe_environment, gpu_ids, why_no_gpu
from nanbench.bench.launcher import Launcher
from nanbench.bench.trial import Finished, PlannedJob, run_task


class Backend(Protocol):
    def gpu_count(self) -> int: ...

    def no_gpu_message(self) -> str:
        """Returns a clause that says that there is no GPU, and why."""

    def run(self, waiting: list[PlannedJob]) -> Generator[Finished]:
        """Takes tasks from the list, and yields each result as it ends. Closing the iterator stops what is running.

        After a result, the caller may put more of the same scenario's tasks into the list.
        """


@contextmanager
def open_backend(ray_address: str | None, jobs: int | None, trials_per_gpu: int) -> Iterator[Backend]:
    if ray_address is None:
        yield LocalBackend(jobs, trials_per_gpu)
        return
    from nanbench.bench.cluster import connect

    with connect(ray_address, jobs, trials_per_gpu) as backend:
        yield backend


class LocalBackend:
    def __init__(self, jobs: int | None = None, trials_per_gpu: int = 2) -> None:
        self._jobs = jobs or available_cores()
        self._trials_per_gpu = trials_per_gpu

    def gpu_count(self) -> int:
        return len(gpu_ids())

    def no_gpu_message(self) -> str:
        return f"no CUDA device is visible on this machine ({why_no_gpu()})"

    def run(self, waiting: list[PlannedJob]) -> Generator[Finished]:
        experiments = {experiment.plugin.name: experiment for experiment, _ in waiting}
        machine = describe_environment(r for e in experiments.values() for r in e.plugin.scenario.requires)
        launchers = {name: Launcher(experiment.code) for name, experiment in experiments.items()}
        started = Counter[str]()
        free_gpus = gpu_ids() * self._trials_per_gpu
        if not free_gpus and any(job.needs_a_gpu for _, job in waiting):
            raise RuntimeError("CUDA trials were planned on a machine with no GPU")
        running: dict[Future[Finished], str | None] = {}
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                while waiting or running:
                    while len(running) < self._jobs and (task := _take_next(waiting, bool(free_gpus))):
                        experiment, job = task
                        job = replace(job, gpu=free_gpus.pop(0)) if job.needs_a_gpu else job
                        launcher = launchers[experiment.plugin.name]
                        started[experiment.plugin.name] += 1
                        running[pool.submit(run_task, experiment.record, job, launcher.run, machine)] = job.gpu
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        if (gpu := running.pop(future)) is not None:
                            free_gpus.append(gpu)
                        finished = future.result()
                        yield finished
                        started[name := finished.scenario] -= 1
                        if not (started[name] or any(each.plugin.name == name for each, _ in waiting)):
                            launchers[name].close()
            finally:
                for launcher in launchers.values():
                    launcher.close()


def _take_next(waiting: list[PlannedJob], gpu_is_free: bool) -> PlannedJob | None:
    """Take the first task that can start, so that one waiting for a GPU does not hold up the CPU trials behind it."""
    for index, (_, job) in enumerate(waiting):
        if gpu_is_free or not job.needs_a_gpu:
            return waiting.pop(index)
    return None
