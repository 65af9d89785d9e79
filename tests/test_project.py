"""Packaging, and the rules of the architecture."""

import ast
import os
import re
import subprocess
import sys
import zipfile

import pytest

import nanbench
from support import ROOT, build_wheel, results, saved, trials
from support import nanbench as command

HARNESS = ROOT / "harness" / "nanbench"
SCENARIOS = sorted(init.parent for init in (ROOT / "scenarios").glob("*/__init__.py"))


def imports(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"torch", "ray", "numpy", "scipy", "pydantic"}),
        (["list"], {"torch", "ray", "numpy", "scipy"}),
        (["report", "run", "--csv", "trials.csv"], {"torch", "ray", "nanbench_scenarios"}),
        (["history", "run", "--out", "history"], {"torch", "ray", "nanbench_scenarios"}),
    ],
)
@pytest.mark.slow
def test_commands_import_only_what_they_need(tmp_path, arguments, unwanted):
    saved(tmp_path / "run", results(trials("baseline", [5, 6, 7])))
    code = f"import sys; from nanbench.cli.main import run; assert run({arguments}) == 0; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert unwanted & set(done.stdout.splitlines()[-1].split()) == set()


@pytest.mark.parametrize(
    ("room", "libraries"), [("probe", {"numpy", "torch"}), ("evidence", set()), ("analysis/causes", {"networkx"})]
)
def test_what_runs_inside_training_needs_only_numpy_torch_and_what_torch_brings(room, libraries):
    used = {name.partition(".")[0] for name in imports(HARNESS / room)}
    assert used - sys.stdlib_module_names == {"nanbench", *libraries}


def test_scenarios_use_only_the_public_api():
    used = {name for folder in SCENARIOS for name in imports(folder) if name.startswith("nanbench")}
    assert used == {"nanbench", *(f"nanbench.adapters.{library}" for library in ("rllib", "rsl_rl", "sb3"))}


def test_the_harness_never_names_a_scenario():
    text = "".join(file.read_text() for pattern in ("*.py", "*.html") for file in HARNESS.rglob(pattern))
    assert [folder.name for folder in SCENARIOS if folder.name in text] == []


def test_every_public_name_loads():
    assert all(getattr(nanbench, name).__name__ == name for name in dir(nanbench))


@pytest.mark.slow
def test_a_wheel_works_from_any_folder(tmp_path):
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {path.name for path in (tmp_path / "site").iterdir() if "dist-info" not in path.name} == {
        "nanbench",
        "nanbench_scenarios",
    }
    arguments = ["a3c_shared_adam", "--variants", "baseline", "--seeds", "1", "--set", "budget=4", "--device", "cpu"]
    # PYTHONPATH comes before the editable install.
    site = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "site"), "PYTHONDONTWRITEBYTECODE": ""}}
    done = command("reproduce", *arguments, "--out", "out", **site)
    assert (done.returncode, ": survived" in done.stderr) == (1, True), done.stderr
    assert "A3C whose action values" in (tmp_path / "out" / "index.html").read_text()
    wanted = (file.relative_to(ROOT / "scenarios") for folder in SCENARIOS for file in folder.glob("*.*"))
    assert [file for file in wanted if not (tmp_path / "site" / "nanbench_scenarios" / file).exists()] == []
    assert list((tmp_path / "site" / "nanbench_scenarios" / "a3c_shared_adam").glob("__pycache__/train.*"))


def planned_by_make(*arguments):
    variables = {name: value for name, value in os.environ.items() if name == "PATH"}
    command = ["make", "--dry-run", "--always-make", *arguments]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nightly"], ["nightly"]),
        (["nightly", "SCENARIO=x", "DEVICE=cpu"], ["nightly", "x", "--cpu-only"]),
        (["reproduce"], ["reproduce", "ppo_logstd", "--device", "all"]),
    ],
)
def test_make_passes_on_the_scenario_that_it_is_given(arguments, words):
    assert planned_by_make(*arguments).splitlines()[-1].split()[1:] == words


@pytest.mark.parametrize("target", ["nightly", "reproduce"])
def test_on_the_latest_stack_the_newest_torch_is_installed_last(target):
    assert planned_by_make(target, "STACK=latest").rpartition("pip install")[2].split()[2:4] == ["--upgrade", "torch"]


def test_every_install_takes_the_build_of_torch_that_is_asked_for():
    planned = planned_by_make("install", "test-python", "TORCH_BUILD=cpu")
    assert planned.count("pip install") == planned.count("pip install --torch-backend cpu") >= 4


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in (each for pattern in ("*.md", "docs/*.md", "scenarios/*/*.md") for each in ROOT.glob(pattern)):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
                broken.append((str(page.relative_to(ROOT)), path, anchor))
    assert broken == []
