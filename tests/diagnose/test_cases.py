"""Scripts with known answers. The origin's line ends in `# origin: OP PHASE`; a script with none is healthy.

The answers are model-labelled.
"""

import re
import sys
from pathlib import Path

import pytest

from support import nanbench, strict_json

pytestmark = pytest.mark.slow
CASES = sorted((Path(__file__).parent / "cases").glob("*.py"))
WITH_NOISE = Path(__file__).parent / "workloads" / "with_gradient_noise.py"
# Their values are born in torch or pandas, with no warning, and have been kept since before the failing iteration.
MAY_NEED_A_SECOND_RUN = {"frozen_variance_buffer", "highway_braking", "nan_batch_norm", "pandas_table"}


def known_origin(script):
    for number, line in enumerate(script.read_text().splitlines(), 1):
        if marker := re.search(r"# origin: (\S+) (\S+)$", line):
            return {"op": marker[1], "file": str(script), "line": number, "phase": marker[2]}
    return None


@pytest.mark.parametrize("script", CASES, ids=lambda script: script.stem)
def test_the_origin_is_named_or_the_script_is_called_healthy(script, tmp_path):
    done = nanbench("diagnose", "--out", "out", "--", sys.executable, script, cwd=tmp_path, env={"HOME": str(tmp_path)})
    diagnosis, expected = strict_json(tmp_path / "out" / "diagnosis.json"), known_origin(script)
    assert (done.returncode, diagnosis["verdict"]) == ((1, "failed") if expected else (0, "healthy")), done.stderr
    if expected:
        assert {key: (diagnosis["origin"] or {}).get(key) for key in expected} == expected, done.stderr
        assert diagnosis["remedy"]["fault"] is not None
        assert diagnosis["runs"] == 1 or script.stem in MAY_NEED_A_SECOND_RUN, done.stderr
        assert f"{script}:{expected['line']}" in done.stderr
    else:
        assert (diagnosis["origin"], diagnosis["runs"]) == (None, 1)
        assert (diagnosis["scaler_skips"] > 0) == ("GradScaler" in script.read_text()) == ("GradScaler" in done.stderr)


@pytest.mark.parametrize("name", ["where_leaks_gradient", "early_micro_batch", "frozen_adam", "old_replay_entry"])
def test_a_run_that_cannot_be_repeated_gets_the_same_origin(name, tmp_path):
    (script,) = (script for script in CASES if script.stem == name)
    done = nanbench("diagnose", "--out", "out", "--no-replay", "--", sys.executable, WITH_NOISE, script, cwd=tmp_path)
    origin, expected = strict_json(tmp_path / "out" / "diagnosis.json")["origin"] or {}, known_origin(script)
    assert {key: origin.get(key) for key in expected} == expected, done.stderr
