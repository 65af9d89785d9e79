import json
import subprocess
import sys
from math import inf, nan

import numpy as np
import pytest
import safetensors.torch
import torch

from nanbench.cli.main import run

# VmHWM, unlike ru_maxrss, does not start from the parent's peak.
MEASURE = """
import re, sys
from pathlib import Path
from nanbench.checkpoints import inspect_checkpoint

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024

before = peak()
assert inspect_checkpoint(sys.argv[1]).poisoned
assert "torch" not in sys.modules
print(peak() - before)
"""


@pytest.mark.parametrize(("value", "code", "verdict"), [(1.0, 0, "clean"), (1e30, 0, "suspect"), (nan, 1, "poisoned")])
def test_exit_codes(value, code, verdict, saved, capsys):
    path = saved({"weight": torch.tensor([value])})
    assert run(["inspect", str(path)]) == code
    assert capsys.readouterr().out.startswith(f"{path}: {verdict} (torch.save, 1 tensor, 1 value)\n")


def test_a_bad_file_gets_one_line_and_does_not_hide_the_others(saved, tmp_path, capsys):
    good = saved({"weight": torch.ones(1)})
    assert run(["inspect", str(tmp_path / "missing.pt"), str(good)]) == 2
    out, err = capsys.readouterr()
    assert err == f"nanbench: error: {tmp_path}/missing.pt: No such file or directory\n"
    assert f"{good}: clean" in out


def test_a_folder_in_text_and_in_strict_json(saved, tmp_path, capsys):
    good = saved({"weight": torch.ones(1)}, "1.pt")
    saved({"weight": torch.tensor([nan, inf])}, "2.pt")
    assert run(["inspect", str(tmp_path)]) == 1
    assert capsys.readouterr().out.endswith(f"last good: {good}\n")
    assert run(["inspect", "--json", str(tmp_path)]) == 1
    document = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert document["runs"][0]["last_good"] == str(good)
    (finding,) = document["checkpoints"][1]["findings"]
    assert [finding[key] for key in ("name", "nan", "posinf", "largest")] == ["weight", 1, 1, None]


def test_names_cannot_control_the_terminal_or_forge_a_line(saved, capsys):
    run(["inspect", str(saved({"\x1b[2J[red]\nx.pt: clean": torch.tensor([nan])}))])
    assert capsys.readouterr().out.splitlines()[1:] == ["  poisoned  ?[2J[red]?x.pt: clean: NaN (tensor)"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("layout", ["zip", "legacy", "numpy", "safetensors"])
@pytest.mark.slow
def test_memory_stays_below_the_largest_tensor(layout, tmp_path):
    tensors = {name: torch.zeros(2**23) for name in "abc"}
    tensors["c"][-1] = nan
    path = tmp_path / "large"
    if layout == "safetensors":
        safetensors.torch.save_file(tensors, path)
    elif layout == "numpy":
        torch.save({name: np.array(tensor.numpy()) for name, tensor in tensors.items()}, path)
    else:
        torch.save(tensors, path, _use_new_zipfile_serialization=layout == "zip")
    growth = int(subprocess.run([sys.executable, "-c", MEASURE, path], stdout=subprocess.PIPE, check=True).stdout)
    path.unlink()
    assert growth < tensors["c"].nbytes
