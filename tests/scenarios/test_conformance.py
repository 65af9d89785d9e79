import shutil

import pytest

from nanbench import load_results
from nanbench_scenarios import CORE
from support import ROOT, built_in, exhaustive, nanbench

pytestmark = pytest.mark.slow
BUILT_IN = {each.name: each.scenario for each in built_in()}
FUNCTIONS = [name for name, scenario in BUILT_IN.items() if not scenario.pins]
# One for each adapter, and one with none.
ALWAYS_CHECKED = ("lstm_seq_len", "sb3_lone_sample", "sim_blowup", "grpo_float16")


def test_the_five_of_the_core_come_first_and_the_others_say_what_was_confirmed():
    sets = [(name in CORE, bool(scenario.upstream)) for name, scenario in BUILT_IN.items()]
    assert sets == [(True, False)] * 5 + [(False, True)] * 15


@pytest.mark.parametrize("name", [name if name in ALWAYS_CHECKED else exhaustive(name) for name in FUNCTIONS])
def test_it_passes_check(name):
    checked = nanbench("check", name, "--seeds", 1)
    assert (checked.returncode, checked.stdout.count("ok  ")) == (0, 5), checked.stdout


@pytest.mark.parametrize("name", BUILT_IN)
def test_its_page_has_the_common_outline_and_every_variant(name):
    scenario, page = BUILT_IN[name], (ROOT / "scenarios" / name / "README.md").read_text()
    headings = [line[3:] for line in page.splitlines() if line.startswith("## ")]
    assert headings == ["Symptom", "Mechanism", "Fixes", "What differs from the public report"]
    assert ("is a reconstruction" in page) == scenario.reconstruction
    assert [variant.name for variant in scenario.variants if f"`{variant.name}`" not in page] == []
    if scenario.upstream:
        assert [url for url in (scenario.source_url, *scenario.upstream.links.values()) if url not in page] == []


@pytest.mark.exhaustive
def test_the_device_audit_catches_a_tensor_left_on_the_cpu_in_a_real_scenario(tmp_path):
    copy = shutil.copytree(ROOT / "scenarios" / "lstm_seq_len", tmp_path / "careless")
    source = (copy / "stacks.py").read_text()
    careless = source.replace(
        "torch.arange(observations.shape[1], device=device)", "torch.arange(observations.shape[1])"
    )
    (copy / "stacks.py").write_text(careless)
    line = careless[: careless.index("torch.arange")].count("\n") + 1
    checked = nanbench("check", "careless", "--scenario-path", tmp_path, "--seeds", 1)
    assert f"FAIL  the device is honoured: tensors made at careless/stacks.py:{line} " in checked.stdout


def test_sac_is_skipped_on_a_torch_without_torchscript(tmp_path):
    copy = shutil.copytree(ROOT / "scenarios" / "sac_torchscript", tmp_path / "future")
    with (copy / "train.py").open("a") as source:
        source.write("\ndel torch.jit.script\n")
    done = nanbench("reproduce", "future", "--scenario-path", tmp_path, "--seeds", 1, "--out", tmp_path / "out")
    assert done.returncode == 3
    for trial in load_results(tmp_path / "out").trials:
        assert (trial.status, "has no TorchScript" in trial.reason) == ("skipped", True)
