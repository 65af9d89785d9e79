"""Scenarios that wrap a command, give no `learned_score`, import their neighbours, or raise."""

import re
from pathlib import Path

import pytest

from nanbench import Command, Scenario, Variant, load_results
from nanbench.bench.packing import PackedPlugin
from nanbench.plugin.registry import Registry
from support import SCRIPT_PYTHON, nanbench
from verify_support import WALK, diff, repository, write

SCENARIO = """
from dataclasses import dataclass
from nanbench import Scenario, Variant
import {imports}

@dataclass(frozen=True)
class Config:
    budget: int = 60
    floor: float = -9.0

SCENARIO = Scenario(
    title=agent.TITLE, symptom="", config=Config(), train=agent.train,
    variants=[Variant("low", "fix", "", {{"floor": 0.001}}), Variant("high", "fix", "", {{"floor": 0.9}})],
)
"""
AGENT = """
TITLE = "{title}"

def train(config, trial):
    import torch
    weight = torch.ones((), requires_grad=True, device=trial.device)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    {statement}
    while trial.running:
        optimizer.zero_grad()
        (weight.sqrt() * torch.rand((), device=trial.device)).backward()
        optimizer.step()
        weight.data.clamp_(min=config.floor)
        trial.score(1 - abs(weight.item()))
"""


def plugin(folder, name, statement="pass", imports="agent"):
    files = {"__init__.py": SCENARIO.format(imports=imports), "agent.py": AGENT.format(title=name, statement=statement)}
    write(folder / name, files)


def traceback_named_in(text):
    file = Path(re.search(r"(?:is|are) in (\S+\.txt)", text)[1])
    content = file.read_text()
    file.unlink()
    return content


def test_each_scenario_imports_its_own_neighbours_and_they_count_as_its_source(tmp_path):
    plugin(tmp_path, "first", imports="agent, common")
    plugin(tmp_path, "second")
    write(tmp_path, {"common.py": "import deeper", "deeper.py": "", "unrelated.py": "", "first/random.py": "1 / 0"})
    first, second = (Registry([tmp_path]).get(name) for name in ("first", "second"))
    assert (first.scenario.title, second.scenario.title) == ("first", "second")
    assert {"common.py", "deeper.py"} == {name for name in PackedPlugin.of(first.source).files if "/" not in name}
    before = first.source.digest(), second.source.digest()
    write(tmp_path, {"deeper.py": "CHANGED = True", "unrelated.py": "CHANGED = True"})
    assert (first.source.digest() != before[0], second.source.digest() != before[1]) == (True, False)


@pytest.mark.slow
def test_with_no_learned_score_the_baselines_own_decides(cli, tmp_path):
    plugin(tmp_path, "walk", statement="import agent")
    assert cli("reproduce", "walk", "--scenario-path", tmp_path, "--device", "cpu", "--out", "out")[0] == 0
    assert {each.variant: each.verdict for each in load_results("out").verdicts} == {"low": "cures", "high": "stalls"}


@pytest.mark.parametrize(("verb", "code"), [("check", 1), ("reproduce", 2)])
@pytest.mark.parametrize(("statement", "error"), [("def broken(:", "SyntaxError"), ("pass\n{}[1]\nif 1:", "KeyError")])
def test_an_error_on_import_has_its_line_and_its_traceback(cli, tmp_path, verb, code, statement, error):
    plugin(tmp_path, "broken", statement)
    result, *printed = cli(verb, "broken", "--scenario-path", tmp_path)
    assert (result, f"at broken/agent.py:{8 + (error == 'KeyError')}" in "".join(printed)) == (code, True), printed
    assert re.search(f"^Traceback.*import agent.*{error}", traceback_named_in("".join(printed)), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "statement", "said"),
    [
        (["reproduce", "--device", "cpu", "--seeds", 1], "torch.nn.Linear(2, 2)(weight)", "seed 0: error at "),
        (["check", "--seeds", 1], "1 / (config.budget // 50)", "with its budget shortened to 24: error at "),
    ],
)
def test_an_error_in_training_has_its_line_and_its_traceback(cli, tmp_path, arguments, statement, said):
    plugin(tmp_path, "raises", statement)
    code, output, _ = cli(*arguments, "raises", "--scenario-path", tmp_path)
    assert (code != 0, f"{said}raises/agent.py:8 (" in output) == (True, True), output
    assert re.search(f"Traceback.*{re.escape(statement)}.*Error", traceback_named_in(output), re.DOTALL)


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"train": print}, "a Command cannot have train"),
        ({"variants": [Variant("a", "fix", "", {"folder": ".."})]}, "changes the folder, which all variants share"),
        ({"variants": [Variant("a", "fix", "", {"arguments": ["--lr", "1"]})]}, "must be one string"),
        ({"config": Command("python a.py", budget=0)}, "a positive number of updates"),
    ],
)
def test_the_contract_of_a_command_is_checked_when_it_is_defined(fields, fault):
    with pytest.raises(ValueError, match=fault):
        Scenario(**{"title": "", "symptom": "", "config": Command("python a.py"), "variants": []} | fields)


@pytest.fixture
def wrapped(cli, tmp_path):
    """A scenario that `new` has written from a command."""
    repository(tmp_path, {"train.py": WALK})
    Path("abs.diff").write_bytes(diff(tmp_path / "train.py", "weight.sqrt()", "weight.abs()"))
    options = ("--patch", "abs.diff", "--try", "high=--floor 0.9", "--score", r'score "?(\S+)', "--budget", 50)
    assert cli("new", "walk", "--dir", "my plugins", *options, "--", SCRIPT_PYTHON, "train.py")[0] == 0
    Path("abs.diff").unlink()
    return "walk", "--scenario-path", "my plugins"


def test_new_writes_a_short_scenario_of_a_command_whose_patch_can_go_stale(cli, wrapped):
    scenario = Registry([Path("my plugins")]).get("walk").scenario
    assert (scenario.config.score, [each.name for each in scenario.variants]) == (r'score "?(\S+)', ["abs", "high"])
    assert len(Path("my plugins/walk/__init__.py").read_text().splitlines()) <= 20
    Path("train.py").write_text("rewritten")
    assert [
        (code, "abs.diff does not apply" in "".join(said))
        for code, *said in (cli("check", *wrapped), cli("reproduce", *wrapped))
    ] == [(1, True), (2, True)]


@pytest.mark.slow
def test_a_scenario_of_a_command_runs_from_any_folder(wrapped, tmp_path, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    options = ("--scenario-path", tmp_path / "my plugins", "--device", "cpu", "--seeds", 3, "--out", "out")
    done = nanbench("reproduce", "walk", *options, cwd=elsewhere)
    assert done.returncode == 0, done.stderr
    assert {v.variant: v.verdict for v in load_results(elsewhere / "out").verdicts} == {
        "abs": "cures",
        "high": "stalls",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "failures"),
    [
        ("", "", []),
        ('"--floor"', '"--bound", dest="floor"', ["the contract is met"]),
        ("default=-9", "default=0.1", ["the baseline fails"]),
        ("0.2 * torch", "(0.2 + __import__('os').getpid() % 1000 / 1e4) * torch", ["equal seeds repeat"]),
    ],
)
def test_each_check_of_a_command_can_fail(wrapped, old, new, failures):
    Path("train.py").write_text(WALK.replace(old, new))
    Path("my plugins/walk/abs.diff").write_text("--- /dev/null\n+++ b/new.py\n@@ -0,0 +1 @@\n+new\n")
    done = nanbench("check", *wrapped)
    lines = done.stdout.splitlines()
    assert [line[6:].partition(":")[0] for line in lines if line.startswith("FAIL")] == failures, done.stdout
    assert (done.returncode, len(lines)) == (bool(failures), 3)
