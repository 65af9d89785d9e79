"""Watched worker processes for a trial."""

from __future__ import annotations

import pickle
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkContext, SpawnContext
from typing import TYPE_CHECKING, Any

import torch.multiprocessing

from nanbench.probe.attempt import Report, Setup
from nanbench.probe.progress import Progress

if TYPE_CHECKING:
    from nanbench.probe.session import Session

# After one worker crashes, the others may be waiting for it.
_GRACE_SECONDS = 3.0


class WorkerFailed(Exception):
    pass


def context_for(device: str, fresh: bool) -> ForkContext | SpawnContext:
    # CUDA cannot be used in a forked child of a process that has used it.
    if fresh or device != "cpu":
        return torch.multiprocessing.get_context("spawn")
    return torch.multiprocessing.get_context("fork")


def run(parent: Session, target: Callable[..., Any], count: int, args: tuple[Any, ...], fresh: bool) -> list[Any]:
    context = context_for(parent.setup.device, fresh)
    forked = isinstance(context, ForkContext)
    with parent.progress.shared(context):
        processes, ranks = [], {}
        for rank in range(count):
            number, parent.workers_started = parent.workers_started, parent.workers_started + 1
            reader, writer = context.Pipe(duplex=False)
            identity = (parent.setup, number, parent.progress, parent.monitor.started)
            process = context.Process(
                target=_work, args=(parent if forked else None, *identity, writer, target, (rank, *args))
            )
            process.start()
            writer.close()
            processes.append(process)
            ranks[reader] = rank
        results, failure = _gather(parent.report, ranks, processes)
        for process in processes:
            process.join()
    if failure:
        raise WorkerFailed(failure)
    return [results[rank] for rank in range(count)]


def _gather(report: Report, ranks: dict[Any, int], processes: list[Any]) -> tuple[dict[int, Any], str | None]:
    results: dict[int, Any] = {}
    failure, asked_to_stop = None, False
    while ranks:
        ready: list[Any] = wait(list(ranks), _GRACE_SECONDS if failure else None)
        if not ready:
            for rank in ranks.values():
                (processes[rank].kill if asked_to_stop else processes[rank].terminate)()
            asked_to_stop = True
        for reader in ready:
            rank = ranks.pop(reader)
            try:
                results[rank], worker = pickle.loads(reader.recv_bytes())
            except EOFError:
                processes[rank].join()
                failure = failure or f"worker {rank} died with exit code {processes[rank].exitcode}"
                continue
            seen = worker.observations[0]
            if failure and seen.crash and not seen.crash.numerical:
                seen.crash = None  # only a consequence of the first failure
            elif seen.crash:
                failure = failure or f"worker {rank} raised {seen.crash.type}"
            report.absorb(worker)
    return results, failure


def _work(
    inherited: Session | None,
    setup: Setup,
    number: int,
    progress: Progress,
    started: float,
    writer: Connection,
    target: Callable[..., Any],
    args: tuple[Any, ...],
) -> None:
    from nanbench.probe.session import Session

    if inherited:
        inherited.monitor.stop()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped because another worker failed"))
    session = Session(setup, f"worker {number}", progress, started)
    result = session.run(lambda trial: target(trial, *args), seed=1000 * setup.seed + number + 1)
    writer.send_bytes(pickle.dumps((result, session.report)))
