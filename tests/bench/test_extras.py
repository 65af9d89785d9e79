"""Scenarios whose libraries are not installed, in an environment that has everything else."""

import re
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nanbench import load_results
from nanbench.plugin import extras
from nanbench.plugin.registry import Registry
from support import ROOT, built_in, empty_environment

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
HIDDEN = re.compile(r"(rsl_rl|mujoco|trl)\b|rsl_rl_lib-")


@pytest.fixture(scope="module")
def without_extras(tmp_path_factory):
    """Runs a module in a Python that has links to all that is installed here, but for rsl_rl, MuJoCo and TRL."""
    python, site = empty_environment(tmp_path_factory.mktemp("without extras"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not HIDDEN.match(entry.name):
            (site / entry.name).symlink_to(entry)

    def run(*arguments):
        return subprocess.run([python, "-m", *map(str, arguments)], capture_output=True, text=True, check=False)

    run.python = python
    return run


def test_every_requirement_of_a_scenario_comes_with_nanbench_or_an_extra_and_is_pinned():
    always = {canonicalize_name(Requirement(line).name) for line in PROJECT["dependencies"]}
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned = {canonicalize_name(line.partition("==")[0]) for line in lines}
    (everything,) = map(Requirement, PROJECT["optional-dependencies"]["all"])
    for plugin in Registry().everything()[0]:
        for name in plugin.scenario.requires:
            assert name in pinned
            assert name in always if plugin.source.is_core else extras.extra_with(name) in everything.extras


def test_a_library_that_no_extra_brings_is_installed_by_its_own_name():
    assert extras.install_command(["TRL", "other", "transformers"]).endswith(" install 'nanbench[trl]' other")


@pytest.mark.slow
def test_a_scenario_is_listed_with_the_command_that_installs_what_it_lacks(without_extras):
    command = f"'{without_extras.python}' -m pip install 'nanbench[rsl-rl,mujoco]'"
    listed, refused = without_extras("nanbench", "list"), without_extras("nanbench", "reproduce", "sim_blowup")
    assert (listed.returncode, listed.stdout.count("-m pip install"), "Physics that" in listed.stdout) == (0, 3, True)
    assert (command in listed.stdout, refused.returncode, command in refused.stderr) == (True, 2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "needed"),
    [("ppo_logstd", ""), ("a_typo", ""), ("Sim-Blowup ppo_logstd", "mujoco,rsl-rl"), ("all", "mujoco,rsl-rl,trl")],
)
def test_make_is_told_only_the_extras_that_are_needed(without_extras, names, needed):
    assert without_extras("nanbench.cli.needed", "extras", *names.split()).stdout == f"{needed}\n"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_reproduce_all_runs_the_rest(without_extras, tmp_path, tmp_path_factory, monkeypatch):
    options = ["--variants", "baseline", "--seeds", 1, "--set", "budget=1", "--device", "cpu", "--out", tmp_path]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    done = without_extras("nanbench", "reproduce", "all", *options)
    results, pinned = load_results(tmp_path), {each.name for each in built_in() if each.scenario.pins}
    assert set(results.unavailable) == {"grpo_float16", "rsl_negative_std", "sim_blowup", *pinned}
    assert [trial.usable for trial in results.trials] == [True] * 8, done.stderr
