"""Scenarios that pin packages, with two releases of a library that pip takes from a folder of wheels."""

import dataclasses
import importlib.util
import shlex
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanbench import Command, InputError, Scenario, Variant, load_results
from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import Request, plan
from nanbench.cli.needed import needed_pins
from nanbench.plugin.pins import Pin, not_installed, pins_in
from support import ROOT, nanbench, run_trial

LIBRARY = """import numpy as np
import torch

def spread(values):
    return (values * 0).square().sum(){guard}.sqrt()

def check(weights):
    np.log(np.zeros(1))
    torch.distributions.Normal(weights, 1.0)
"""
FAULT, WARNING, ERROR = 5, 8, 9
DRIVER = """import torch, squash
weights = torch.ones(2, requires_grad=True)
for step in range(30):
    loss = weights.square().sum() + (squash.spread(weights) if step == 5 else 0)
    loss.backward()
    weights.data -= 0.01 * weights.grad
    weights.grad = None
    if step == 8:
        squash.check(weights)
"""
DECLARATION = """
from nanbench import Command, Scenario, Variant

SCENARIO = Scenario(
    title="It broke", symptom="", config=Command("env PYTHONPATH=. python train.py", packages=("Squash == 1.0",)),
    variants=[Variant("upgrade", "fix", "Upgrade", {"packages": ("squash==1.1",)})],
    fault_lines=("squash/__init__.py:5",), fix_lines=("squash/__init__.py:5",),
)
"""


def write_wheel(folder, version, guard):
    info = f"squash-{version}.dist-info"
    with zipfile.ZipFile(folder / f"squash-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("squash/__init__.py", LIBRARY.format(guard=guard))
        metadata = f"Metadata-Version: 2.1\nName: squash\nVersion: {version}\nRequires-Dist: torch==1.0\n"
        wheel.writestr(f"{info}/METADATA", metadata)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder with the scenario `broke`, an empty cache, and no index but a folder of wheels."""
    (wheels := tmp_path / "wheels").mkdir()
    write_wheel(wheels, "1.0", "")
    write_wheel(wheels, "1.1", ".add(1e-8)")
    for name, value in {"XDG_CACHE_HOME": tmp_path / "a cache", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": wheels}.items():
        monkeypatch.setenv(name, str(value))
    (folder := tmp_path / "own" / "broke").mkdir(parents=True)
    (folder / "__init__.py").write_text(DECLARATION)
    (folder / "train.py").write_text(DRIVER)
    return folder.parent


def put_in_the_cache(*versions):
    for pin in (Pin("squash", version) for version in versions):
        (pin.folder / "squash").mkdir(parents=True)
        (pin.folder / "squash" / "__init__.py").write_text(LIBRARY.format(guard=""))


@pytest.mark.slow
def test_a_pinned_scenario_is_listed_with_its_command_and_then_runs_each_variant_on_its_own_release(home, tmp_path):
    listed = nanbench("list", "--scenario-path", home).stdout
    (line,) = (each for each in listed.splitlines() if each.startswith("Not available: broke"))
    refused = nanbench("reproduce", "broke", "--scenario-path", home)
    assert (refused.returncode, line.partition("Run: ")[2] in refused.stderr) == (2, True)
    assert not (tmp_path / "a cache" / "nanbench").exists()

    subprocess.run(shlex.split(line.partition("Run: ")[2]), check=True)
    assert importlib.util.find_spec("squash") is None
    assert {each.name for each in Pin("squash", "1.0").folder.iterdir()} == {"squash", "squash-1.0.dist-info"}

    options = ["--scenario-path", home, "--seeds", 1, "--device", "cpu", "--out", tmp_path / "out"]
    done = nanbench("reproduce", "broke", *options, env={"PATH": "/usr/bin:/bin"})
    results = load_results(tmp_path / "out")
    failed, upgraded = results.trials
    assert (failed.failed_at, upgraded.status) == (6, "survived"), done.stderr
    file, key = "squash/__init__.py", results.scenarios[0].answer_key
    assert [".add(1e-8)" in each.code for each in (*key.faults, *key.fixes)] == [False, True]
    assert key.is_a_fault(failed.root_cause.file, failed.root_cause.line)
    assert failed.named_lines == {
        "traceback": [(file, ERROR), ("train.py", 9)],
        "numpy_warning": [(file, WARNING)],
        "detect_anomaly": [(file, FAULT), ("train.py", 4)],
    }
    assert not results.scenarios[0].developed_against
    assert "from <code>squash==1.0</code> to <code>squash==1.1</code>" in (tmp_path / "out" / "index.html").read_text()


@pytest.mark.slow
def test_a_release_that_cannot_be_had_leaves_nothing_behind_and_the_others_are_installed(home):
    done = nanbench("install", "squash==9", "squash==1.0")
    assert (done.returncode, "cannot install squash==9. pip said:" in done.stderr) == (3, True)
    assert not_installed(pins_in(["squash==9"]) + pins_in(["squash==1.0"])) == [Pin("squash", "9")]


@pytest.mark.slow
def test_a_release_is_installed_once_however_many_ask_at_the_same_time(home, tmp_path):
    pin = Pin("squash", "1.0")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(Pin.install, [pin, pin]))
    for wheel in (tmp_path / "wheels").iterdir():
        wheel.unlink()
    pin.install()
    assert (pin.folder / "squash" / "__init__.py").read_text() == LIBRARY.format(guard="")


@pytest.mark.slow
def test_a_trial_whose_release_has_gone_is_an_error_and_installs_nothing(home):
    put_in_the_cache("1.0", "1.1")
    (experiment,), _ = plan(Request(["broke"], scenario_paths=[home]))
    (folder := Pin("squash", "1.0").folder).rename(folder.with_name("moved"))
    with Launcher(None) as launcher:
        trial = run_trial(experiment.record, experiment.job(), launcher.run)
    assert (trial.status, trial.reason.endswith("install squash==1.0"), folder.exists()) == ("error", True, False)


def test_a_release_that_is_set_must_be_installed_and_has_no_answer_key(home):
    put_in_the_cache("1.0", "1.1")
    request = Request(["broke"], scenario_paths=[home], assignments=["packages=squash==0.9"])
    with pytest.raises(InputError, match=r"install squash==0\.9$"):
        plan(request)
    put_in_the_cache("0.9")
    (experiment,), _ = plan(request)
    assert (experiment.record.packages, experiment.record.answer_key.faults) == (["squash==0.9"], [])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("squash/other.py:5", "none of the pinned"),
        ("squash/__init__.py:3", "no statement"),
        ("squash/__init__.py:99", "no statement"),
    ],
)
def test_an_answer_key_that_names_no_statement_is_refused(home, line, words):
    put_in_the_cache("1.0", "1.1")
    (home / "broke" / "__init__.py").write_text(DECLARATION.replace("squash/__init__.py:5", line, 1))
    with pytest.raises(InputError, match=words):
        plan(Request(["broke"], scenario_paths=[home]))


@pytest.mark.parametrize(
    ("packages", "words"),
    [
        ("gym==0.23.1", "must be a tuple"),
        *(((text,), "name==version") for text in ("gym", "gym>=1", "gym==1.*", "gym[box2d]==1", "gym=1", "--pre", "")),
        (("gym @ https://example.org/gym.zip",), "name==version"),
        (("gym==1; python_version<'3'",), "name==version"),
        (("Torch==2.3.0",), "torch cannot be pinned"),
        (("gym==1", "Gym==2"), "gym is pinned at two versions"),
    ],
)
def test_anything_but_one_exact_release_is_refused(packages, words):
    with pytest.raises(ValueError, match=words):
        Command("python train.py", packages=packages)
    with pytest.raises(ValueError, match=words):
        Scenario(
            title="",
            symptom="",
            config=Command("python a.py"),
            variants=[Variant("v", "fix", "", {"packages": packages})],
        )


@pytest.mark.parametrize("lines", ["a/b.py:3", ("a/b.py",), ("../b.py:3",), ("/etc/b.py:3",), ("a/b.py:0",)])
def test_a_line_of_a_package_is_a_relative_file_and_a_number(lines):
    with pytest.raises(ValueError, match="fault_lines"):
        Scenario(title="", symptom="", config=Command("python a.py"), variants=[], fault_lines=lines)


RELEASES = st.dictionaries(st.sampled_from(["a", "b-c", "d"]), st.sampled_from(["1", "1.2.post3", "2rc1"]))


@given(RELEASES, RELEASES.filter(bool), st.sampled_from(["{}=={}", " {} == {} "]))
def test_a_variants_pins_replace_those_of_their_name_however_it_is_spelled(own, changed, form):
    typed = tuple(form.format(name.upper().replace("-", "_"), version) for name, version in changed.items())
    config = Command("python a.py", packages=tuple(map("==".join, own.items())))
    scenario = Scenario(title="", symptom="", config=config, variants=[Variant("v", "fix", "", {"packages": typed})])
    assert dict(scenario.config_for("v", {}).pins) == own | changed
    assert set(scenario.pins) == {*own.items(), *changed.items()}
    assert dataclasses.replace(scenario.config_for("v", {}), packages=config.packages) == config


def test_make_is_told_only_the_pins_that_are_needed(home):
    assert needed_pins(["ppo_logstd", "a_typo"]) == []
    assert "tianshou==0.4.11" in needed_pins(["Tianshou-PPO-adv"])
    assert set(needed_pins(["tianshou_ppo_adv"])) < set(needed_pins(["all"]))


def test_the_parts_of_a_night_have_every_scenario_once_whether_it_is_installed_or_not(home):
    parts = [plan(Request(["all"], part=(number, 4))) for number in (1, 2, 3, 4)]
    names = [[each.plugin.name for each in loaded] + [each.name for each in broken] for loaded, broken in parts]
    every = [init.parent.name for init in (ROOT / "scenarios").glob("*/__init__.py")]
    assert (sorted(name for part in names for name in part), list(map(len, names))) == (sorted(every), [5] * 4)


@pytest.mark.parametrize("part", ["0/4", "5/4", "2", "a/b", "1/0", "30/30"])
def test_a_part_that_does_not_exist_is_refused(part):
    done = nanbench("nightly", "--cpu-only", "--part", part, cwd=ROOT)
    assert (done.returncode, "--part" in done.stderr) == (2, True)
