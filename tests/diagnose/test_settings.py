"""Root causes that are settings, and the following of the set-up that finds them."""

import re
import subprocess

import pytest

from support import TRAIN, diagnose, line_of, strict_json

pytestmark = pytest.mark.slow
USE = """
weights = torch.ones(2, requires_grad=True)
for step in range(20):
    gains = torch.rand(4) * (step < 10)
    (weights * (gains / (gains.std() + margin)).sum()).sum().backward()
    weights.data -= 0.01 * weights.grad
    weights.grad = None
"""
ARGPARSE = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--decay", type=float, default=0.0)
parser.add_argument("-e", "--adv-eps", dest="tiny", type=float, default={})  # here
margin = parser.parse_args().tiny
"""
DATACLASS = """
from dataclasses import dataclass
@dataclass
class Options:
    decay: float = 0.0
    tiny: float = 0.0  # here
margin = Options().tiny
"""
HYDRA = "import hydra\n@hydra.main('.', 'config', None)\ndef main(config):\n    margin = config.ppo.tiny"
HYDRA += USE.replace("\n", "\n    ") + "\nmain()"
YAML = "critic:\n  tiny: 0.0\nppo:\n  decay: 0.0\n  tiny: {}\n"
FILES = {
    "config.yaml": (YAML.format("0.0"), "import yaml\nconfig = yaml.safe_load(open('config.yaml'))", 5),
    "config.toml": (
        "[critic]\ntiny = 0.0\n[ppo]\ndecay = 0.0\ntiny = 0.0\n",
        "import tomlkit\nconfig = tomlkit.load(open('config.toml')).unwrap()",
        5,
    ),
    "config.json": (
        '{\n"ppo": {\n  "decay": 0.0,\n  "tiny": 0\n}}',
        "import json\nconfig = json.load(open('config.json'))",
        4,
    ),
}


@pytest.mark.parametrize("file", FILES)
def test_a_config_files_line_is_named_as_it_was_when_the_script_read_it(tmp_path, file):
    text, loading, line = FILES[file]
    (tmp_path / file).write_text(text, newline="\r\n")
    source = f"{loading}\nopen('{file}', 'w').write('edited')\nmargin = config['ppo']['tiny']{USE}"
    done, diagnosis = diagnose(tmp_path, source)
    cause = diagnosis["root_cause"]
    assert (cause["file"], cause["line"]) == (str(tmp_path / file), line), done.stderr
    assert (cause["setting"]["name"], cause["setting"]["source"]) == ("tiny", f"{tmp_path / file}:{line}")
    assert "gains.std() + margin" in cause["candidates"][0]["code"]
    assert diagnosis["edits"] == []


@pytest.mark.parametrize("file", FILES)
def test_a_config_is_patched_at_that_entry_alone(tmp_path, file):
    text, loading, line = FILES[file]
    (tmp_path / file).write_text(text, newline="\r\n")
    diagnose(tmp_path, f"{loading}\nmargin = config['ppo']['tiny']{USE}")
    subprocess.run(["git", "apply", "out/edits/tiny_1e-8.diff"], cwd=tmp_path, check=True)
    lines = text.split("\n")
    lines[line - 1] = re.sub(r"[\d.]+$", "1.0e-8", lines[line - 1])
    assert (tmp_path / file).read_bytes() == "\r\n".join(lines).encode()


@pytest.mark.parametrize("source", [ARGPARSE.format("0.0"), DATACLASS], ids=["argparse", "dataclass"])
def test_a_default_is_named_where_it_is_declared(tmp_path, source):
    done, diagnosis = diagnose(tmp_path, source + USE)
    assert diagnosis["root_cause"]["line"] == line_of(TRAIN + source), done.stderr
    assert re.search(r"^\+.*tiny.*1e-8\)?  # here$", diagnosis["edits"][0]["patch"], re.MULTILINE)


def test_a_flag_is_named_with_its_value_in_the_terminal_and_on_the_page(tmp_path):
    done, diagnosis = diagnose(tmp_path, ARGPARSE.format("1e-8") + USE, arguments=["--decay", "0", "-e", "0"])
    assert diagnosis["root_cause"]["setting"] == {"name": "-e", "value": "0", "source": "-e"}, done.stderr
    quoted, mark = done.stderr.rpartition("--> the flag")[2].splitlines()[1:3]
    assert (quoted[mark.index("^") :], mark.count("^")) == ("-e 0", 4)
    assert " - -e 0\n + -e 1e-8\n" in done.stderr
    assert 'flag to change is <span class="whole">-e 0</span></h1>' in (tmp_path / "out" / "index.html").read_text()


@pytest.mark.parametrize(("in_the_file", "arguments"), [("0.0", []), ("1e-8", ["ppo.tiny=0"])])
def test_under_hydra_an_override_is_named_or_else_the_files_line(tmp_path, in_the_file, arguments):
    (tmp_path / "config.yaml").write_text(YAML.format(in_the_file))
    done, diagnosis = diagnose(tmp_path, HYDRA, arguments=arguments)
    source = "ppo.tiny" if arguments else f"{tmp_path / 'config.yaml'}:5"
    assert (diagnosis["root_cause"]["setting"] or {}).get("source") == source, done.stderr


def test_nothing_else_of_a_config_is_stored_and_no_long_number(tmp_path):
    (tmp_path / "config.json").write_text('{"tiny": 0.0, "hook": "unread0text", "account": 918273645, "spare": 0.4321}')
    loading = "import json\nconfig = json.load(open('config.json'))\nmargin, owner = config['tiny'], config['account']"
    diagnose(tmp_path, loading + USE)
    evidence = str(strict_json(tmp_path / "out" / "evidence.json"))
    assert [each for each in ("unread0text", "918273645", '"spare"') if each in evidence] == []
    assert '"tiny": 0.0' in evidence


def test_the_column_that_holds_the_value_is_followed_and_not_one_that_was_cleaned(tmp_path):
    source = """
import pandas as pd
table = pd.DataFrame({"price": [1.0, 2.0, 3.0, 4.0], "shift": [1, 2, 3, 4]})
table["trend"] = table["price"].diff()
table["rate"] = table["shift"].map({1: 0.5, 2: 0.25, 4: 0.75})  # here
table["trend"] = table["trend"].fillna(0)
weights = torch.ones(2, requires_grad=True)
for row in table[["trend", "rate"]].to_numpy():
    (weights * torch.tensor(row)).sum().backward()
    weights.data -= 0.01 * weights.grad
    weights.grad = None
"""
    done, diagnosis = diagnose(tmp_path, source)
    assert diagnosis["root_cause"]["line"] == line_of(TRAIN + source), done.stderr
    assert diagnosis["remedy"]["scenarios"] == []  # none shows a NaN in a table


def test_a_library_is_imported_with_no_trace_function_and_its_warnings_keep_their_place(tmp_path):
    (tmp_path / "site-packages").mkdir()
    library = "import sys, warnings\nprint('tracing:', sys.gettrace())\nwarnings.warn('old', stacklevel=2)"
    (tmp_path / "site-packages" / "library.py").write_text(library)
    source = "import library  # here\nimport sys\nprint('afterwards:', bool(sys.gettrace()))\ntrain(None, steps=3)"
    done, _ = diagnose(tmp_path, source, env={"PYTHONPATH": str(tmp_path / "site-packages")})
    assert done.stdout.splitlines()[:2] == ["tracing: None", "afterwards: True"]
    assert f"train.py:{line_of(TRAIN + source)}: UserWarning: old" in done.stderr
