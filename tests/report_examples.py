"""Runs for the report's tests. No trial that is made up here was run, on CUDA or anywhere else."""

import functools
from datetime import UTC, datetime, timedelta

from nanbench import load_results
from nanbench.evidence.causes import History, Link, RootCause
from nanbench.evidence.origin import Excerpt
from nanbench.results.records import (
    AnswerKey,
    ClaimRecord,
    ErrorRecord,
    ExhibitRecord,
    Findings,
    HazardRecord,
    MarkedStatement,
    UpstreamRecord,
    VariantRecord,
)
from support import ROOT, origin, results, saved, trials

HOSTILE = '"><script>window.ran=1</script><img src=x onerror=window.ran=1>{{7*7}} $\\x$ | [a](b) `c` \x1b'
SURVIVORS = ["survived"] * 5
HAZARD = HazardRecord(name="largest log_std", limit=44.4, alarm=20, log_scale=False)
SOURCE = [
    "def head(self, features):",
    "    outputs = self.layer(features)",
    "    if self.is_bounded:",
    "        return outputs.tanh()  # THE FIX",
    "    return outputs  # THE FAULT: nothing bounds log_std, and the distribution takes its exponential",
]


def excerpt(line):
    return Excerpt("demo/model.py", line, "head", 1, SOURCE)


def mark(line):
    return MarkedStatement(excerpt=excerpt(line), last_line=line, code=SOURCE[line - 1].split("#")[0].strip(), note="")


KEY = AnswerKey(faults=[mark(5)], fixes=[mark(4)])


def cause(line=5, chain=(5,), **fields):
    links = [Link("demo/model.py", each, "outputs", "", 0.3, 1, 47.0, 100) for each in chain]
    history = History("outputs", [(1, 0.3), (50, 9.0), (100, 47.0)])
    what = "exponential", "outputs", "`outputs` grew from 0.3 to 47.", "Bound it."
    return RootCause(
        "demo/model.py", line, "return outputs", *what, links, **{"excerpt": excerpt(line), "history": history} | fields
    )


def variant(name, role="fix", **fields):
    return VariantRecord(**{"name": name, "role": role, "summary": f"Apply {name}", "changes": {}} | fields)


def line(*values):
    """Returns a curve with a point in each quarter of the budget."""
    return list(zip((200, 450, 700, 950), values, strict=True))


def two_devices():
    """A scenario on CPU and CUDA, with trials that cannot be used, and one that has only errors."""
    curves = {"hazard": [(1, 1.0), (50, 9.0), (95, 47.0)], "score": [(1, 1.0), (90, 20.0)]}
    failure = {"root_cause": cause(), "curves": curves, "messages": {"crash": "ValueError: Expected parameter loc"}}
    cured = {"curves": {"hazard": line(1, 1, 1, 1), "score": line(5, 40, 80, 95)}}
    trace = "train.py:9 in train\n    " + "a_very_long_name_" * 9
    error = {"exception": ErrorRecord(type="OutOfMemoryError", message="CUDA out of memory", traceback=trace)}
    claims = [ClaimRecord(statement="Clipping fixes it.", result="refuted", evidence="clip: 5 of 5 failed.")]
    rows = [["clip", "5 of 5", "A sentence that is long enough to need a column of its own"]]
    exhibit = ExhibitRecord(
        title="Does it help?", caption="A table.", columns=["Variant", "Failed", "Why"], rows=rows, answer="No."
    )
    return results(
        trials("baseline", [100, 120, 140, 160, 180], **failure),
        trials("baseline", [500, 600, 700, 800, "timeout"], "cuda", **failure),
        trials("tanh", SURVIVORS, **cured),
        trials("tanh", SURVIVORS, "cuda", **cured),
        trials("clip", [400, 500, 600, 700, 800]),
        trials("clip", [450, 550, 650, 750, 850], "cuda"),
        trials("skip", ["contained"] * 5),
        trials("skip", ["error", "error", "skipped"], "cuda", **error),
        trials("baseline", ["error"] * 3, scenario="broken", **error),
        variants=[
            variant("baseline", "baseline", summary="The failing configuration"),
            variant("tanh", summary="Put a tanh on the output", changes={"is_bounded": "true"}),
            variant("clip", summary="Clip the gradient norm at 1", changes={"grad_clip": "1.0"}, remedy="clip"),
            variant("skip", summary="Skip bad updates", changes={"skip": "true"}, remedy="skip"),
        ],
        config={"grad_clip": "10.0", "is_bounded": "false", "skip": "false"},
        answer_key=KEY,
        hazard=HAZARD,
        random_score=3.0,
        reconstruction=True,
        source="A question on a forum",
        source_url="https://example.org/question",
        findings={
            "cpu": Findings(trials=20, claims=claims, exhibits=[exhibit]),
            "cuda": Findings(trials=14, claims=claims, exhibits=[]),
        },
    )


def hostile_run():
    claims = [ClaimRecord(statement=HOSTILE, result="refuted", evidence=HOSTILE)]
    exhibits = [ExhibitRecord(title=HOSTILE, caption=HOSTILE, columns=[HOSTILE], rows=[[HOSTILE]], answer=HOSTILE)]
    lines = Excerpt(HOSTILE, 1, HOSTILE, 1, [HOSTILE])
    history = History(HOSTILE, [(1, -1e308), (2, -1e-300)])
    chain = [Link(HOSTILE, 1, HOSTILE, HOSTILE)]
    marks = [MarkedStatement(excerpt=lines, last_line=1, code=code, note=HOSTILE) for code in (HOSTILE, HOSTILE * 2)]
    failure = {
        "origin": origin(op=HOSTILE, code=HOSTILE),
        "root_cause": RootCause(HOSTILE, 1, HOSTILE, None, HOSTILE, HOSTILE, HOSTILE, chain, [], lines, history),
        "messages": {"crash": HOSTILE},
        "detections": {HOSTILE: 1, "crash": 6},
        "curves": {"hazard": [(1, 1.0), (2, 3e38)], "score": [(1, -1e308), (2, 1e308)]},
    }
    error = {"reason": HOSTILE, "exception": ErrorRecord(type=HOSTILE, message=HOSTILE, traceback=HOSTILE)}
    return results(
        *(trials("baseline", [5, 6, 7], scenario=name, **failure) for name in (HOSTILE, "detectors")),
        trials(HOSTILE, ["error"], scenario=HOSTILE, **error),
        **dict.fromkeys(("title", "symptom", "source", "score_name"), HOSTILE),
        **{name: [HOSTILE] for name in ("differences", "speedups")},
        source_url="javascript:window.ran=1",
        upstream=UpstreamRecord(
            confirmed=HOSTILE,
            ours=HOSTILE,
            links={HOSTILE: f"https://example.org/{HOSTILE}", "A": "javascript:window.ran=1"},
        ),
        answer_key=AnswerKey(faults=marks[:1], fixes=marks[1:]),
        config={HOSTILE: HOSTILE},
        hazard=HazardRecord(name=HOSTILE, limit=5, alarm=2, log_scale=False),
        findings={"cpu": Findings(trials=3, claims=claims, exhibits=exhibits)},
    ).model_copy(update={"commands": [HOSTILE], "unavailable": {HOSTILE: HOSTILE}})


@functools.cache
def reference():
    return load_results(ROOT / "reports" / "reference")


@functools.cache
def core_scenarios():
    """The reference's core scenarios on the CPU."""
    scenarios = [each for each in reference().scenarios if each.core]
    names = {each.name for each in scenarios}
    own = [each for each in reference().trials if each.scenario in names and each.device == "cpu"]
    return reference().with_trials(own).model_copy(update={"scenarios": scenarios})


RUNS = {
    "reference": reference,
    "core": core_scenarios,
    "format 1": lambda: load_results(ROOT / "tests" / "results" / "stored" / "format-1"),
    "two devices": two_devices,
    "hostile": hostile_run,
    "interrupted": lambda: two_devices().model_copy(update={"trials": []}),
}


def nights(folder, runs, first=0):
    """Saves the runs as those of consecutive nights from the first of March, and returns their folders."""
    start = datetime(2026, 3, 1, 1, 17, tzinfo=UTC)
    dated = [run.model_copy(update={"started": start + timedelta(days=day)}) for day, run in enumerate(runs, first)]
    return [saved(folder / f"night-{day}", run) for day, run in enumerate(dated, first)]
