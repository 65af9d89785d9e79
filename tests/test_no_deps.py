"""`nanbench.watch()` after `pip install --no-deps`, beside only torch, numpy and what torch itself needs."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import SCRIPT_PYTHON, build_wheel, empty_environment

LIST_FOLDERS = """
import re
from importlib import metadata
wanted = ["torch", "numpy"]
for name in wanted:
    for found in metadata.distributions(name=name):
        needs = (re.match(r"[\\w.-]+", need)[0] for need in found.requires or () if "extra ==" not in need)
        wanted += [need for need in needs if need not in wanted]
        print(*{found.locate_file(file.parts[0]) for file in found.files if file.parts[0] != ".."}, sep="\\n")
"""
WATCH = """
import importlib.util, torch, nanbench
assert not any(map(importlib.util.find_spec, ["click", "gymnasium", "psutil", "pydantic", "ray", "rich", "scipy"]))
weights = torch.ones(2, requires_grad=True)
optimizer = torch.optim.Adam([weights])
for trace in (False, True):
    try:
        with nanbench.watch(trace):
            for step in range(30):
                optimizer.zero_grad()
                (weights * (step != 20)).sqrt().sum().backward()
                optimizer.step()
    except nanbench.NonFiniteError as error:
        print(error.harm.moment.update, error.harm.origin and error.harm.origin.op, weights.isfinite().all().item())
"""


@pytest.mark.slow
def test_watch_needs_none_of_nanbenchs_other_dependencies(tmp_path):
    python, site = empty_environment(tmp_path / "theirs", SCRIPT_PYTHON)
    for folder in set(subprocess.check_output([SCRIPT_PYTHON, "-c", LIST_FOLDERS], text=True).splitlines()):
        (site / Path(folder).name).symlink_to(folder)
    install = ["install", "--quiet", "--no-index", "--no-deps", "--ignore-requires-python", build_wheel(tmp_path)]
    subprocess.run([sys.executable, "-m", "pip", *install, "--target", site], check=True)
    (tmp_path / "train.py").write_text(WATCH)
    done = subprocess.run([python, "-E", "train.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout == "21 None True\n21 sqrt True\n", done.stderr
