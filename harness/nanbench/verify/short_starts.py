"""Starting each variant of a command briefly, so that a mistake in it shows before the long wait."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nanbench.bench.command_trial import SECONDS_FOR_A_SCORE
from nanbench.bench.job import Aborted, CommandReport
from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import Experiment
from nanbench.errors import InputError
from nanbench.plugin.terms import BASELINE
from nanbench.plugin.tracebacks import save_traceback
from nanbench.process.permissions import describe_refusals
from nanbench.redaction.redactor import Redactor


def start_briefly(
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
            settings = {"score": ""} if any(report.has_scored for report in reports) else {}
            result = launcher.run(experiment.job(variant, "cpu", seed, True, **settings))
            if isinstance(result, Aborted):
                raise InputError(_complaint(variant, result, experiment.redactor))
            assert isinstance(result, CommandReport)
            reports.append(result)
    baseline = reports[0]
    if baseline.refusals:
        announce(f"Warning: the command went on after it was refused {describe_refusals(baseline.refusals)}")
    if (pattern := experiment.plugin.scenario.config.score) and not any(report.has_scored for report in reports):
        last = (
            f"The baseline's last line was: {experiment.redactor.text(baseline.last_line)}"
            if baseline.last_line
            else "It printed nothing."
        )
        if not any(report.was_cut_short for report in reports):
            raise InputError(f"--score '{pattern}' matched no number in all that the command printed. {last}")
        announce(f"Warning: --score '{pattern}' matched no number in {SECONDS_FOR_A_SCORE:g} s of training. {last}")
    return baseline


def _complaint(variant: str, result: Aborted, redactor: Redactor) -> str:
    who = "the command" if variant == BASELINE else f"the variant {variant}"
    place = f" at {result.place}" if result.place else ""
    output = f" (its output is in {save_traceback(redactor.text(result.log))})" if result.log else ""
    return f"{who} could not be run{place}{output}: {redactor.text(result.reason)}"
