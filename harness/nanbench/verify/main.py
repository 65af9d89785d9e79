"""`nanbench verify`: making a scenario of a typed command, and running it as any other.

Each variant is first started briefly, so that a mistake in it shows before the long wait.
"""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from nanbench.bench.backend import LocalBackend
from nanbench.bench.command_trial import SECONDS_FOR_A_SCORE
from nanbench.bench.job import Aborted, CommandReport, DiagnosedRun
from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import CommandSetup, Experiment, Request, chosen_variants, default_folder, experiment_of
from nanbench.bench.reproduce import Batch, ProgressListener, Reproduction, run_batch
from nanbench.errors import InputError
from nanbench.evidence.outcome import judge
from nanbench.evidence.text import plural
from nanbench.files import REPORTS, escaped
from nanbench.plugin.registry import Plugin, Source
from nanbench.plugin.terms import BASELINE, FEWEST_TRIALS, SEARCH
from nanbench.plugin.tracebacks import save_traceback
from nanbench.process.attaching import require_program
from nanbench.process.containment.supervisor import containable_or_agreed
from nanbench.process.folder import WorkingFolder
from nanbench.process.patches import applies_as_it_is, read_patch
from nanbench.process.permissions import Permissions, describe_refusals
from nanbench.redaction.redactor import Redactor
from nanbench.report.edits import apply_command, git_apply_command
from nanbench.report.wording import listing
from nanbench.results.records import Device
from nanbench.results.verdicts import studies
from nanbench.verify.request import TypedCommand


def verify(
    typed: TypedCommand,
    request: Request,
    jobs: int | None,
    out: Path | None,
    listener: ProgressListener,
    announce: Callable[[str], None],
    ask: Callable[[str], bool] | None = None,
) -> Reproduction:
    """Run the command's trials from the current folder.

    `request` gives the seeds, the timeout, the permissions and any one trial. `ask` puts a question to the user.
    """
    if out and out.resolve() == Path.cwd():
        raise InputError("--out cannot be the working folder itself, which is copied for each trial")
    request = replace(request, permissions=containable_or_agreed(request.permissions, ask))
    try:
        return _run_trials(typed, request, jobs, out, listener, announce)
    except _CannotStart:
        if not (typed.candidates and typed.candidates.run.made):
            raise
    announce("The command did not start. It may need a file that the diagnosed run made, so it gets those.")
    candidates = replace(typed.candidates, run=DiagnosedRun(typed.candidates.run.seed))
    return _run_trials(replace(typed, candidates=candidates), request, jobs, out, listener, announce)


class _CannotStart(InputError):
    """The unchanged command cannot be run."""


def _run_trials(
    typed: TypedCommand,
    request: Request,
    jobs: int | None,
    out: Path | None,
    listener: ProgressListener,
    announce: Callable[[str], None],
) -> Reproduction:
    experiment = plan_command(typed, request)
    folder = out or REPORTS / f"verify-{default_folder(request, [experiment]).name}"
    batch = Batch([experiment], ["cpu"], request.seed_range, folder, _as_typed(typed, request), bool(request.trial))
    stored = batch.stored_results()
    ended = batch.reusable(stored, batch.stale(stored))
    devices: list[Device] = [trial.device for trial in ended.values()][:1]
    search = None if request.trial else SEARCH if request.search is None else request.search
    batch = replace(batch, devices=devices or batch.devices, search=search)

    wanted = batch.wanted(ended)
    if to_run := [key[1] for key in wanted if key not in ended]:
        # A candidate that cannot start is only dropped.
        variants = (v for v in experiment.record.variants if v.role != BASELINE and not (v.remedy or v.candidate))
        own = [v.name for v in variants if v.name in to_run]
        for sentence in _forecast(experiment, batch, len(to_run), len(wanted) - len(to_run), 1 + len(own)):
            announce(sentence)
        baseline = _start_briefly(experiment, own, batch.seeds[0], announce)
        batch = replace(batch, devices=["cuda" if baseline.is_on_cuda else "cpu"])
        jobs = jobs or (1 if baseline.is_on_cuda else None)  # how many copies fit on a GPU is not known
    return run_batch(batch, LocalBackend(jobs), listener)


def exit_code(done: Reproduction) -> int:
    """Returns 0 if a variant that was asked for holds, 1 if none does, and 3 if that cannot be told."""
    if done.is_one_trial:
        return done.exit_code
    asked = {(variant, device) for _, variant, device, _ in done.requested}
    arms = [arm for study in studies(done.results) for name, arm in study.arms.items() if (name, study.device) in asked]
    verdicts = {arm.verdict for arm in arms if arm.verdict}
    if any(arm.holds for arm in arms):
        return 0
    is_told = verdicts - {"inconclusive"} or (not verdicts and any(arm.baseline.fails_often_enough for arm in arms))
    return 1 if is_told else 3


def plan_command(typed: TypedCommand, request: Request) -> Experiment:
    """Returns the experiment that runs a typed command from the current folder."""
    require_program(typed.words[0])
    scenario, here = typed.scenario(), Path.cwd()
    plugin = Plugin(Source(typed.name, "command", "", here), scenario)
    wanted = chosen_variants(request, [plugin])
    patches = {name: read_patch(file, here) for name, file in typed.patch_files().items()}
    diagnosed = typed.candidates.run if typed.candidates else DiagnosedRun()
    folder = WorkingFolder.read(here, typed.leave_out, not request.permissions.uncontained, diagnosed.made.__contains__)
    setup = CommandSetup(folder, patches, request.permissions, is_verification=True, diagnosed=diagnosed)
    experiment = experiment_of(plugin, replace(request, timeout=request.timeout or math.inf), wanted, {}, setup)
    variants = [each.model_copy(update=_as_asked_for(typed, each.name)) for each in experiment.record.variants]
    changes = {"variants": variants, "options": list(map(escaped, [*typed.options, *request.permissions.options]))}
    return replace(experiment, record=experiment.redactor.record(experiment.record.model_copy(update=changes)))


def _as_asked_for(typed: TypedCommand, variant: str) -> dict[str, object]:
    """Returns the fields of a variant's record that say where it came from."""
    options = next((words for each, words in typed.variants() if each.name == variant), [])
    fields: dict[str, object] = {"options": list(map(escaped, options))}
    if not (given := typed.candidates):
        return fields
    folder, file = Path.cwd() if given.is_elsewhere else None, typed.patch_files().get(variant)
    if edit := next((each for each in typed.edits if each.name == variant), None):
        command = apply_command(edit, list(typed.words), given.home, folder)
        fields |= {"candidate": typed.edits.index(edit) + 1, "how_to_apply": escaped(command)}
    elif file and applies_as_it_is(file, Path.cwd()):
        fields["how_to_apply"] = escaped(git_apply_command(file, folder))
    return fields


def _as_typed(typed: TypedCommand, request: Request) -> str:
    variants = (word for words in dict.fromkeys(tuple(words) for _, words in typed.variants()) for word in words)
    options = [*typed.options, *request.trial_options, *request.permissions.options]
    words = ["nanbench", "verify", *variants, *options, "--", *typed.words]
    return escaped(shlex.join(words))


def _forecast(experiment: Experiment, batch: Batch, runs: int, reused: int, starts: int) -> Sequence[str]:
    assert experiment.setup
    budget, folder = experiment.plugin.scenario.config.budget, experiment.setup.folder
    length = f"for up to {plural(budget, 'update')}" if budget else "to the script's own end"
    variants = plural(sum(name != BASELINE for name in experiment.variants), "variant")
    what = "" if batch.is_one_trial else f" (the baseline and {variants}, on {plural(len(batch.seeds), 'seed')})"
    if reused:
        what += f", beside {reused} that are done"
    size = f"{plural(len(folder.files), 'file')}, {folder.size / 2**20:.1f} MB"
    if folder.in_place:
        size += f", and {len(folder.in_place):,} more that are read in place"
    count = f"up to {plural(runs, 'run')}" if experiment.record.has_candidates else plural(runs, "run")
    sentences = [
        f"There will be {count} of the command{what}. Each goes on {length}. "
        f"First, {plural(starts, 'short start')} will look for mistakes.",
        f"Each run is in a private copy of {folder.root} ({size}). {_reach(experiment.setup.permissions)}",
    ]
    if made := sorted(str(each.relative_to(folder.root)) for each in experiment.setup.diagnosed.made):
        sentences.append(f"The copy leaves out what the diagnosed run made: {listing(made, most=3)}.")
    if experiment.record.has_candidates and not batch.is_one_trial:
        sentences.append("Each candidate is first run on one seed that the baseline fails on, and dropped if it fails.")
    if FEWEST_TRIALS <= len(batch.seeds) < (batch.search or 0):
        sentences.append(
            f"If the baseline fails on only some seeds, up to {batch.search} are tried, to find those that do."
        )
    if len(batch.seeds) < FEWEST_TRIALS and not batch.is_one_trial:
        sentences.append(
            f"Warning: a verdict needs at least {FEWEST_TRIALS} seeds, so every variant will be inconclusive."
        )
    return sentences


def _reach(permissions: Permissions) -> str:
    if permissions.uncontained:
        return "It is not contained, so it repeats whatever it sends, or writes outside that copy."
    allowed = f", other than {', '.join(map(str, permissions.writable))}" if permissions.writable else ""
    network = "can use the network" if permissions.network else "reaches no server"
    return f"It can change none of your files{allowed}, and {network}."


def _start_briefly(
    experiment: Experiment,
    variants: Sequence[str],
    seed: int,
    announce: Callable[[str], None],
) -> CommandReport:
    """Run the baseline and then these variants to their first update, or first score. Returns the baseline's report.

    Raises InputError for one that cannot train, and for a score pattern that none of them will match.
    """
    reports: list[CommandReport] = []
    with Launcher(None) as launcher:
        for variant in (BASELINE, *variants):  # one at a time, since it is not yet known that two can run at once
            settings = {"score": ""} if any(report.readings for report in reports) else {}
            result = launcher.run(experiment.job(variant, "cpu", seed, True, **settings))
            if isinstance(result, Aborted):
                raise (_CannotStart if variant == BASELINE else InputError)(
                    _complaint(variant, result, experiment.redactor)
                )
            assert isinstance(result, CommandReport)
            reports.append(result)
    baseline = reports[0]
    if baseline.refusals:
        announce(f"Warning: the command went on after it was refused {describe_refusals(baseline.refusals)}")
    if (pattern := experiment.plugin.scenario.config.score) and not any(report.readings for report in reports):
        last = (
            f"The baseline's last line was: {experiment.redactor.text(baseline.last_line)}"
            if baseline.last_line
            else "It printed nothing."
        )
        if experiment.record.has_candidates and judge(baseline.observations).harm:  # one of them may get further
            announce(f"Warning: --score '{pattern}' matched no number before the baseline failed.")
            return baseline
        if not any(report.was_cut_short for report in reports):
            raise InputError(f"--score '{pattern}' matched no number in all that the command printed. {last}")
        announce(f"Warning: --score '{pattern}' matched no number in {SECONDS_FOR_A_SCORE:g} s of training. {last}")
    return baseline


def _complaint(variant: str, result: Aborted, redactor: Redactor) -> str:
    who = "the command" if variant == BASELINE else f"the variant {variant}"
    place = f" at {result.place}" if result.place else ""
    output = f" (its output is in {save_traceback(redactor.text(result.log))})" if result.log else ""
    return f"{who} could not be run{place}{output}: {redactor.text(result.reason)}"
