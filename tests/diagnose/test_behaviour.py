"""The script must behave as usual, and the verdict must be honest when things go otherwise."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from markupsafe import Markup

from support import FAULTY_LINE, TRAIN, diagnose, nanbench, strict_json

pytestmark = pytest.mark.slow
WORKLOAD = Path(__file__).parent / "workloads" / "ppo.py"


def test_the_functions_that_are_wrapped_still_pickle(tmp_path):
    source = "import numpy, pickle, random\nfor f in (random.seed, numpy.random.default_rng, torch.manual_seed):"
    source += "\n    assert pickle.loads(pickle.dumps(f)) is f\ntrain(-1)"
    assert diagnose(tmp_path, source)[1]["verdict"] == "healthy"


def test_the_seed_repeats_the_random_numbers_of_a_forked_worker(tmp_path):
    (tmp_path / "work.py").write_text("import os, random\nos.fork() and os.wait()\nprint(random.random())")
    command = ("diagnose", "--seed", 3, "--out", "out", "--", sys.executable, "work.py")
    first, second = (nanbench(*command, cwd=tmp_path).stdout.split() for _ in range(2))
    assert (first, len(set(first))) == (second, 2)


def test_output_arguments_and_input_are_as_usual(tmp_path):
    source = (
        "import sys\nprint(sys.argv[1:])\nprint('oops', file=sys.stderr)\ntrain(int(sys.stdin.read()))\nprint('end')"
    )
    done, diagnosis = diagnose(tmp_path, source, arguments=["--out", "a b", "--help"], input="70\n")
    assert (done.stdout, done.stderr.count("oops")) == ("['--out', 'a b', '--help']\nend\n", 1)
    assert done.stderr.index("oops") < done.stderr.index("nanbench: failed")
    assert (diagnosis["origin"]["line"], diagnosis["harm"]["update"], diagnosis["runs"]) == (FAULTY_LINE, 71, 1)
    assert diagnosis["remedy"]["scenarios"] == ["lstm_seq_len"]


def test_a_package_with_spaces_in_its_path_in_an_environment_without_nanbench(tmp_path):
    venv.create(tmp_path / "other env")
    python = tmp_path / "other env" / "bin" / "python"
    (site,) = (tmp_path / "other env").glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.name.lower().startswith(("torch", "functorch", "numpy", "typing_ext", "sympy", "mpmath", "nvidia")):
            (site / entry.name).symlink_to(entry)
    (site / "sitecustomize.py").write_text("import builtins; builtins.customised = True")
    assert subprocess.run([python, "-c", "import nanbench"], capture_output=True, check=False).returncode == 1
    package = tmp_path / "my project" / "agent"
    package.mkdir(parents=True)
    (package / "learn.py").write_text(TRAIN)
    (package / "__main__.py").write_text("from .learn import train\nassert customised\ntrain(50)")
    done = nanbench("diagnose", "--out", tmp_path / "the report", python, "-m", "agent", cwd=package.parent)
    origin = strict_json(tmp_path / "the report" / "diagnosis.json")["origin"]
    assert (done.returncode, origin["file"], origin["line"]) == (1, str(package / "learn.py"), FAULTY_LINE)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("train(-1)\nopen('/nowhere/inf/nan.txt')", "FileNotFoundError"),
        (
            "mask = torch.full((2,), -torch.inf)\ntrain(-1)\nmask @ torch.ones(3)",
            "something other than a non-finite value",
        ),
        ("train(-1)\nraise SystemExit(7)", "exited with code 7"),
        ("import os\ntrain(-1)\nos.kill(os.getpid(), 9)", "signal 9"),
        ("print('no training')", "nothing to judge"),
    ],
)
def test_another_ending_is_inconclusive_and_says_what_it_was(tmp_path, source, said):
    done, diagnosis = diagnose(tmp_path, source)
    assert (done.returncode, diagnosis["verdict"], diagnosis["origin"], diagnosis["runs"]) == (
        3,
        "inconclusive",
        None,
        1,
    )
    assert said in diagnosis["summary"]


def test_a_fault_in_the_detectors_leaves_the_script_running_and_is_not_called_healthy(tmp_path):
    source = "train(-1)\ntorch.Tensor.vdot = None\ntrain(-1)\nprint('end')"
    done, diagnosis = diagnose(tmp_path, source)
    assert (done.stdout, diagnosis["verdict"]) == ("end\n", "inconclusive")
    assert "Watching stopped after 99 updates" in done.stderr


def test_names_and_messages_that_are_not_utf8_are_stored_escaped(tmp_path):
    script = tmp_path / os.fsdecode(b"caf\xe9.py")
    script.write_text(TRAIN + "train(5)\nraise ValueError(__file__)")
    command = ("diagnose", "--out", "out", "--", sys.executable, script)
    done = nanbench(*command, cwd=tmp_path, errors="replace")
    diagnosis, shown = strict_json(tmp_path / "out" / "diagnosis.json"), f"{tmp_path}/caf\\udce9.py"
    assert (done.returncode, diagnosis["origin"]["file"], diagnosis["exception"]["message"]) == (1, shown, shown)
    assert shown in (tmp_path / "out" / "index.html").read_text()


def test_the_command_that_repeats_a_diagnosis_keeps_its_options(tmp_path):
    diagnose(tmp_path, "train(-1)", "--trace-from", "90", "--stop", "--seed", "3")
    text = Markup((tmp_path / "out" / "index.html").read_text()).striptags()
    assert "diagnose --seed 3 --trace-from 90 --stop -- " in text


def test_a_python_that_cannot_be_watched_is_not_called_healthy(tmp_path):
    done = nanbench("diagnose", "--", sys.executable, "-I", "-c", "pass", cwd=tmp_path)
    assert (done.returncode, "Nothing was watched" in done.stderr) == (3, True)


def test_stop_ends_a_script_that_would_go_on_for_ever(tmp_path):
    done, diagnosis = diagnose(tmp_path, "train(5, steps=10**12)", "--stop")
    assert (done.returncode, diagnosis["exit_code"], diagnosis["origin"]["line"]) == (1, None, FAULTY_LINE)


def test_stop_ends_a_command_that_outlives_the_process_that_failed(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("NANBENCH_WAITS", "grace=0.2")
    (tmp_path / "train.py").write_text(TRAIN + "train(-1)\ntorch.distributions.Normal(0, torch.tensor(-1.0).sqrt())")
    code, _, errors = cli("diagnose", "--stop", "--", "sh", "-c", f"{sys.executable} train.py; sleep 6000")
    assert (code, "a non-finite value stopped the run" in errors) == (1, True)


def test_a_healthy_run_ends_with_identical_weights(tmp_path):
    command = [sys.executable, WORKLOAD, "small", "3"]
    plain = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    watched = nanbench("diagnose", "--", *command, cwd=tmp_path)
    assert plain.startswith("weights_hash")
    assert (watched.returncode, watched.stdout.splitlines()[0]) == (0, plain.splitlines()[0])


def test_the_report_shows_the_line_as_text_and_fits_a_phone(tmp_path, browser):
    hostile = "</pre><script>window.ran=1</script>"
    source = f"weights = train(-1)\nloss = (weights / 0).sum()  # {hostile}\nloss.backward()\n"
    source += f"raise ValueError('NaN {hostile}')"
    diagnose(tmp_path, source, "--single-pass", arguments=[hostile])
    page = browser.new_page(viewport={"width": 375, "height": 800})
    page.goto((tmp_path / "out" / "index.html").as_uri())
    (own_script,) = page.locator("script").all_text_contents()
    assert "window.ran" not in own_script
    assert page.locator(".source .hit").text_content() == f"loss = (weights / 0).sum()  # {hostile}"
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("svg").count() == 3
