"""What a trial's process does."""

import importlib
import traceback
from pathlib import Path

from nanbench.bench.job import Aborted, Job, JobResult
from nanbench.errors import Skip
from nanbench.evidence.trial import Setup, TrialReport
from nanbench.plugin.registry import Source
from nanbench.plugin.tracebacks import place_of
from nanbench.probe.detectors.catalogue import CATALOGUE, DETECTORS
from nanbench.probe.hooks import torch_private
from nanbench.probe.hooks.compiling import keep_the_compiler_out
from nanbench.probe.trial.session import Session


def prepare() -> None:
    """Do once, before the forks, what each trial's process would otherwise do as it starts."""
    importlib.import_module(torch_private.PATHS["dynamo"])  # the first optimizer would
    keep_the_compiler_out()
    for entry in CATALOGUE:
        entry.load()


def run_in_child(source: Source, job: Job, scratch: Path) -> JobResult:
    try:
        return _train(source, job, scratch)
    except Skip as skip:
        return Aborted("skipped", str(skip))
    except Exception as error:
        place = place_of(error, source.location)
        return Aborted("error", f"{type(error).__name__}: {error}", traceback.format_exc(), place=place)


def _train(source: Source, job: Job, scratch: Path) -> TrialReport:
    scenario = source.load()
    config = scenario.config_for(job.variant, job.settings)
    if job.random_policy and scenario.random_score:
        return TrialReport(score=float(source.function(scenario.random_score)(config)))
    if job.device == "cuda":
        _require_cuda()
    setup = Setup(
        seed=job.seed,
        device=job.device,
        budget=config.budget,
        aftermath=scenario.aftermath,
        hazard_alarm=scenario.hazard.alarm_level if scenario.hazard else None,
        detectors=frozenset([*DETECTORS, *scenario.detectors]),
        own_detectors=frozenset(scenario.detectors),
        user_root=source.location,
        scratch=scratch,
        watched=job.watched,
        audit_devices=job.audit_devices,
        plan=job.plan,
        precedent=job.precedent,
    )
    train = source.function(scenario.train)
    session = Session(setup)
    session.run(lambda trial: train(config, trial), job.seed)
    return session.report


def _require_cuda() -> None:
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError("this trial is to run on CUDA, and its process sees no GPU")
