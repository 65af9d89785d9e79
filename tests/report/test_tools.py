"""Ranking the tools by the answer key, and what a report says of a scenario that pins packages."""

import pytest

from nanbench.evidence.causes import Candidate
from nanbench.report import fix, overview, tools
from nanbench.report.page import render_report
from nanbench.report.sections import groups_of, sections_of
from nanbench.results.merge import merge
from nanbench.results.records import AnswerKey, CommandRecord, UpstreamRecord
from nanbench.results.verdicts import studies
from report_examples import KEY, cause, mark, variant
from support import results, trials

RIGHT, WRONG, ELSEWHERE = ("demo/model.py", 5), ("demo/model.py", 2), ("other.py", 5)
COMMAND = CommandRecord(
    line="python train.py", budget=None, score_pattern="", shifts_seeds=False, is_verification=False
)
UPSTREAM = UpstreamRecord(confirmed="It was fixed.", ours="", links={})


def failures(count, ours=None, scenario="demo", first_seed=0, **named):
    lines = {"traceback": [], "numpy_warning": [], "detect_anomaly": []} | named
    lines = {tool: places for tool, places in lines.items() if places is not None}
    return trials("baseline", [9] * count, "cpu", first_seed, scenario, root_cause=ours, named_lines=lines)


def table(*groups):
    keyed = tools.with_answers(studies(results(*groups, answer_key=KEY)))
    return [(each.contender.tool, each.first_in, each.anywhere_in) for each in tools.ranked(keyed)]


def test_a_first_line_outranks_a_later_one_and_the_file_must_match():
    second = cause(2, candidates=[Candidate(*RIGHT, "", "")])
    assert table(failures(3, second, traceback=[ELSEWHERE], detect_anomaly=[RIGHT, WRONG])) == [
        ("detect_anomaly", 1, 1),
        (None, 0, 1),
        ("traceback", 0, 0),
        ("numpy_warning", 0, 0),
    ]


def test_nanbench_comes_last_among_equals():
    assert table(failures(3, cause(), numpy_warning=[RIGHT]))[:2] == [("numpy_warning", 1, 1), (None, 1, 1)]


@pytest.mark.parametrize(("right", "scenarios"), [(2, 0), (3, 1)])
def test_a_scenario_counts_only_if_most_failures_are_named(right, scenarios):
    groups = failures(right, cause()), failures(4 - right, cause(2), first_seed=right)
    assert table(*groups)[0] == (None, scenarios, scenarios)


def test_a_tool_that_was_not_run_is_told_from_one_that_named_nothing():
    run = results(failures(2, detect_anomaly=None), failures(3, scenario="other"), answer_key=KEY)
    assert tools.score_of(tools.CONTENDERS[2], studies(run)).total == tools.Hits(0, 0, not_run=2, failures=5)
    assert "It was not run in 2 failures" in render_report(run)


@pytest.mark.parametrize(("named", "key"), [({}, KEY), ({"traceback": [RIGHT]}, AnswerKey())])
def test_without_a_key_or_the_other_tools_lines_nothing_is_ranked(named, key):
    others = trials("baseline", [9] * 3, scenario="other")
    run = results(trials("baseline", [9] * 3, root_cause=cause(), named_lines=named), others, answer_key=key)
    assert "Which tool names the line?" not in render_report(run)


def test_the_overview_gives_the_unseen_scenarios_a_score_of_their_own():
    known = results(failures(3, cause(), "known", traceback=[RIGHT]), answer_key=KEY, developed_against=True)
    new = results(failures(3, cause(), "found"), failures(3, cause(2), "missed"), answer_key=KEY)
    run, _ = merge({"known": known, "new": new})
    (found,) = (each for each in overview.conclusions(sections_of(run)) if each.anchor == "tools")
    assert found.claim == "nanbench named the faulty line first in 2 of 3 scenarios, and in 1 of 2 unseen ones."
    assert found.detail == "The plain traceback is the best of the others, with 1 of 3."
    assert "It was not developed against <code>found</code>, <code>missed</code>." in render_report(run)


def test_a_value_is_said_to_go_through_only_the_marked_lines_that_it_does():
    key = AnswerKey(faults=[mark(4), mark(5)])
    (study,) = studies(results(failures(3, cause(2, chain=(2, 5))), answer_key=key))
    assert fix.agreement(study).sentence.endswith("from there through model.py:5 to the failure.")


def test_an_upgrade_is_shown_as_the_pins_that_it_replaces():
    upgrade = variant("upgrade", changes={"packages": "lib==2"})
    both = variant("both", changes={"packages": "lib==2", "arguments": "--safe"})
    (scenario,) = results(failures(1), command=COMMAND, config={"packages": "gym==1,lib==1"}).scenarios
    change = fix.change_of(scenario, upgrade)
    assert (change.before, change.after, fix.releases_of(scenario, both)) == (["lib==1"], ["lib==2"], None)


@pytest.mark.parametrize(
    ("packages", "upstream", "title"),
    [
        ("lib==1", UPSTREAM, "Bugs in released libraries"),
        ("", UPSTREAM, "Causes confirmed upstream"),
        ("lib==1", None, "Other scenarios"),
    ],
)
def test_only_a_confirmed_bug_in_a_pinned_release_is_listed_as_one(packages, upstream, title):
    run = results(failures(1), command=COMMAND, config={"packages": packages}, upstream=upstream)
    assert [group.title for group in groups_of(sections_of(run))] == [title]
