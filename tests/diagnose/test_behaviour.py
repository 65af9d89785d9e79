"""The script must behave as usual, and the verdict must be honest when things go otherwise."""

import os
import pty
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support import FAULTY_LINE, NANBENCH, TRAIN, diagnose, nanbench, strict_json, wait_for

pytestmark = pytest.mark.slow
WORKLOAD = Path(__file__).parent / "workloads" / "ppo.py"


def test_the_functions_that_are_wrapped_still_pickle(tmp_path):
    source = "import numpy, pickle, random\nfor f in (random.seed, numpy.random.default_rng, torch.manual_seed):"
    source += "\n    assert pickle.loads(pickle.dumps(f)) is f\ntrain(-1)"
    assert diagnose(tmp_path, source)[1]["verdict"] == "healthy"


def test_output_arguments_and_input_are_as_usual_and_the_second_run_is_announced(tmp_path):
    source = (
        "import sys\nprint(sys.argv[1:])\nprint('oops', file=sys.stderr)\ntrain(int(sys.stdin.read()))\nprint('end')"
    )
    done, diagnosis = diagnose(tmp_path, source, arguments=["--out", "a b", "--help"], input="70\n")
    assert done.stdout == "['--out', 'a b', '--help']\nend\n"
    assert done.stderr.index("it is run again") < done.stderr.index("oops") < done.stderr.index("Running it again")
    assert done.stderr.count("oops") == 1
    assert (diagnosis["origin"]["line"], diagnosis["harm"]["update"], diagnosis["runs"]) == (FAULTY_LINE, 71, 2)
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


RESUMES = """
import os
open("runs", "a").write("x")
weights = torch.load("latest.pt") if os.path.exists("latest.pt") else None
torch.save(train(0, weights), "latest.pt")
"""


def test_a_second_run_that_resumes_from_a_checkpoint_gets_no_line_guessed(tmp_path):
    done, diagnosis = diagnose(tmp_path, RESUMES)
    assert (done.returncode, diagnosis["origin"], diagnosis["replay"]) == (1, None, "diverged")
    assert "--single-pass" in diagnosis["why_no_origin"]


def test_single_pass_runs_it_once_and_to_the_end(tmp_path):
    _, diagnosis = diagnose(tmp_path, RESUMES, "--single-pass")
    assert (diagnosis["origin"]["line"], (tmp_path / "runs").read_text()) == (FAULTY_LINE, "x")
    assert (tmp_path / "latest.pt").exists()


def test_a_value_older_than_trace_from_gets_no_line_guessed(tmp_path):
    source = "import numpy as np\nold = np.log(np.zeros(2))\nweights = train(-1)\n"
    source += "(weights * torch.tensor(old)).sum().backward()\nweights.data += weights.grad"
    _, diagnosis = diagnose(tmp_path, source, "--trace-from", "50")
    assert (diagnosis["verdict"], diagnosis["origin"]) == ("failed", None)
    assert "older than the first traced update" in diagnosis["why_no_origin"]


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
    source = "train(-1)\ntorch.vdot = None\ntrain(-1)\nprint('end')"
    done, diagnosis = diagnose(tmp_path, source)
    assert (done.stdout, diagnosis["verdict"]) == ("end\n", "inconclusive")
    assert "Watching stopped after 99 updates" in done.stderr


def test_names_and_messages_that_are_not_utf8_are_stored_escaped(tmp_path):
    script = tmp_path / os.fsdecode(b"caf\xe9.py")
    script.write_text(TRAIN + "train(5)\nraise ValueError(__file__)")
    done = nanbench("diagnose", "--out", "out", "--", sys.executable, script, cwd=tmp_path, errors="replace")
    diagnosis, shown = strict_json(tmp_path / "out" / "diagnosis.json"), f"{tmp_path}/caf\\udce9.py"
    assert (done.returncode, diagnosis["origin"]["file"], diagnosis["exception"]["message"]) == (1, shown, shown)
    assert shown in (tmp_path / "out" / "index.html").read_text()


def test_the_command_that_repeats_a_diagnosis_keeps_its_options(tmp_path):
    diagnose(tmp_path, "train(-1)", "--trace-from", "90", "--keep-going", "--seed", "3")
    assert "diagnose --seed 3 --trace-from 90 --keep-going -- " in (tmp_path / "out" / "index.html").read_text()


def test_a_python_that_cannot_be_watched_is_not_called_healthy(tmp_path):
    done = nanbench("diagnose", "--", sys.executable, "-I", "-c", "pass", cwd=tmp_path)
    assert (done.returncode, "Nothing was watched" in done.stderr) == (3, True)


def test_a_script_that_would_go_on_for_ever_is_stopped_after_the_harm(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("nanbench.diagnose.investigation.GRACE_SECONDS", 0.2)
    (tmp_path / "train.py").write_text(TRAIN + "train(5, steps=10**12)")
    code, _, errors = cli("diagnose", "--", sys.executable, "train.py")
    assert (code, "is being stopped" in errors, f"train.py:{FAULTY_LINE}" in errors) == (1, True, True)


@pytest.mark.parametrize("at_a_terminal", [False, True])
def test_ctrl_c_reaches_the_script_exactly_once(tmp_path, at_a_terminal):
    (tmp_path / "train.py").write_text(
        "import signal, time\n"
        "signal.signal(signal.SIGINT, lambda *_: open('interrupts', 'a').write('x'))\n"
        "open('ready', 'w').close()\n"
        "import os\n"
        "while not os.path.exists('interrupts'): time.sleep(0.01)\n"
        "time.sleep(0.5)\n"
    )
    keyboard, terminal = pty.openpty()

    def take_the_terminal():
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))

    with subprocess.Popen(
        [*NANBENCH, "diagnose", "--out", "out", "--", sys.executable, "train.py"],
        cwd=tmp_path,
        stdin=terminal,
        start_new_session=True,
        preexec_fn=take_the_terminal if at_a_terminal else None,
    ) as run:
        wait_for((tmp_path / "ready").exists)
        if at_a_terminal:
            os.write(keyboard, b"\x03")
        else:
            run.send_signal(signal.SIGINT)
    assert (run.returncode, (tmp_path / "interrupts").read_text()) == (130, "x")
    assert strict_json(tmp_path / "out" / "diagnosis.json")["verdict"] == "inconclusive"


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
    assert page.locator("script").count() == 0
    assert page.locator(".source .hit").text_content() == f"loss = (weights / 0).sum()  # {hostile}"
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("svg").count() == 3
