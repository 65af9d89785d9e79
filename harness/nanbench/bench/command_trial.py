"""Running a command once, as a trial. It happens in a process of its own, which the fork server starts."""

from __future__ import annotations

import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from nanbench.analysis.doubts import doubt_about
from nanbench.bench.job import Aborted, CommandJob, CommandReport, Job, JobResult
from nanbench.errors import InputError
from nanbench.evidence.observation import CURVE_POINTS, Curve
from nanbench.evidence.outcome import judge
from nanbench.evidence.plans import RunPlan, TrialPlan
from nanbench.plugin.pins import how_to_install, not_installed
from nanbench.plugin.terms import BASELINE
from nanbench.probe.agent.shared_folder import HAS_TRAINED, ON_CUDA, WITH_OPTIMIZER, SharedFolder
from nanbench.probe.steps.progress import Progress
from nanbench.process.attaching import shared_folder
from nanbench.process.folder import WorkingFolder
from nanbench.process.output import Output
from nanbench.process.permissions import last_refusal
from nanbench.process.private_copy import PrivateCopy
from nanbench.process.reads import Reads
from nanbench.process.runner import Launch, Listener, Runner
from nanbench.process.script_run import ScriptRun
from nanbench.process.waits import read_waits
from nanbench.results.scores import in_parts

SECONDS_FOR_A_SCORE = 30.0
"""How long a short start trains on while it waits for the score pattern to match."""
# Trials run side by side, and a score has to be read when it is printed.
_DEFAULTS = {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}


def run_command(job: Job, command: CommandJob, scratch: Path, variables: Mapping[str, str]) -> JobResult:
    """Run the job's command in a copy of its folder under `scratch`, with the user's own environment `variables`."""
    os.environ.clear()
    os.environ.update(variables)
    if absent := not_installed(command.config.pins):  # a cluster's worker has a cache of its own
        return Aborted("error", how_to_install(absent))
    try:
        copy = snapshot(command, scratch.parent).duplicate(scratch / "copy")
        if command.patch:
            command.patch.apply(copy.path)
        return _TrialListener(job, command, copy).run(scratch)
    except InputError as error:
        return Aborted("error", str(error))


def snapshot(command: CommandJob, snapshots: Path) -> PrivateCopy:
    """Returns the copy that the run's first trial makes, so that edits during the run reach no trial."""
    mirror, is_whole = snapshots / "snapshot", snapshots / "snapshot.done"
    with FileLock(snapshots / "snapshot.lock"):
        if not is_whole.exists():
            shutil.rmtree(mirror, ignore_errors=True)  # the trial that began it was killed
            is_contained, made = not command.permissions.uncontained, command.diagnosed.made
            now = WorkingFolder.read(command.folder, command.config.leave_out, is_contained, made.__contains__)
            for file, planned in command.code_digests.items():
                if now.code_digests.get(file) != planned:  # its trials would be stored as the old code's
                    raise InputError(f"{file} is not as it was when the run was planned. Give the same command again")
            PrivateCopy.make(now, mirror)
            is_whole.touch()
    return PrivateCopy(command.folder, mirror)


class _TrialListener(Listener):
    def __init__(self, job: Job, command: CommandJob, copy: PrivateCopy) -> None:
        self._job, self._command, self._config, self._copy = job, command, command.config, copy
        is_baseline = job.variant == BASELINE and not command.is_short_start
        self._plan = TrialPlan(
            is_baseline=is_baseline,
            seed_shift=0 if self._config.takes_a_seed else job.seed,
            grad_clip=self._config.grad_clip,
            lr_factor=self._config.lr_factor,
            skip_bad_updates=self._config.skip_bad_updates,
            precedent=job.precedent,
            aftermath=command.aftermath if is_baseline else 0,
        )
        # What a server answers is not known, nor what a run opens when nothing holds its calls.
        is_knowable = not (command.permissions.uncontained or command.permissions.network or command.is_short_start)
        self._reads = Reads() if is_knowable else None
        self._progress = Progress(self._config.budget or sys.maxsize)
        self._output = Output(self._config.score, lambda: self._progress.updates)
        self._began, self._trains_since, self._is_over_since = time.monotonic(), math.inf, math.inf
        self._is_overdue, self._waits = False, read_waits()

    def run(self, scratch: Path) -> JobResult:
        (out := scratch / "out").mkdir()
        copied = self._copy.original, self._copy.path
        seed = self._command.diagnosed.seed + self._job.seed
        plan = RunPlan(seed, out, replay=self._job.plan, trial=self._plan, copied=copied, waits=self._waits)
        with shared_folder(plan, scratch) as shared:
            self._progress.share(shared.progress)
            run = Runner(self._launch(), shared, self).run()
            if run.was_stopped:
                run = replace(run, exit_code=None)
                for observation in run.observations:  # what nanbench cut short is no gap in the watching
                    observation.is_closed, observation.running_threads = True, []
            return self._why_unusable(run, shared) or self._report(run, shared, scratch)

    def is_enough(self, runner: Runner) -> bool:
        if runner.has_ended or runner.rule.awaits_a_search:
            return False
        now, output = time.monotonic(), self._output
        self._is_overdue = now > self._began + self._job.timeout
        if self._progress.updates >= self._progress.stop_at:
            self._is_over_since = min(self._is_over_since, now)
        if self._is_overdue or output.misread or self._why_skipped(runner.shared):
            return True
        if self._command.is_short_start and runner.shared.has_flag(HAS_TRAINED):
            self._trains_since = min(self._trains_since, now)
            if not self._config.score or output.readings or now > self._trains_since + SECONDS_FOR_A_SCORE:
                return True
        return now > self._is_over_since + self._waits.grace

    def _launch(self) -> Launch:
        job, variables = self._job, _DEFAULTS | dict(os.environ)
        if not self._command.chooses_its_device and (job.device == "cpu" or job.gpu is not None):
            variables["CUDA_VISIBLE_DEVICES"] = job.gpu or ""
        if self._command.is_pinned:  # the packages were installed for this Python
            variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path(variables)])
        return Launch(
            self._config.words(job.seed, job.device),
            variables,
            subprocess.DEVNULL,
            self._output,
            self._copy,
            self._command.permissions,
            self._reads,
            [pin.folder for pin in self._config.pins],
        )

    def _why_skipped(self, shared: SharedFolder) -> str:
        config = self._config
        if not shared.has_flag(HAS_TRAINED):
            return ""
        if self._job.device == "cuda" and not (shared.has_flag(ON_CUDA) or self._command.chooses_its_device):
            return "the command trains on the CPU, though it was given a GPU"
        has_remedy = config.grad_clip is not None or config.lr_factor != 1 or config.skip_bad_updates
        is_out_of_reach = has_remedy and not shared.has_flag(WITH_OPTIMIZER)
        return "a remedy needs a torch.optim optimizer, and the script updates by hand" if is_out_of_reach else ""

    def _why_unusable(self, run: ScriptRun, shared: SharedFolder) -> Aborted | None:
        output, outcome = self._output, judge(run.observations)
        log = self._as_the_user_knows_it(output.tail)
        refusal = last_refusal(run.refusals, log)
        if self._is_overdue:
            return Aborted("timeout", _joined(f"still running after {self._job.timeout:g} s", refusal), log)
        if why := self._why_skipped(shared):
            return Aborted("skipped", why)
        if output.misread:
            return Aborted("error", f"the score pattern captured {output.misread}", log)
        if outcome.harm:
            return None
        if run.is_stuck:
            return Aborted("error", _joined("it stood still, and was stopped", refusal), log)
        if crash := outcome.crash:
            reason, place = map(self._as_the_user_knows_it, (crash.on_one_line, crash.place))
            return Aborted("error", _joined(reason, refusal), log, place=place)
        if doubt := doubt_about(outcome, run):
            said = output.last_line(prefers_a_complaint=True) if run.exit_code or not outcome.updates else ""
            reason = f"{doubt} It said: {self._as_the_user_knows_it(said)}" if said else doubt
            return Aborted("error", _joined(reason, refusal), log)
        return None

    def _as_the_user_knows_it(self, text: str) -> str:
        return text.replace(f"{self._copy.path}/", "").replace(str(self._copy.mirror), "")

    def _report(self, run: ScriptRun, shared: SharedFolder, scratch: Path) -> CommandReport:
        output, progress = self._output, self._progress
        given = output.readings if self._config.score else shared.episodes()
        parts = in_parts([(update, value) for update, value in given if math.isfinite(value)], CURVE_POINTS)
        if parts:
            means = [(part[-1][0], statistics.mean(value for _, value in part)) for part in parts]
            run.observations[0].curves["score"] = Curve(means)
        budget, trainer = self._config.budget, max(run.observations, key=lambda each: each.own_updates)
        return CommandReport(
            observations=run.observations,
            updates=progress.updates,
            seconds=time.monotonic() - self._began,
            readings=given,
            steps=progress.env_steps,
            spent_budget=budget if budget and progress.updates >= budget else None,
            searches=run.searches,
            versions=trainer.versions,
            is_on_cuda=shared.has_flag(ON_CUDA),
            was_cut_short=run.exit_code is None and progress.updates < progress.stop_at,
            last_line=output.last_line(),
            refusals=run.refusals,
            files_read=self._reads.states(self._copy, [scratch, shared.memory]) if self._reads else None,
            likely_score="" if given else output.likely_pattern(),
            has_episodes=not self._config.score,
        )


def _joined(reason: str, refusal: str) -> str:
    return f"{reason.rstrip('.')}. {refusal}" if refusal else reason
