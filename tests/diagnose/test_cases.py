"""Scripts with known answers, which benchmarks/known_answers.py explains. The answers are model-labelled."""

import os
import sys
from pathlib import Path

import pytest

import cuda_like
from benchmarks.known_answers import known_answers
from support import SCRIPT_PYTHON, exhaustive, nanbench, strict_json

pytestmark = pytest.mark.slow
CASES, CAUSES = known_answers("cases"), known_answers("causes")
WITH_NOISE = Path(__file__).parent / "workloads" / "with_gradient_noise.py"
# Their values are born in torch or pandas, with no warning, and have been kept since before the failing iteration.
MAY_NEED_A_SECOND_RUN = {"frozen_variance_buffer", "highway_braking", "nan_batch_norm", "pandas_table"}
IS_CUDA_LIKE = cuda_like.VARIABLE in os.environ
if IS_CUDA_LIKE:  # its sampler fails an assertion
    MAY_NEED_A_SECOND_RUN.add("zero_temperature")


def first_of_each_kind(scripts):
    """Returns them all as cases. Those that repeat a kind of fault are left to `make test-all`."""
    firsts = {(known.kind, known.fault): known for known in reversed(scripts)}
    return [
        (pytest.param if known in firsts.values() else exhaustive)(known, id=known.script.stem) for known in scripts
    ]


def origin_in(diagnosis, expected):
    origin = {key: (diagnosis["origin"] or {}).get(key) for key in expected}
    return origin | {"op": origin["op"].removeprefix("_foreach_")} if IS_CUDA_LIKE and origin["op"] else origin


def diagnosed(known, folder, *options):
    command = (*options, "--", SCRIPT_PYTHON, known.script)
    done = nanbench("diagnose", "--out", "out", *command, cwd=folder, env={"HOME": str(folder), "OMP_NUM_THREADS": "1"})
    diagnosis = strict_json(folder / "out" / "diagnosis.json")
    error = diagnosis["exception"] or {}
    if sys.executable != SCRIPT_PYTHON and error.get("type") == "ModuleNotFoundError":
        pytest.skip(error["message"])
    return done, diagnosis


def assert_root_cause(known, done, diagnosis):
    cause = diagnosis["root_cause"]
    assert known.is_named_by(cause), done.stderr
    assert cause["fault"] == diagnosis["remedy"]["fault"] == known.fault, done.stderr
    assert done.stderr.index(f"Root cause: {cause['file']}:{cause['line']}.") < done.stderr.index("Where: ")


@pytest.mark.parametrize("known", first_of_each_kind(CAUSES))
def test_the_line_to_change_and_the_kind_of_fault_are_named(known, tmp_path):
    done, diagnosis = diagnosed(known, tmp_path)
    comparisons = [warning for warning in diagnosis["warnings"] if warning["kind"] == "comparison"]
    if known.kind in ("healthy", "comparison"):
        assert (done.returncode, diagnosis["verdict"], diagnosis["root_cause"]) == (0, "healthy", None), done.stderr
        assert list(map(known.is_named_by, comparisons)) == [True] * (known.kind == "comparison"), done.stderr
        return
    assert (done.returncode, diagnosis["verdict"]) == (1, "failed"), done.stderr
    assert_root_cause(known, done, diagnosis)
    assert (diagnosis["origin"] is None) == (known.kind == "refused") == ("nothing was non-finite" in done.stderr)
    if known.kind == "slow":
        first = diagnosis["root_cause"]["chain"][0]
        assert first["early"] != first["end"] and first["early_update"] < first["end_update"]


@pytest.mark.parametrize("known", first_of_each_kind(CASES))
def test_the_origin_is_named_or_the_script_is_called_healthy(known, tmp_path):
    (done, diagnosis), script, expected = diagnosed(known, tmp_path), known.script, known.origin
    assert (done.returncode, diagnosis["verdict"]) == ((1, "failed") if expected else (0, "healthy")), done.stderr
    if expected:
        assert origin_in(diagnosis, expected) == expected, done.stderr
        assert_root_cause(known, done, diagnosis)
        assert diagnosis["runs"] == 1 or script.stem in MAY_NEED_A_SECOND_RUN, done.stderr
        assert f"{script}:{expected['line']}" in done.stderr
    else:
        assert (diagnosis["origin"], diagnosis["runs"], diagnosis["warnings"]) == (None, 1, [])
        assert (diagnosis["scaler_skips"] > 0) == ("GradScaler" in script.read_text()) == ("GradScaler" in done.stderr)


@pytest.mark.parametrize(
    ("name", "is_first"),
    [
        ("ppo_cart_cruise", True),
        ("graph_walk_agent", False),
        exhaustive("group_policy_two_graders", True),
        exhaustive("sb3_td3_wrapped_pendulum", True),
        exhaustive("prioritised_cliff_walk", False),
        exhaustive("sb3_a2c_valve_bank", False),
    ],
)
def test_a_line_behind_the_failing_operation_is_named_or_is_a_candidate(name, is_first, tmp_path):
    (known,) = (known for known in known_answers("from_reports") if known.script.stem == name)
    # A sampler's assertion takes a second run, and torch-geometric writes a file in the first.
    done, diagnosis = diagnosed(known, tmp_path, *(["--replay"] if IS_CUDA_LIKE else []))
    cause = diagnosis["root_cause"]
    assert any(map(known.is_named_by, [cause] if is_first else cause["candidates"])), done.stderr


@pytest.mark.parametrize(
    "name", ["where_leaks_gradient", *map(exhaustive, ["early_micro_batch", "frozen_adam", "old_replay_entry"])]
)
def test_a_run_that_cannot_be_repeated_gets_the_same_origin(name, tmp_path):
    ((script, expected),) = ((known.script, known.origin) for known in CASES if known.script.stem == name)
    done = nanbench("diagnose", "--out", "out", "--no-replay", "--", SCRIPT_PYTHON, WITH_NOISE, script, cwd=tmp_path)
    assert origin_in(strict_json(tmp_path / "out" / "diagnosis.json"), expected) == expected, done.stderr
