import dataclasses
import shutil
import subprocess
import sys

import pytest

from nanbench import Scenario, Variant, load_results
from nanbench.plugin.registry import Registry
from support import PLUGINS, ROOT, nanbench

pytestmark = pytest.mark.slow


def write(folder, name, source):
    (folder / name).mkdir(parents=True)
    (folder / name / "__init__.py").write_text(source)


def toy_with(folder, name, old, new):
    source = (PLUGINS / "toy" / "__init__.py").read_text()
    assert old in source
    write(folder, name, source.replace(old, new))


def test_a_broken_plugin_is_listed_with_its_reason_and_stops_no_other(cli, tmp_path):
    write(tmp_path, "typo", "def broken(:")
    write(tmp_path, "needy", "import a_library_that_is_absent")
    write(tmp_path, "quitter", "raise SystemExit('bye')")
    write(tmp_path, "empty", "")
    toy_with(tmp_path, "declared", "aftermath=3", "requires=('an-absent-package',)")
    toy_with(tmp_path, "PPO-logstd", "A toy", "An impostor")
    toy_with(tmp_path, "fine", "A toy", "[bold]Mine[/bold]")
    code, output, _ = cli("list", "--scenario-path", tmp_path)
    assert code == 0
    assert "[bold]Mine[/bold]" in output
    assert "PPO with an unbounded log_std" in output
    reasons = dict(
        line.removeprefix("Not available: ").split(" (path): ") for line in output.splitlines() if " (path): " in line
    )
    expected = {
        "typo": "SyntaxError",
        "needy": "a_library_that_is_absent",
        "quitter": "bye",
        "empty": "does not define SCENARIO",
        "declared": "needs an-absent-package",
        "PPO-logstd": "repeats the name",
    }
    assert {name: part in reasons[name] for name, part in expected.items()} == dict.fromkeys(expected, True)
    others = [line for line in output.splitlines() if line.startswith("Not available") and " (path): " not in line]
    assert [line for line in others if "nanbench install" not in line] == []
    assert cli("reproduce", "needy", "--scenario-path", tmp_path)[0] == 2
    assert cli("check", "needy", "--scenario-path", tmp_path)[0] == 1


@pytest.mark.parametrize(
    ("variant", "fault"),
    [
        (Variant("baseline", "fix", "", {"lr": 1}), "repeats a name"),
        (Variant("a/b", "fix", "", {"lr": 1}), "must be named"),
        (Variant("same", "fix", "", {}), "changes nothing"),
        (Variant("typo", "fix", "", {"rl": 1}), "which the config does not have"),
        (Variant("longer", "fix", "", {"budget": 9}), "changes the budget"),
        (Variant("odd", "cure", "", {"lr": 1}), "needs the role"),
    ],
)
def test_the_contract_is_checked_when_a_scenario_is_defined(variant, fault):
    config = Registry().get("ppo_logstd").scenario.config
    with pytest.raises(ValueError, match=fault):
        Scenario(title="", symptom="", config=config, train="train:train", variants=[variant], learned_score=0)


def test_a_source_url_must_be_a_web_address():
    with pytest.raises(ValueError, match="source_url must start with https://"):
        dataclasses.replace(Registry().get("ppo_logstd").scenario, source_url="example.org/question")


def test_a_new_scenario_passes_check_fails_and_has_a_cure(tmp_path):
    assert nanbench("new", "My-Bandit", "--dir", "my plugins", cwd=tmp_path).returncode == 0
    assert nanbench("new", "my_bandit", "--dir", "my plugins", cwd=tmp_path).returncode == 2
    where = ("my_bandit", "--scenario-path", "my plugins")
    checked = nanbench("check", *where, cwd=tmp_path)
    assert (checked.returncode, checked.stdout.count("ok  ")) == (0, 5), checked.stdout
    assert nanbench("reproduce", *where, "--device", "cpu", "--out", "out", cwd=tmp_path).returncode == 0
    assert {v.variant: v.verdict for v in load_results(tmp_path / "out").verdicts} == {
        "log_softmax": "cures",
        "grad_clip": "no_effect",
    }
    page = (tmp_path / "out" / "index.html").read_text()
    assert ("agrees with the marked line" in page, "log_softmax(" in page.partition("<ins")[2][:99]) == (True, True)


@pytest.mark.parametrize(
    ("old", "new", "failures"),
    [
        ("bounded: bool = False", "bounded: bool = True", ["the baseline fails"]),
        ('quirk: str = ""', 'quirk: str = "unseeded"', ["equal seeds repeat", "watching changes nothing"]),
        ('quirk: str = ""', 'quirk: str = "meddle"', ["watching changes nothing"]),
        ('quirk: str = ""', 'quirk: str = "stray"', ["the device is honoured"]),
        ('prevents("slow")', 'prevents("slwo")', ["the contract is met"]),
    ],
)
def test_each_check_can_fail(tmp_path, old, new, failures):
    toy_with(tmp_path, "faulty", old, new)
    checked = nanbench("check", "faulty", "--scenario-path", tmp_path)
    assert checked.returncode == 1
    assert [line[6:].partition(":")[0] for line in checked.stdout.splitlines() if line.startswith("FAIL")] == failures


def test_the_guides_example_works_when_installed_by_entry_point(tmp_path):
    package = shutil.copytree(ROOT / "examples" / "sb3_plugin", tmp_path / "package")
    offline = ("--quiet", "--no-deps", "--no-build-isolation", "--no-index")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", package], check=True
    )
    shutil.rmtree(package)
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "site")}}
    assert "entry point" in nanbench("list", **outside).stdout
    checked = nanbench("check", "clipped-log-reward", "--seeds", 1, **outside)
    assert checked.returncode == 0, checked.stdout
    nanbench("reproduce", "clipped_log_reward", "--device", "cpu", "--seeds", 3, "--out", "out", **outside)
    run = load_results(tmp_path / "out")
    assert {v.variant: v.verdict for v in run.verdicts} == {"floor_the_error": "cures", "grad_clip_0.05": "no_effect"}
    origins = {(t.origin.op, t.origin.phase, t.origin.code) for t in run.trials if t.variant == "baseline"}
    assert origins == {("numpy.log", "env", "reward = -np.log(1 - action[0] + self.error_floor)")}
    assert run.scenarios[0].findings["cpu"].claims[0].result == "confirmed"
