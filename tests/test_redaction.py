"""Files that people share hold no secret. All the secrets here are made up."""

import json
import shlex
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanbench import load_results
from nanbench.bench.plan import Request, plan
from nanbench.bench.reproduce import Batch
from nanbench.plugin.registry import Registry
from nanbench.redaction.finding import words_of
from nanbench.redaction.redactor import Redactor
from nanbench.verify.main import plan_command
from nanbench.verify.request import TypedCommand
from support import PLUGINS, ROOT, SCRIPT_PYTHON, diagnose, strict_json
from verify_support import WALK, diff, repository, write

COMMANDS = [
    (["env", "TOKEN={}", "python"], "<TOKEN>"),
    (["env", "AWS_SECRET_ACCESS_KEY={}", "python"], "<AWS_SECRET_ACCESS_KEY>"),
    (["env", "PGPASSWORD={}", "python"], "<PGPASSWORD>"),
    (["python", "--wandb-key={}"], "<WANDB_KEY>"),
    (["python", "--hf_token", "{}", "--lr", "1"], "<HF_TOKEN>"),
    (["python", "--pwd", "{}"], "<PWD>"),
    (["python", "--apiKey", "{}"], "<API_KEY>"),
    (["python", "+logger.password={}"], "<LOGGER_PASSWORD>"),
]


@given(st.sampled_from(COMMANDS), st.text("aZ7 '\"\\$&#@:/-=é", max_size=12))
def test_any_value_of_a_secret_option_is_hidden_and_the_rest_of_the_command_is_kept(case, text):
    template, placeholder = case
    words, expected = ([word.replace("{}", value) for word in template] for value in (f"Q{text}X", placeholder))
    redactor = Redactor([words])
    assert redactor.words(words) == expected == Redactor().words(expected)
    assert shlex.split(redactor.text(shlex.join(words))) == expected
    inside_a_shell = ["sh", "-c", shlex.join(words)]
    assert shlex.split(Redactor().words(inside_a_shell)[2]) == expected


@pytest.mark.parametrize(
    "text",
    [
        'password = "{}"',
        "self.api_key: str = '{}'  # ours",
        'DB_PASSWORD = (\n    "{}"\n)',
        'os.environ["WANDB_API_KEY"] = "{}"',
        'os.environ.setdefault("HF_TOKEN", "{}")',
        'token = os.getenv("OURS", "{}")',
        'wandb.login(key="{}")',
        'login("{}")',
        'parser.add_argument("--secret", type=str, default="{}")',
        'curl -H "Authorization: Bearer {}"',
        "Namespace(lr=0.1, wandb_key='{}')",
        'cut_short_by_the_line_limit(password="{}',
        "+  password: {}",
        "export COMET_API_KEY={}",
        'os.system("upload --token={} run")',
        "postgresql://me:{}@db:5432/x",
        "redis://:{}@cache",
        'print("password: {}")',
        "https://store.example/data.npz?X-Amz-Signature={}&page=2",
        "https://hooks.slack.com/services/{}",
    ],
)
def test_a_secret_in_source_or_a_url_is_hidden_there_and_wherever_it_comes_again(text):
    redactor = Redactor()
    before, after = text.split("{}")
    hidden = redactor.text(f"{before}Made7Upp{after}")
    assert hidden.startswith(f"{before}<") and hidden.endswith(f">{after}") and "Made7Up" not in hidden
    assert Redactor().text(hidden) == hidden
    assert "Made7Up" not in redactor.text("ValueError: Made7Upp was refused")


@pytest.mark.parametrize(
    "line",
    [
        "python train.py --obs-key pixels --reward_key=next_reward --pad-token [PAD] --max-tokens 64 --single-pass 1",
        "python train.py --token-file a.txt --use-auth true --api-key '$KEY' --eos_token_id 2 --seed {seed}",
        "python train.py --obs-key robot0_eef_pos --reward_key=agent_0_reward",
        'api_key = os.environ.get("WANDB_API_KEY")',
        "best = max(runs, key=score); key, subkey = split(key)",
        'logger.record(key="train/value_loss"); tokenizer.pad_token = "<|endoftext|>"',
        "token = torch.multinomial(probs, 1)",
        "password: str",
        "env PWD=/data python --use-token train.py",
        "ssh://git@host:22/repo http://localhost:8265/a@b?page=2",
    ],
)
def test_what_is_no_secret_is_left_alone(line):
    assert Redactor([words_of(line)]).text(line) == line


def test_each_secret_has_a_placeholder_of_its_own():
    words = ["--db", "pg://me:a@b/c@db/x", "--cache", "redis://:other@cache", "pg://me:a@b/c@db/y"]
    hidden = ["--db", "pg://me:<PASSWORD>@db/x", "--cache", "redis://:<PASSWORD_2>@cache", "pg://me:<PASSWORD>@db/y"]
    assert Redactor().words(words) == hidden


def test_the_value_of_a_secret_variable_is_hidden_if_the_script_prints_it(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up-value")
    assert Redactor().text("401 for made-up-value.") == "401 for <HF_TOKEN>."


def test_it_is_hidden_where_it_is_the_whole_of_a_field(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", key := "0a1b2c3d" * 5)
    assert Redactor().fields({"config": {"tracker": key}}) == {"config": {"tracker": "<WANDB_API_KEY>"}}


def test_a_scenario_that_cannot_be_loaded_leaves_none_in_the_results(tmp_path):
    write(tmp_path / "own", {"broken/__init__.py": "raise RuntimeError('cannot reach pg://me:Made7Upp@db/runs')"})
    (experiment,), _ = plan(Request(["toy"], scenario_paths=[PLUGINS]))
    _, broken = Registry([tmp_path / "own"]).everything()
    stored = Batch([experiment], ["cpu"], range(1), tmp_path / "out", "nanbench", broken=broken).stored_results()
    assert stored.unavailable["broken"].startswith("RuntimeError: cannot reach pg://me:<PASSWORD>@db/runs")


def test_the_reference_results_lose_nothing():
    reference = load_results(ROOT / "reports" / "reference")
    assert Redactor.of_scenarios(reference.scenarios).record(reference) == reference


def test_a_long_line_is_redacted_to_its_end():
    line = "".join(start * 4000 for start in ("a", "key=", "://a:", " --token", '"', "a: ")) + "\npassword='Made7Up'"
    assert Redactor().text(line).endswith("\npassword='<PASSWORD>'")


LEAKS = "import sys; print(sys.argv); password = 'MadeUp4'; sys.argv[1:] = []\n"
WITH_SECRETS = [
    "env",
    "TOKEN=MadeUp1",
    SCRIPT_PYTHON,
    "train.py",
    "--wandb-key=MadeUp2",
    "--db",
    "pg://me:MadeUp3@db/x",
]


def shared_text(folder):
    return "".join(file.read_text() for file in folder.rglob("*") if file.is_file() and file.suffix != ".pt")


@pytest.mark.slow
@pytest.mark.parametrize("command", [["diagnose"], ["verify", "--trial", "fix:0", "--try", "fix=--api-key MadeUp5"]])
def test_no_file_of_a_run_has_one_and_the_page_says_what_to_fill_in(cli, tmp_path, command):
    source = LEAKS + WALK.replace("weight.sqrt()", "weight.sqrt(); password = 'MadeUp4'")
    write(tmp_path, {"train.py": source})
    cli(*command, "--out", "out", "--", *WITH_SECRETS)
    assert "MadeUp" not in shared_text(tmp_path / "out")
    assert (
        "fill in &lt;TOKEN&gt;, &lt;WANDB_KEY&gt;, &lt;PASSWORD&gt;." in (tmp_path / "out" / "index.html").read_text()
    )


@pytest.mark.slow
def test_the_page_of_an_earlier_releases_diagnosis_has_none(cli, tmp_path):
    _, diagnosis = diagnose(tmp_path, "train(5)")
    (tmp_path / "out" / "diagnosis.json").write_text(json.dumps(diagnosis | {"command": WITH_SECRETS}))
    assert cli("report", "out", "--out", "again")[0] == 0
    assert "MadeUp" not in shared_text(tmp_path / "again")
    assert strict_json(tmp_path / "out" / "diagnosis.json")["command"] == WITH_SECRETS


def test_a_new_scenario_reads_them_from_the_environment(cli, tmp_path, monkeypatch):
    repository(tmp_path, {"train.py": "password = 'MadeUp4'\nlr = 1\n"})
    (tmp_path / "slow.diff").write_bytes(diff(tmp_path / "train.py", "lr = 1", "lr = 0.1"))
    _, output, _ = cli("new", "ours", "--patch", "slow.diff", "--try", "fix=--api-key MadeUp5", "--", *WITH_SECRETS)
    assert "MadeUp" not in shared_text(tmp_path / "scenarios")
    for name, number in zip(output.rpartition(": ")[2].strip().split(", "), "1235", strict=True):
        monkeypatch.setenv(name, f"MadeUp{number}")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    scenario = Registry([tmp_path / "scenarios"]).get("ours").scenario
    assert scenario.config_for("fix", {}).words(0, "cpu") == [*WITH_SECRETS, "--api-key", "MadeUp5"]
    assert scenario.config_for("slow", {}).patch == "../../slow.diff"


def test_commands_that_differ_only_in_what_is_hidden_share_no_trials(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (plan_command(TypedCommand(["env", f"A_KEY={key}"]), Request([])).record for key in ("Q1", "Q2"))
    assert first.config == second.config and first.differences_from(second)
