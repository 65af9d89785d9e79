"""Two real ranks on gloo, under FSDP1, FSDP2 and DeepSpeed. `make test-deepspeed` installs what the last needs."""

import os
import sys
from pathlib import Path

import pytest

import cuda_like
from benchmarks.known_answers import PROGRAMS
from nanbench.checkpoints import inspect_checkpoint
from support import SCRIPT_PYTHON, exhaustive, line_of, nanbench, strict_json

pytestmark = pytest.mark.slow
SCRIPT = PROGRAMS / "workloads" / "sharded.py"
DEEPSPEED = Path(sys.prefix) / "deepspeed"
FSDP = ["fsdp2", "fsdp1", exhaustive("fsdp1-original-parameters")]
ZERO = [exhaustive(f"deepspeed-{kind}") for kind in ("1-bf16", "2-bf16", "3-bf16", "2-fp32", "0-fp32")]
UPDATES, FIRST_BAD = 50, 9


def diagnose(folder, wrapper, fault, variables=()):
    env, is_deepspeed = {"GLOO_SOCKET_IFNAME": "lo", "HOME": str(folder), **dict(variables)}, "deepspeed" in wrapper
    if is_deepspeed:
        if not DEEPSPEED.exists():
            pytest.skip("DeepSpeed is not installed: run make test-deepspeed")
        env |= {"PYTHONPATH": os.pathsep.join(filter(None, (env.get("PYTHONPATH"), str(DEEPSPEED))))}
    command = ["diagnose", "--out", "out", "--replay", "--", SCRIPT_PYTHON, SCRIPT, wrapper, fault]
    done = nanbench(*command, cwd=folder, env=env, cold=is_deepspeed)
    diagnosis = strict_json(folder / "out" / "diagnosis.json")
    assert diagnosis["exit_code"] == (wrapper.endswith("fp16") and fault == "root"), done.stderr
    return diagnosis


@pytest.mark.parametrize("wrapper", [*FSDP, *ZERO, exhaustive("deepspeed-3-fp16")])
def test_a_sound_run_is_healthy_and_each_update_is_counted_once(tmp_path, wrapper):
    diagnosis = diagnose(tmp_path, wrapper, "none")
    assert (diagnosis["verdict"], diagnosis["updates"], diagnosis["warnings"]) == ("healthy", UPDATES, [])
    assert len(diagnosis["notes"]) == (diagnosis["scaler_skips"] > 0) == wrapper.endswith("fp16")
    assert all(norm > 0 for _, norm in diagnosis["weight_norms"])


def assert_the_root_is_named(diagnosis, is_sharded=True):
    origin, cause, line = diagnosis["origin"] or {}, diagnosis["root_cause"] or {}, line_of(SCRIPT.read_text())
    assert (diagnosis["verdict"], diagnosis["harm"]["update"]) == ("failed", FIRST_BAD), diagnosis["summary"]
    assert (origin.get("op"), origin.get("line"), origin.get("update")) == ("sqrt", line, FIRST_BAD), diagnosis
    assert (cause["line"], cause["fault"], "was 0" in cause["explanation"]) == (line, "root", True)
    assert ("last_good.pt" in diagnosis["saved"]) != is_sharded


@pytest.mark.parametrize("wrapper", [*FSDP, *ZERO])
def test_a_value_that_one_rank_makes_for_the_others_shard_is_traced_to_its_line(tmp_path, wrapper):
    assert_the_root_is_named(diagnose(tmp_path, wrapper, "root"), is_sharded=wrapper != "deepspeed-0-fp32")


@pytest.mark.exhaustive
def test_a_loss_scale_that_runs_out_is_a_failure(tmp_path):
    diagnosis = diagnose(tmp_path, "deepspeed-3-fp16", "root")
    assert (diagnosis["verdict"], diagnosis["origin"]["line"]) == ("failed", line_of(SCRIPT.read_text()))


@pytest.mark.cuda_like
def test_that_holds_in_the_cuda_like_mode(tmp_path):
    assert_the_root_is_named(diagnose(tmp_path, "fsdp2", "root", cuda_like.variables()))


@pytest.mark.parametrize("wrapper", [exhaustive("fsdp2"), exhaustive("fsdp1")])
def test_the_folder_of_shards_to_resume_from_is_named_and_the_later_one_is_poisoned(tmp_path, wrapper):
    diagnosis = diagnose(tmp_path, wrapper, "root-and-save")
    assert Path(diagnosis["resume_from"]) == tmp_path / "step_5"
    assert [inspect_checkpoint(tmp_path / f"step_{step}").verdict for step in (5, 50)] == ["clean", "poisoned"]
