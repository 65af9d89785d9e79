"""Where a replay starts tracing, when it widens, and when it counts as the same run."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanbench.analysis.origin import choose_origin, replay_until_known, traced_origin
from nanbench.analysis.replays import divergence, replay_of, replay_plans
from nanbench.evidence.observation import Observation
from nanbench.evidence.origin import Sighting
from nanbench.evidence.outcome import judge
from nanbench.evidence.runs import Run, SearchReport
from support import harm_at, moment, origin


def failed(update, kind="gradients", cause=None, process="main", rollout_start=None, is_confirmed=True, **fields):
    found = replace(origin(), cause=cause, clock=update) if cause else None
    harm = harm_at(update, kind, origin=found, is_confirmed=is_confirmed)
    harm.rollout_start = update - 1 if rollout_start is None else rollout_start
    return Observation(process, update + 10, harm=harm, is_closed=True, **fields)


@given(st.integers(1, 10**7), st.integers(0, 10**4), st.integers(1, 64))
def test_windows_begin_before_the_rollout_and_the_margin_and_widen_to_the_start(update, rollout, margin):
    rollout_start = max(0, update - 1 - rollout)
    plans = list(replay_plans([failed(update, rollout_start=rollout_start)], margin))
    starts = [plan.processes["main"].trace_from for plan in plans]
    assert starts[0] == max(0, min(rollout_start, update - 1 - margin))
    assert (starts == sorted(set(starts), reverse=True), starts[-1], len(starts) <= 6) == (True, 0, True)
    assert [plan.traced_from for plan in plans] == [start + 1 for start in starts]


def test_only_learners_get_a_plan_and_several_of_them_may_race():
    environment, other = Observation("main.1"), Observation("main.2", own_updates=50)
    alone, together = (next(replay_plans([failed(100), environment, *more], margin=2)) for more in ([], [other]))
    assert (list(alone.processes), alone.is_exact) == (["main"], True)
    assert (together.processes["main.2"].trace_from, together.is_exact) == (48, False)


@pytest.mark.parametrize(
    ("replay", "exactly", "alike"),
    [
        (failed(100), None, None),
        (failed(100, diverged_at=7), "weights differed from the first run's at update 7", None),
        (failed(90), "failed at update 90", None),
        (failed(100, "crash"), "(crash)", "(crash)"),
        (Observation(), "did not fail", "did not fail"),
    ],
)
def test_divergence_says_how_the_runs_differ(replay, exactly, alike):
    for exact, said in ((True, exactly), (False, alike)):
        how = divergence([failed(100)], [replay], exact)
        assert said in how if said else how is None


def search(first, answer):
    """Returns the choice, and where each replay began tracing. `answer` gives what a replay saw, or why it failed."""

    def run_again(plan):
        seen = answer(plan)
        return replace(replay_of(plan), **{"failure": seen} if isinstance(seen, str) else {"run": Run([seen])})

    replays = replay_until_known(Run([first]), run_again, margin=2)
    return choose_origin(Run([first]), replays), [replay.traced_from for replay in replays]


def test_the_window_widens_until_the_birth_is_inside_it():
    found, starts = search(
        failed(5000), lambda plan: failed(5000, cause="computed" if plan.traced_from < 4000 else "found")
    )
    assert (found.result, found.origin.cause, starts) == ("matched", "computed", [4998, 4936, 2952])


@pytest.mark.parametrize(
    ("first", "starts"),
    [
        (failed(50), [48, 1]),
        (failed(50, env_steps=9, detections={"env_io": moment(50)}), [48]),
        (failed(50, env_steps=9, detections={"env_io": moment(3)}), [48, 1]),
    ],
)
def test_a_value_from_outside_is_believed_only_if_it_cannot_be_older_than_the_trace(first, starts):
    found, tried = search(first, lambda _: failed(50, cause="entered"))
    assert (found.origin.cause, tried) == ("entered", starts)


def test_a_replay_that_diverges_or_cannot_run_ends_the_search_with_no_origin():
    results = [search(failed(50), answer) for answer in (lambda _: failed(49, cause="computed"), lambda _: "no room")]
    assert [(found.result, found.origin, len(starts)) for found, starts in results] == [
        ("diverged", None, 1),
        ("failed", None, 1),
    ]


@pytest.mark.parametrize(("is_confirmed", "update"), [(True, 450), (False, 500)])
def test_a_replay_that_sees_the_division_dates_a_normaliser_that_was_only_sampled(is_confirmed, update):
    sampled = failed(500, "normaliser", rollout_start=400)
    found, starts = search(sampled, lambda _: failed(450, "normaliser", "computed", is_confirmed=is_confirmed))
    assert (judge(found.run.observations).harm.moment.update, starts) == (update, [401])


def test_a_scripts_replay_starts_where_its_bad_arrays_were_last_seen_finite():
    starts = [next(replay_plans([failed(5000, clean_until=clean)], margin=64)).traced_from for clean in (4999, 3000)]
    assert starts == [4936, 3001]


def test_a_value_that_was_made_in_the_failing_update_needs_only_the_margin():
    assert next(replay_plans([failed(5000, clean_until=0)], margin=2, is_fresh=True)).traced_from == 4998


def test_a_value_is_followed_back_into_the_process_that_sent_it():
    sender = Observation("main.1", exported=[replace(origin("log", line=3), clock=1)])
    found = traced_origin([failed(50, cause="entered"), sender])
    assert (found.op, found.line, [step.op for step in found.path]) == ("log", 3, ["from another process"])


@pytest.mark.parametrize(
    ("sightings", "line", "suspects"),
    [
        ([[(1, "recurrence"), (2, "redo")]], 2, []),
        ([[(1, "recurrence")], [(2, "redo")]], 2, []),
        ([[(2, "redo")], [(1, "warning")]], 1, []),
        ([[(1, None), (2, "recurrence"), (3, None)]], 2, []),
        ([[(1, None)], [(1, None), (2, None)]], None, [1, 2]),
    ],
)
def test_the_earliest_birth_that_was_shown_on_the_real_values_is_chosen(sightings, line, suspects):
    observations = [failed(50, process=f"main.{number}") for number in range(len(sightings))]
    searches = [
        SearchReport(
            "",
            each.process,
            50.0,
            0,
            False,
            1,
            1,
            sightings=[Sighting(replace(origin(line=at), clock=at), how) for at, how in seen],
        )
        for each, seen in zip(observations, sightings, strict=True)
    ]
    chosen = choose_origin(Run(observations, searches))
    assert (chosen.origin and chosen.origin.line, [each.line for each in chosen.suspects]) == (line, suspects)
