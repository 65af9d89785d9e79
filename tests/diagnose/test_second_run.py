"""The second run is the last resort, and repeats none of the script's effects."""

import os
import pty
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from process_support import WITHOUT_LANDLOCK, mock_server
from support import NANBENCH, TRAIN, diagnose, line_of, nanbench, strict_json, take_the_terminal, wait_for
from verify_support import write

pytestmark = pytest.mark.slow
# Born in torch, once, and used 30 updates later. Nothing in the failing process can show where.
OLD_VALUE = """
weights, stored = torch.ones(2, requires_grad=True), torch.ones(2)
steps = iter(range(300))
for step in steps:
    if step == 200:
        stored = torch.rand(2) / 0  # here
    (weights * (stored if step == 230 else torch.rand(2))).sum().backward()
    weights.data -= 0.01 * weights.grad
    weights.grad = None
"""
WRITES = "open('starts', 'a').write('x')\n"
COUNTS = "import os; open('/' + os.environ['STARTS'], 'a').write('x')\n"  # a whole path would lead into the copy
IS_SECOND = "import os, time; is_second = 'copy' in os.getcwd().split('/')\n"
COMMAND = [*NANBENCH, "diagnose", "--out", "out", "--", sys.executable, "train.py"]


def found(diagnosis, source):
    return (diagnosis["origin"] or {}).get("line") == line_of(TRAIN + source)


def test_it_starts_by_itself_with_the_same_input(tmp_path):
    source = "import tempfile\nassert input() == 'go'\nprint('once')\ntempfile.NamedTemporaryFile().close()" + OLD_VALUE
    done, diagnosis = diagnose(tmp_path, source, input="go\n")
    assert (found(diagnosis, source), diagnosis["runs"], diagnosis["found_by"]) == (True, 2, "second_run"), done.stderr
    assert done.stdout == (tmp_path / "out" / "replay.log").read_text() == "once\n"
    traced_from = int(done.stderr.partition("tracing from update ")[2].partition(".")[0].replace(",", ""))
    assert 100 < traced_from <= 201
    assert ("That should take about" in done.stderr, diagnosis["saved"]) == (True, ["last_good.pt", "inputs.pt"])
    assert diagnosis["origin"]["file"] == str(tmp_path / "train.py")


def test_each_effect_happens_once_and_the_origin_is_still_found(tmp_path):
    source = """
import os, socket, subprocess
assert not os.path.exists("latest.pt"), "it would resume"
torch.save(0, "latest.pt")
os.makedirs("runs/1")
open("progress.csv", "a").write("row")
store = os.environ["STORE"]
open(f"{store}/progress.csv", "a").write("row")
with open(f"{store}/episodes", "r+") as episodes:
    episodes.write(episodes.read() and "+")
os.makedirs(run := f"{store}/../run_{os.getpid()}")
torch.save(0, f"{run}/draft"); os.replace(f"{run}/draft", f"{run}/latest.pt")
subprocess.run("mv latest previous && echo new > latest", shell=True, cwd=store, check=True)
socket.create_connection(("127.0.0.1", int(os.environ["ROBOT"]))).sendall(b"move")
"""
    store = write(tmp_path / "store", {"latest": "old", "episodes": "1"})
    project = write(tmp_path / "work", {"progress.csv": "earlier "})
    with mock_server() as ((_, port), received):
        variables = {"STORE": str(store), "ROBOT": str(port)}
        done, diagnosis = diagnose(project, source + OLD_VALUE, env=variables, cold=True)
    assert (found(diagnosis, source + OLD_VALUE), diagnosis["runs"], received) == (True, 2, [b"move"]), done.stderr
    expected = {"progress.csv": "row", "episodes": "1+", "previous": "old", "latest": "new\n"}
    assert {file.name: file.read_text() for file in store.iterdir()} == expected
    assert (project / "progress.csv").read_text() == "earlier row"
    assert len(list(tmp_path.glob("run_*"))) == 1


def test_it_is_given_the_data_that_the_first_run_fetched(tmp_path):
    source = IS_SECOND + "if not os.path.exists('data'):\n    assert not is_second\n    open('data', 'w')" + OLD_VALUE
    _, diagnosis = diagnose(tmp_path, source)
    assert (found(diagnosis, source), diagnosis["runs"]) == (True, 3)


def test_one_that_a_refusal_stops_names_the_option_and_keeps_the_first_runs_evidence(tmp_path):
    source = "import os, sqlite3; sqlite3.connect(os.environ['DB']).execute('create table log (step)')" + OLD_VALUE
    _, diagnosis = diagnose(write(tmp_path / "work", {"a": ""}), source, env={"DB": str(tmp_path / "runs.db")})
    assert (diagnosis["verdict"], diagnosis["origin"], bool(diagnosis["next_command"])) == ("failed", None, True)
    assert diagnosis["why_no_origin"].startswith("The value is older than the code that could be run again")
    assert diagnosis["why_no_origin"].endswith(f"To allow that, add --allow-write {tmp_path}")


def test_ctrl_c_ends_it_and_keeps_the_first_runs_diagnosis(tmp_path):
    waits = (
        IS_SECOND
        + "import signal\nif is_second: signal.signal(2, signal.SIG_IGN); print('in', flush=True); time.sleep(300)"
    )
    write(tmp_path, {"train.py": TRAIN + waits + OLD_VALUE})
    with subprocess.Popen(COMMAND, cwd=tmp_path, stdin=subprocess.DEVNULL, start_new_session=True) as run:
        wait_for(lambda: any(log.read_text() for log in tmp_path.glob("out/replay.log")))
        before = strict_json(tmp_path / "out" / "diagnosis.json")
        os.killpg(run.pid, signal.SIGINT)
    after = strict_json(tmp_path / "out" / "diagnosis.json")
    assert (run.returncode, after["verdict"], after["harm"]) == (130, "failed", before["harm"])
    assert after["why_no_origin"] == f"{before['why_no_origin']} The second run was interrupted."


def test_a_long_one_does_not_start_by_itself(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("nanbench.diagnose.second_run.LONGEST_UNASKED", 1)
    write(tmp_path, {"train.py": TRAIN + OLD_VALUE})
    assert cli(*COMMAND[len(NANBENCH) :])[0] == 1
    diagnosis = strict_json(tmp_path / "out" / "diagnosis.json")
    assert (diagnosis["runs"], "but would take about" in diagnosis["why_no_origin"]) == (1, True)


def test_no_replay_forbids_it_and_the_command_that_it_gives_goes_straight_to_the_traced_run(tmp_path):
    done, diagnosis = diagnose(tmp_path, WRITES + OLD_VALUE, "--no-replay", arguments=["a b"])
    assert (diagnosis["origin"], diagnosis["runs"]) == (None, 1)
    to_trace, _, to_verify = map(str.strip, done.stderr.splitlines()[-3:])
    assert to_trace == diagnosis["next_command"]
    assert shlex.split(to_verify) == ["nanbench", "verify", "--from", "out", "--remedies"]
    _, command, *arguments = shlex.split(diagnosis["next_command"])
    nanbench(command, "--out", "next", *arguments, cwd=tmp_path)
    again = strict_json(tmp_path / "next" / "diagnosis.json")
    assert (found(again, WRITES + OLD_VALUE), again["runs"], (tmp_path / "starts").read_text()) == (True, 1, "xx")


@pytest.mark.exhaustive
@pytest.mark.parametrize(("options", "starts"), [([], "x"), (["--replay"], "xx"), (["--uncontained"], "xx")])
def test_where_it_cannot_be_contained_it_needs_an_option(tmp_path, options, starts):
    write(tmp_path, {"train.py": TRAIN + COUNTS + OLD_VALUE})
    command = [*WITHOUT_LANDLOCK, *NANBENCH, "diagnose", *options, *COMMAND[len(NANBENCH) + 1 :]]
    subprocess.run(
        command, cwd=tmp_path, env={**os.environ, "STARTS": f"{tmp_path}/starts"[1:]}, stdin=subprocess.DEVNULL
    )
    diagnosis = strict_json(tmp_path / "out" / "diagnosis.json")
    assert ((tmp_path / "starts").read_text(), found(diagnosis, COUNTS + OLD_VALUE)) == (starts, bool(options))


@pytest.mark.parametrize(("answer", "starts"), [(b"y\n", "xx"), (b"\n", "x"), (b"\x03", "x")])
def test_where_it_cannot_be_contained_it_asks_at_a_terminal_with_the_diagnosis_written(tmp_path, answer, starts):
    write(tmp_path, {"train.py": TRAIN + COUNTS + OLD_VALUE})
    keyboard, terminal = pty.openpty()
    options = dict.fromkeys(("stdin", "stdout", "stderr"), terminal) | take_the_terminal(terminal)
    variables = {**os.environ, "STARTS": f"{tmp_path}/starts"[1:]}
    with subprocess.Popen([*WITHOUT_LANDLOCK, *COMMAND], cwd=tmp_path, env=variables, **options) as run:
        os.close(terminal)
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(keyboard, 4096)
        assert b"would repeat whatever the script writes or sends" in shown
        assert strict_json(tmp_path / "out" / "diagnosis.json")["verdict"] == "failed"
        # Python does not notice a Ctrl-C that comes between a prompt and the read of its answer.
        wait_for(lambda: psutil.Process(run.pid).status() == psutil.STATUS_SLEEPING)
        os.write(keyboard, answer)
    diagnosis = strict_json(tmp_path / "out" / "diagnosis.json")
    assert (run.returncode, (tmp_path / "starts").read_text()) == (1, starts)
    assert found(diagnosis, COUNTS + OLD_VALUE) == (starts == "xx")


def test_one_that_takes_another_path_gets_no_line_guessed(tmp_path):
    source = OLD_VALUE.replace("torch.ones(2, r", "torch.full((2,), 1.0 + is_second, r")
    _, diagnosis = diagnose(tmp_path, IS_SECOND + source)
    assert (diagnosis["origin"], diagnosis["replay"], bool(diagnosis["next_command"])) == (None, "diverged", True)


def test_single_pass_traces_the_only_run(tmp_path):
    _, diagnosis = diagnose(tmp_path, OLD_VALUE, "--single-pass")
    assert (found(diagnosis, OLD_VALUE), diagnosis["runs"], diagnosis["found_by"]) == (True, 1, "trace")


def test_a_value_older_than_trace_from_gets_no_line_guessed_and_an_earlier_start(tmp_path):
    _, diagnosis = diagnose(tmp_path, OLD_VALUE, "--trace-from", "220")
    assert (diagnosis["verdict"], diagnosis["origin"], diagnosis["runs"]) == ("failed", None, 1)
    assert "older than the first traced update" in diagnosis["why_no_origin"]
    assert int(diagnosis["next_command"].partition("--trace-from ")[2].split()[0]) <= 201
