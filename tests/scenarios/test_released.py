"""The scenarios that run a real release with a bug. `make install` fetches one, and `nanbench install all` the rest."""

import pytest

from nanbench import load_results
from nanbench.bench.plan import Request, plan
from nanbench.plugin.pins import not_installed
from nanbench_scenarios import UNSEEN
from support import ROOT, built_in, exhaustive, nanbench

PINNED = {each.name: each.scenario for each in built_in() if each.scenario.pins}
INSTALLED_BY_MAKE = "sb3_unbounded_action"


def require(name):
    if not_installed(PINNED[name].pins):
        pytest.skip(f"it needs: nanbench install {name}")


def test_each_has_its_fix_first_the_three_remedies_and_a_device():
    assert set(UNSEEN) < PINNED.keys()
    for scenario in PINNED.values():
        assert [each.remedy for each in scenario.variants] == [None, "clip", "lower_lr", "skip"]
        assert "--seed {seed} --device {device}" in scenario.config.command


@pytest.mark.slow
def test_the_old_release_fails_in_silence_and_the_users_line_is_found(tmp_path, device):
    options = ["--variants", "bounded", "--seeds", 1, "--set", "budget=60", "--device", device, "--out", tmp_path]
    done = nanbench("reproduce", INSTALLED_BY_MAKE, *options)
    assert done.returncode == 0, done.stderr
    results = load_results(tmp_path)
    failed, bounded = results.trials
    assert (failed.failed_at, failed.exception, bounded.status, bounded.updates) == (1, None, "survived", 60)
    assert results.scenarios[0].answer_key.is_a_fault(failed.root_cause.file, failed.root_cause.line)
    assert (failed.named_lines["traceback"], results.scenarios[0].developed_against) == ([], True)
    assert failed.named_lines["numpy_warning"][0] == ("stable_baselines3/common/policies.py", 366)


@pytest.mark.parametrize("name", [name for name, scenario in PINNED.items() if scenario.fault_lines])
@pytest.mark.exhaustive
def test_the_answer_key_lies_where_the_two_releases_differ(name):
    require(name)
    scenario, ((experiment,), _) = PINNED[name], plan(Request([name]))
    key = experiment.record.answer_key
    for marks, other in ((key.faults, scenario.variants[0].name), (key.fixes, "baseline")):
        for mark in marks:
            files = (pin.folder / mark.excerpt.file for pin in scenario.config_for(other, {}).pins)
            there = next(file for file in files if file.exists()).read_text()
            assert "\n".join(mark.excerpt.lines) not in there, mark.excerpt


@pytest.mark.parametrize("name", [exhaustive(name) for name in PINNED])
def test_it_passes_check(name):
    require(name)
    checked = nanbench("check", name, "--seeds", 1)
    assert (checked.returncode, checked.stdout.count("ok  ")) == (0, 3), checked.stdout


@pytest.mark.slow
def test_in_the_reference_each_baseline_fails_and_each_real_fix_holds():
    reference = load_results(ROOT / "reports" / "reference")
    verdicts = {(each.scenario, each.variant): each.verdict for each in reference.verdicts if each.device == "cpu"}
    for name, scenario in PINNED.items():
        baseline = [each for each in reference.trials if each.key[:3] == (name, "baseline", "cpu")]
        assert sum(each.status == "failed" for each in baseline) >= 0.9 * len(baseline) > 0, name
        assert verdicts[name, scenario.variants[0].name] in ("cures", "prevents"), name
