"""Running a training function under the probe, in a trial's process and in each worker that it starts."""

from __future__ import annotations

import hashlib
import pickle
import random
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkContext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from nanbench.errors import Skip
from nanbench.evidence.outcome import POISON_DETECTORS
from nanbench.evidence.plans import TracePlan
from nanbench.evidence.trial import Setup, TrialReport
from nanbench.probe.core import Probe
from nanbench.probe.hooks.patching import intercept
from nanbench.probe.introspect.frames import Frames
from nanbench.probe.introspect.parameters import parameters_of
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.progress import Progress
from nanbench.probe.trial.device_audit import DeviceAudit
from nanbench.probe.trial.interface import Trial, process_context

# After one worker crashes, the others may be waiting for it.
_GRACE_SECONDS = 3.0


class WorkerFailed(Exception):
    pass


class Session:
    """One process of a trial. It seeds the generators, installs the probe, calls the scenario and fills in `report`.

    A session is used once. Each worker that the scenario starts gets one of its own, which shares this one's count
    of updates, and whose report is folded into this one's.
    """

    def __init__(
        self, setup: Setup, process: str = "main", progress: Progress | None = None, started: float | None = None
    ) -> None:
        self._setup, self._progress = setup, progress or Progress(setup.budget)
        # A process that takes no updates has none to count, so it is traced from its start.
        replay = setup.plan.processes.get(process, TracePlan()) if setup.plan else None
        ledger = Ledger(process, replay, self._progress, started, is_trial=True)
        ledger.left_to_the_scenario, ledger.precedent = setup.own_detectors, setup.precedent
        self._probe = Probe(ledger, Frames([setup.user_root]))
        self.report = TrialReport(observations=[self._probe.ledger.observation])
        self._workers_started = 0
        self._optimizers: list[torch.optim.Optimizer] = []

    def run(self, train: Callable[[Trial], Any], seed: int) -> Any:
        """Returns what `train` does. An exception other than `Skip` is recorded, not raised."""
        torch.set_num_threads(1)
        # A GPU's scatter_add otherwise sums in a new order each time, and the replay would be another run.
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]  # it fills with NaN
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed)
        self._install()
        began, result, error = time.process_time(), None, None
        try:
            result = train(Trial(self._setup, self._probe, self.report, self._run_workers))
        except Skip:
            raise
        except (Exception, SystemExit) as raised:
            error = raised
        self.report.cpu_seconds += time.process_time() - began
        self._probe.close(error, is_early=self._progress.updates < self._progress.stop_at)
        self._probe.undo.close()
        self.report.updates = self._progress.updates
        self.report.seconds = time.time() - self._probe.ledger.started
        with suppress(RuntimeError):  # a kernel's failure leaves its device unreadable
            self.report.weights_digest = _digest(self._optimizers)
        return result

    def _install(self) -> None:
        probe = self._probe
        intercept(probe.undo, torch.optim.Optimizer, "__init__", self._remember)
        if self._setup.audit_devices:
            DeviceAudit(probe.frames, self.report.device_faults).install(probe.undo)
        if self._setup.watched:
            probe.on_update.append(self._stop_if_done)
            probe.ledger.on_news.append(self._stop_if_unwatched)
            probe.ledger.on_harm.append(lambda _: self._stop_if_unwatched())
            probe.watch_numpy()
            probe.watch_torch()
            probe.follow_the_set_up(is_at_length=True)
        else:
            probe.undo.callback(register_optimizer_step_post_hook(self._count_bare_step).remove)

    def _remember(self, create: Callable[..., None], optimizer: Any, *args: Any, **kwargs: Any) -> None:
        create(optimizer, *args, **kwargs)
        self._optimizers.append(optimizer)

    def _count_bare_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._probe.counts(optimizer):
            self._progress.finish_update(0)

    def _stop_if_unwatched(self) -> None:
        """End a trial whose updates are no longer counted, since it would never spend its budget."""
        observation = self._probe.ledger.observation
        if observation.unwatched or (observation.harm and observation.harm.kind == "device_assert"):
            self._progress.stop_by(0)

    def _stop_if_done(self) -> None:
        observation, plan = self._probe.ledger.observation, self._setup.plan
        if plan and (observation.harm or (observation.diverged_at and plan.is_exact)):
            self._progress.stop_by(0)
        for detector in POISON_DETECTORS:
            if detector in observation.detections:
                self._progress.stop_by(observation.detections[detector].update + self._setup.aftermath)

    def _run_workers(self, target: Callable[..., Any], count: int, args: tuple[Any, ...], fresh: bool) -> list[Any]:
        context = process_context(self._setup.device, fresh)
        inherited = self._probe if isinstance(context, ForkContext) else None
        with self._sharing_progress():
            processes, ranks = [], {}
            for rank in range(count):
                number, self._workers_started = self._workers_started, self._workers_started + 1
                reader, writer = context.Pipe(duplex=False)
                identity = (self._setup, number, self._progress, self._probe.ledger.started)
                process = context.Process(target=_work, args=(inherited, *identity, writer, target, (rank, *args)))
                process.start()
                writer.close()
                processes.append(process)
                ranks[reader] = rank
            results, failure = self._gather(ranks, processes)
            for process in processes:
                process.join()
        if any(observation.harm for observation in self.report.observations):
            self._probe.tracer.stop()  # the origin lies before the harm, and tracing spoiled weights is very slow
        if failure:
            raise WorkerFailed(failure)
        return [results[rank] for rank in range(count)]

    @contextmanager
    def _sharing_progress(self) -> Iterator[None]:
        with ExitStack() as undo:
            if not self._progress.is_shared:  # as it is in a worker that starts others
                self._progress.share(Path(undo.enter_context(tempfile.TemporaryDirectory())) / "progress")
                undo.callback(self._progress.stop_sharing)
            yield

    def _gather(self, ranks: dict[Any, int], processes: list[Any]) -> tuple[dict[int, Any], str | None]:
        """Returns each worker's result by its rank, and a sentence on the first that failed."""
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
                    death = f"worker {rank} died with exit code {processes[rank].exitcode}"
                    if failure is None:  # recorded now, so that it comes before the crashes that follow from it
                        self._probe.on_error(WorkerFailed(failure := death))
                    continue
                if crash := worker.observations[0].crash:
                    failure = failure or f"worker {rank} raised {crash.type}"
                self.report.absorb(worker)
        return results, failure


def _work(
    inherited: Probe | None,
    setup: Setup,
    number: int,
    progress: Progress,
    started: float,
    writer: Connection,
    target: Callable[..., Any],
    args: tuple[Any, ...],
) -> None:
    if inherited:
        inherited.tracer.stop()
        inherited.undo.close()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped because another worker failed"))
    session = Session(setup, f"worker {number}", progress, started)
    result = session.run(lambda trial: target(trial, *args), seed=1000 * setup.seed + number + 1)
    writer.send_bytes(pickle.dumps((result, session.report)))


def _digest(optimizers: list[torch.optim.Optimizer]) -> str | None:
    weights = [p.detach().cpu().double() for optimizer in optimizers for p in parameters_of(optimizer)]
    if not weights or not all(weight.isfinite().all() for weight in weights):
        return None
    return hashlib.sha256(b"".join(weight.numpy().tobytes() for weight in weights)).hexdigest()[:16]
