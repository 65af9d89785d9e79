"""How a report tells its sets of scenarios apart, and words a failure that has no NaN."""

import dataclasses
import re

import pytest

from nanbench import Upstream
from nanbench.plugin.registry import Registry
from nanbench.report import headline
from nanbench.report.page import render_report
from nanbench.report.symptoms import symptom_index
from nanbench.results.records import ReplayRecord, UpstreamRecord
from support import results, study, trials

UPSTREAM = UpstreamRecord(confirmed="The route.", ours="The task.", links={"The fix": "https://example.org/pull/1"})


def page_of(**changes_by_name):
    run = results(*(trials("baseline", [5, 6, 7], scenario=name) for name in changes_by_name))
    scenarios = [scenario.model_copy(update=changes_by_name[scenario.name]) for scenario in run.scenarios]
    return render_report(run.model_copy(update={"scenarios": scenarios}))


def test_the_overview_lists_the_core_first_then_confirmed_causes_then_the_rest():
    page = page_of(mine={}, known={"upstream": UPSTREAM}, first={"core": True})
    table = page.partition('id="scenarios"')[2].partition('id="remedies"')[0]
    found = re.findall(r"<h3>(.*?)</h3>|<small><code>(\w+)</code>", table)
    order = ["The core scenarios", "first", "Causes confirmed upstream", "known", "Other scenarios", "mine"]
    assert list(map("".join, found)) == order
    assert all(part in page for part in ("The route.", "The task.", 'href="https://example.org/pull/1"'))


def test_scenarios_of_one_set_get_no_heading():
    assert "Other scenarios" not in page_of(one={}, two={})


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"upstream": Upstream(confirmed="", ours="", links={"The fix": "example.org"})}, "must start with https://"),
        ({"reconstruction": True}, "is no reconstruction"),
    ],
)
def test_what_a_scenario_says_of_upstream_is_checked(changes, fault):
    with pytest.raises(ValueError, match=fault):
        dataclasses.replace(Registry().get("sb3_lone_sample").scenario, **changes)


@pytest.mark.parametrize("refused", [True, False])
def test_a_refused_value_is_never_called_a_nan(refused):
    replay = ReplayRecord(outcome="untraceable", traced_from=0)
    failures = trials("baseline", [5, 6, 7], refused=refused, origin=None, replay=replay, detections={"crash": 5})
    said = " ".join(sentence for _, sentence in headline.answers(study(failures)))
    assert ("baseline failed on 3 of 3" in said, "the NaN" in said, "refused" in said) == (not refused, False, refused)
    page = render_report(results(failures))
    assert ("the NaN" in page, "Seed 0 has no origin" in page) == (False, not refused)


def test_messages_that_differ_only_in_a_number_are_one_symptom():
    said = [
        "Unstable at 0.5 s in float32, step 1",
        "Unstable at -7e-3 s in float32, step 1",
        "Unstable at 2 s in float16",
    ]
    failures = [trials("baseline", [5], first_seed=seed, messages={"crash": text}) for seed, text in enumerate(said)]
    assert list(symptom_index([study(*failures)])) == ["Unstable at ... s in float32, step 1", said[2]]
