import pytest

from nanbench.evidence.observation import Crash, Observation
from nanbench.evidence.outcome import judge
from support import harm_at, moment


def observed(updates=100, fired=None, **fields):
    detections = {name: moment(update) for name, update in (fired or {}).items()}
    return Observation(own_updates=updates, detections=detections, **{"is_closed": True} | fields)


def crash(kind="ValueError", numerical=False, clock=0.0):
    return Crash(kind, "", "", numerical, clock=clock)


@pytest.mark.parametrize(
    ("observation", "as_script", "as_trial"),
    [
        (observed(), "clean", "clean"),
        (observed(fired={"loss": 5}), "clean", "clean"),
        (observed(fired={"gradients": 5}), "guarded", "guarded"),
        (observed(fired={"gradients": 5}, harm=harm_at(5)), "hidden", "hidden"),
        (observed(fired={"gradients": 5, "weights": 5}, harm=harm_at(5)), "failed", "failed"),
        (observed(4, harm=harm_at(5, "stopped"), crash=crash()), "failed", "failed"),
        (observed(harm=harm_at(5, "normaliser")), "failed", "failed"),
        (observed(harm=harm_at(5, "normaliser", is_confirmed=False)), "suspect", "suspect"),
        (observed(4, crash=crash()), "crashed", "crashed"),
        (observed(is_closed=False), "incomplete", "incomplete"),
        (observed(is_blind=True), "incomplete", "incomplete"),
        # Only a trial knows how long it was meant to be.
        (observed(40), "clean", "incomplete"),
        (observed(40, fired={"policy_output": 41}), "clean", "failed"),
        (observed(40, harm=harm_at(5, "skipped")), "hidden", "failed"),
        (observed(120, fired={"gradients": 110, "weights": 110}, harm=harm_at(110)), "failed", "clean"),
        (observed(fired={"crash": 101}, harm=harm_at(101, "crash"), crash=crash(numerical=True)), "failed", "clean"),
    ],
)
def test_each_ending_has_its_kind(observation, as_script, as_trial):
    assert (judge([observation]).kind, judge([observation], budget=100).kind) == (as_script, as_trial)


def test_the_crash_that_is_shown_is_the_one_that_explains_the_others():
    def shown(*crashes):
        run = [observed(0, process=name, crash=each) for name, each in zip(("main", "main.1"), crashes, strict=True)]
        return (outcome := judge(run).crash) and outcome.type

    assert shown(crash("EOFError", clock=2), crash("KeyError", clock=1)) == "KeyError"
    assert shown(crash("KeyError", clock=2), crash("EOFError", clock=1)) == "KeyError"
    assert shown(None, crash("EOFError")) is None


def test_ranks_count_each_update_once_and_other_processes_add_theirs():
    assert judge([observed(60, rank=0), observed(60, rank=1), observed(7), observed(3)]).updates == 70
