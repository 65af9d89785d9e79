"""Which parts of the harness may import which. docs/architecture.md describes the layers."""

import ast
import graphlib
import importlib
import subprocess
import sys
from collections import Counter

import pytest

from nanbench.probe.detectors.catalogue import CATALOGUE
from nanbench.probe.steps.detector import Detector
from support import ROOT

HARNESS = ROOT / "harness"
FILES = {
    ".".join(file.relative_to(HARNESS).with_suffix("").parts).removesuffix(".__init__"): file
    for file in (HARNESS / "nanbench").rglob("*.py")
}
# Each may import itself and those before it. The three fronts do not import one another.
PROBE_LAYERS = ["hooks", "source", "introspect", "follow", "trace", "steps", "detectors", "remedies", "core", "redo"]
FRONTS = ["agent", "trial", "watch"]


def imported_by(module):
    """The harness's modules that this one imports anywhere: at its top, in a function, or for type checking."""
    named = set()
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            named |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            named |= {path if (path := f"{node.module}.{alias.name}") in FILES else node.module for alias in node.names}
    return named & FILES.keys() - {"nanbench"}


def parts_used_by(package, within):
    modules = [module for module in FILES if f"{module}.".startswith(f"{package}.")]
    assert modules
    used = {name for module in modules for name in imported_by(module) if name.startswith(f"{within}.")}
    return {name.removeprefix(f"{within}.").partition(".")[0] for name in used}


def test_there_is_no_import_circle():
    order = graphlib.TopologicalSorter({module: imported_by(module) for module in FILES}).static_order()
    assert set(order) == FILES.keys()


@pytest.mark.parametrize("part", [*PROBE_LAYERS, *FRONTS])
def test_each_part_of_the_probe_imports_only_the_layers_below_it(part):
    below = PROBE_LAYERS[: PROBE_LAYERS.index(part)] if part in PROBE_LAYERS else PROBE_LAYERS
    assert parts_used_by(f"nanbench.probe.{part}", "nanbench.probe") <= {part, *below}


def test_every_file_of_the_probe_is_in_a_layer():
    assert {name.split(".")[2] for name in FILES if name.startswith("nanbench.probe.")} == {*PROBE_LAYERS, *FRONTS}


def test_the_fronts_know_no_detector():
    for front in FRONTS:
        assert "detectors" not in parts_used_by(f"nanbench.probe.{front}", "nanbench.probe")


def test_the_probe_records_and_the_analysis_explains():
    assert parts_used_by("nanbench.evidence", "nanbench") == {"evidence"}
    assert parts_used_by("nanbench.analysis", "nanbench") == {"analysis", "evidence", "results"}
    assert parts_used_by("nanbench.analysis.causes", "nanbench") == {"analysis", "evidence"}
    explaining = {
        name for name in FILES if any(".analysis." in each for each in imported_by(name)) and ".probe." in name
    }
    assert explaining == {"nanbench.probe.watch"}  # it has no parent to leave that to


def test_no_class_name_has_two_meanings():
    nodes = (node for file in FILES.values() for node in ast.parse(file.read_text()).body)
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_reading_a_checkpoint_does_not_depend_on_judging_it():
    assert parts_used_by("nanbench.checkpoints.read", "nanbench.checkpoints") == {"read"}


def test_diagnose_and_the_running_of_trials_share_only_process():
    assert "diagnose" not in parts_used_by("nanbench.bench", "nanbench")
    assert not {"bench", "verify"} & parts_used_by("nanbench.diagnose", "nanbench")
    assert not {"diagnose", "bench", "verify"} & parts_used_by("nanbench.process", "nanbench")


def test_every_detector_is_in_the_catalogue():
    for name in FILES:
        if name.startswith("nanbench.probe.detectors."):
            importlib.import_module(name)
    listed = {entry.load() for entry in CATALOGUE}
    assert listed == set(Detector.__subclasses__())


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import nanbench.probe.agent.agent, nanbench.evidence.outcome", {"numpy", "torch"}),
        ("import nanbench.cli.diagnose, nanbench.diagnose.main", {"numpy", "torch", "pydantic"}),
        ("import nanbench.diagnose.output_folder", {"torch", "networkx"}),
        ("from nanbench.probe.core import *; Probe(Ledger()).watch_numpy()", {"torch", "nanbench.analysis"}),
    ],
)
def test_the_probe_loads_no_library_before_the_script_does(code, unwanted):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    assert unwanted & set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()) == set()
