import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgpack
import numpy as np
import pytest

from nanbench.checkpoints import inspect_checkpoint, survey_paths
from nanbench.errors import InputError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, home = tmp_path_factory.mktemp("runs"), tmp_path_factory.mktemp("home")
    offline = {"HOME": str(home), "RAY_ENABLE_AUTO_CONNECT": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    script = Path(__file__).with_name("save_rllib_checkpoints.py")
    subprocess.run([sys.executable, script, folder], env=os.environ | offline, check=True)
    return folder


@pytest.mark.parametrize("stack", ["new", "old"])
def test_a_healthy_checkpoint_has_no_findings(stack, runs):
    checkpoint = inspect_checkpoint(runs / stack / "checkpoint_000009")
    assert (checkpoint.format, checkpoint.findings) == ("RLlib", ())


def test_the_new_stack_s_frozen_weight_is_named_from_another_file(runs):
    checkpoint = inspect_checkpoint(runs / "new/checkpoint_000010")
    assert [(f.kind, f.parameter) for f in checkpoint.findings] == [("frozen", "pi.net.mlp.0.weight")]
    assert checkpoint.poisoned


@pytest.mark.parametrize("trust", [False, True])
def test_the_old_stack_s_weights_and_packed_filter_statistics(trust, runs, kinds):
    found = kinds(runs / "old/checkpoint_000010", trust=trust)
    assert found["policies/default_policy/policy_state.pkl:weights._logits._model.0.bias"] == "poisoned"
    assert {kind for name, kind in found.items() if name.endswith("mean_array")} == {"poisoned"}


def test_each_run_has_its_own_last_good_checkpoint(runs):
    last_good = [run.last_good for run in survey_paths([runs]).runs]
    assert last_good == [runs / "new/checkpoint_000009", runs / "old/checkpoint_000009"]


def test_a_checkpoint_that_was_not_written_to_the_end(runs, tmp_path):
    folder = shutil.copytree(runs / "new/checkpoint_000009", tmp_path / "copy")
    (weights,) = folder.rglob("default_policy/module_state.pkl")
    weights.write_bytes(weights.read_bytes()[:300])
    with pytest.raises(InputError, match=r"module_state\.pkl: truncated"):
        inspect_checkpoint(folder)
    weights.unlink()
    with pytest.raises(InputError, match="incomplete"):
        inspect_checkpoint(folder)


def test_msgpack_state(tmp_path, kinds):
    bias = np.array([1, np.nan], "<f4")
    packed = {b"nd": True, b"type": "<f4", b"kind": b"", b"shape": bias.shape, b"data": bias.tobytes()}
    (tmp_path / "rllib_checkpoint.json").write_text("{}")
    (tmp_path / "module_state.msgpack").write_bytes(msgpack.packb({"pi.bias": packed}))
    assert kinds(tmp_path) == {"module_state.msgpack:pi.bias": "poisoned"}
