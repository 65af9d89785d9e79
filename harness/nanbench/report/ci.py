"""A run and its regressions, as JUnit XML and as a Markdown job summary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree

from nanbench.report import devices, headline
from nanbench.results.comparison import Comparison, Regression
from nanbench.results.records import Results
from nanbench.results.verdicts import Arm, studies

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit(comparison: Comparison) -> str:
    """Returns JUnit XML with a suite for each scenario, and a case for each variant on each device."""
    root = ElementTree.Element("testsuites", name="nanbench")
    suites: dict[str, ElementTree.Element] = {}

    def add_case(scenario: str, name: str, seconds: float, outcome: tuple[str, str] | None) -> None:
        if scenario not in suites:
            suites[scenario] = ElementTree.SubElement(root, "testsuite", name=scenario)
        case = ElementTree.SubElement(
            suites[scenario], "testcase", classname=scenario, name=name, time=f"{seconds:.1f}"
        )
        if outcome:
            ElementTree.SubElement(case, outcome[0], message=outcome[1])

    for study in studies(comparison.new):
        for name, arm in study.arms.items():
            key = study.scenario.name, name, study.device
            own = [found for found in comparison.regressions if (found.scenario, found.variant, found.device) == key]
            add_case(
                key[0], f"{name}[{study.device}]", sum(trial.seconds for trial in arm.all_trials), _outcome(arm, own)
            )
    for name, reason in comparison.new.unavailable.items():
        regressed = any(found.scenario == name for found in comparison.regressions)
        add_case(name, "load", 0.0, ("failure" if regressed else "skipped", reason))
    for element in (root, *suites.values()):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(count, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return _NOT_XML.sub("?", ElementTree.tostring(root, encoding="unicode", xml_declaration=True))


def _outcome(arm: Arm, regressions: Sequence[Regression]) -> tuple[str, str] | None:
    if regressions:
        return "failure", " ".join(map(str, regressions))
    if arm.all_trials and not arm.trials:
        first = arm.all_trials[0]
        return "skipped" if first.status == "skipped" else "error", first.reason or first.status
    return None


def job_summary(comparison: Comparison, exit_code: int) -> str:
    results = comparison.new
    outcome = {0: "all as expected", 1: "something changed"}.get(exit_code, "could not tell")
    libraries = ", ".join(f"{name} {version}" for name, version in results.environment.libraries.items())
    cuda = "run" if any(trial.device == "cuda" for trial in results.trials) else "not run"
    lines = [
        f"# nanbench nightly: {outcome}",
        "",
        _text(f"{len(results.trials)} trials. CUDA was {cuda}. {libraries}."),
    ]
    lines += _list("Findings", map(str, comparison.regressions))
    lines += _list("Notes", [*comparison.notes(), *(f"{k} was left out: {v}" for k, v in results.unavailable.items())])
    lines += _list("CPU and CUDA", _device_differences(results))
    for study in studies(results):
        columns, rows = headline.verdict_table(study)
        lines += _list(f"{study.scenario.name} on {study.device.upper()}", map(": ".join, headline.answers(study)))
        lines += ["", _row(map(_text, columns)), _row("---" for _ in columns), *(_row(map(_text, row)) for row in rows)]
    return "\n".join(lines) + "\n"


def _device_differences(results: Results) -> Iterator[str]:
    """Yield how the devices differ tonight, which is no finding: each is compared only with itself in the reference."""
    by_key = {(study.scenario.name, study.device): study for study in studies(results)}
    for scenario in results.scenarios:
        cpu, cuda = by_key.get((scenario.name, "cpu")), by_key.get((scenario.name, "cuda"))
        if cpu and cuda and devices.are_comparable(cpu, cuda):
            yield from (f"{scenario.name}: {difference}" for difference in devices.differences(cpu, cuda))


def _list(title: str, items: Iterable[str]) -> list[str]:
    bullets = [f"- {_text(item)}" for item in items]
    return ["", f"## {_text(title)}", "", *bullets] if bullets else []


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    """Returns markdown that shows exactly this text, on one line."""
    return re.sub(r"[\\`*_\[\]<>|&~#$!@]|^[-+]|:(?=\S)", r"\\\g<0>", _NOT_XML.sub("?", " ".join(text.split())))
