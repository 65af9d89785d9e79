import socket
import threading
from dataclasses import dataclass
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanbench import InputError
from nanbench.bench.environment import gpu_ids
from nanbench.bench.plan import Request, default_folder, plan
from nanbench.files import claimed
from nanbench.plugin.settings import parse_settings, spell
from support import nanbench, results, saved, trials

PPO = ("reproduce", "ppo_logstd")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("reproduce", "ppo_logsdt"), "Did you mean 'ppo_logstd'"),
        (("reproduce", "my_bandit"), "pass --scenario-path"),
        (("reprodce",), "Did you mean 'reproduce'"),
        ((*PPO, "--variants", "tanh"), "Did you mean 'tanh_head'"),
        ((*PPO, "--variants", ","), "names no variant"),
        ((*PPO, "--set", "entropy_coef=1"), "Did you mean 'entropy_coeff'"),
        ((*PPO, "--set", "lr"), "KEY=VALUE"),
        ((*PPO, "--set", "lr=fast"), "not a finite number"),
        ((*PPO, "--set", "lr=nan"), "not a finite number"),
        ((*PPO, "--set", "budget=1.5"), "not a whole number"),
        ((*PPO, "--set", "budget=0"), "at least 1"),
        ((*PPO, "--set", "head=relu"), "one of unbounded, tanh, clamp"),
        ((*PPO, "--trial", "tanh_head"), "VARIANT:SEED"),
        ((*PPO, "--trial", "tanh_head:first"), "--trial"),
        ((*PPO, "--trial", "tanh:1"), "Did you mean 'tanh_head'"),
        ((*PPO, "--trial", "tanh_head:1", "--seeds", "3"), "cannot go with"),
        (("reproduce", "all", "--trial", "baseline:1"), "exactly one scenario"),
        ((*PPO, "--seeds", "0"), "--seeds"),
        ((*PPO, "--seeds", "1000000000"), "--seeds"),
        ((*PPO, "--first-seed", "-1"), "--first-seed"),
        ((*PPO, "--jobs", "many"), "--jobs"),
        ((*PPO, "--timeout", "nan"), "positive number of seconds"),
        ((*PPO, "--scenario-path", "nowhere"), "is not a folder"),
        ((*PPO, "--out", "/dev/null/run"), "cannot write"),
        ((*PPO, "--ray", "head-node"), "HOST:PORT"),
        (("report", "nowhere"), "does not exist"),
        (("report", ".", "."), "needs --out"),
        (("new", "../escape"), "cannot name a scenario"),
        (("new", "PPO-logstd"), "already a scenario"),
        (("diagnose", "--", "train.py"), "python train.py"),
        (("nightly", "--cpu-only", "--reference", "nowhere"), "does not exist"),
    ],
)
def test_one_line_names_the_cause_and_nothing_is_written(cli, tmp_path, arguments, cause):
    code, _, errors = cli(*arguments)
    assert (code, errors.count("\n")) == (2, 1)
    assert cause in errors
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [(*PPO, "--device", "cuda"), ("nightly",)])
def test_asking_for_a_gpu_that_is_not_there(cli, tmp_path, arguments):
    if gpu_ids():
        pytest.skip("there is a GPU")
    code, _, errors = cli(*arguments)
    assert (code, "no CUDA device is visible" in errors, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.slow
def test_a_broken_driver_is_reported_in_torchs_words(tmp_path):
    (tmp_path / "torch-2.13.0.dist-info").mkdir()
    (tmp_path / "torch-2.13.0.dist-info" / "METADATA").write_text("Name: torch\nVersion: 2.13.0")
    (tmp_path / "torch.py").write_text("class cuda:\n    def init(): raise RuntimeError('Error 804: forward\\ncompat')")
    done = nanbench("nightly", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"})
    assert (done.returncode, "(torch says: Error 804: forward compat)" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("listening", [False, True])
def test_an_address_with_no_ray_behind_it(cli, listening):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
            threading.Thread(target=lambda: server.accept()[0].sendall(b"HTTP/1.1 400\r\n\r\n"), daemon=True).start()
        code, _, errors = cli(*PPO, "--ray", f"127.0.0.1:{server.getsockname()[1]}")
    assert (code, "no Ray cluster at 127.0.0.1" in errors) == (2, True)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: "[]", "no format number"),
        (lambda text: text.replace('"format":1', '"format":2'), "Upgrade nanbench"),
        (lambda text: text.replace('"seconds":1.0', '"seconds":NaN'), "NaN is not JSON"),
        (lambda text: text.replace('"status":"failed"', '"status":"exploded"'), "trials.0.status"),
        (lambda text: text.replace('"seed":1', '"seed":0'), "appears twice"),
    ],
)
@pytest.mark.parametrize("command", [("report", "run"), ("compare", "run", "run"), (*PPO, "--out", "run")])
def test_a_damaged_results_file_is_left_as_it_is(cli, tmp_path, damage, cause, command):
    file = saved(tmp_path / "run", results(trials("baseline", [5, 6]))) / "results.json"
    file.write_text(damaged := damage(file.read_text()))
    code, _, errors = cli(*command)
    assert (code, errors.count("\n"), cause in errors) == (2, 1, True)
    assert file.read_text() == damaged


def test_a_folder_in_use_or_holding_someone_elses_page_is_refused(cli, tmp_path):
    with claimed(tmp_path / "busy"):
        assert "another nanbench command" in cli(*PPO, "--out", "busy")[2]
    (tmp_path / "index.html").write_text("mine")
    assert cli(*PPO, "--out", ".")[0] == cli("diagnose", "--out", ".", "true")[0] == 2
    assert (tmp_path / "index.html").read_text() == "mine"


def test_names_are_taken_in_any_spelling_and_the_folder_follows_the_config():
    typed = Request(["PPO-LogStd"], variants=[" Grad-Clip-0.5"], assignments=["Entropy-Coeff = 0.1", "LR=1e-3"])
    (experiment,), _ = plan(typed)
    assert experiment.variants == ["baseline", "grad_clip_0.5"]
    assert experiment.settings == {"entropy_coeff": 0.1, "lr": 1e-3}
    requests = [typed, Request(["ppo_logstd"], assignments=["entropy_coeff=.1"]), Request(["ppo_logstd"])]
    folders = [default_folder(request, plan(request)[0]) for request in requests]
    assert folders[0] == folders[1] != folders[2]


@dataclass(frozen=True)
class Config:
    count: int = 1
    rate: float | None = None
    flag: bool = False
    sizes: tuple[int, ...] = ()
    mode: Literal["one", "two_words"] = "one"


finite = st.floats(allow_nan=False, allow_infinity=False)


@given(
    st.builds(
        Config,
        st.integers(),
        st.none() | finite,
        st.booleans(),
        st.lists(st.integers()).map(tuple),
        st.just("two_words"),
    )
)
def test_any_config_can_be_typed_back_in(config):
    assert parse_settings(Config(), [f"{key}={spell(value)}" for key, value in vars(config).items()]) == vars(config)


@given(st.sampled_from(list(vars(Config()))), st.text() | st.text("0123456789.,+-e_()"))
def test_any_text_gives_a_value_that_reads_back_or_an_input_error(key, text):
    try:
        parsed = parse_settings(Config(), [f"{key}={text}"])
    except InputError as error:
        assert key in str(error)
    else:
        assert parse_settings(Config(), [f"{key}={spell(parsed[key])}"]) == parsed


@dataclass(frozen=True)
class Optionals:
    lr: float | None = 0.1
    label: str | None = "a"
    steps: int = 1
    pair: tuple[int, float] = (1, 1.0)


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("lr=none", None),
        ("lr=NULL", None),
        ("label=None", None),
        ("label=b", "b"),
        ("steps=1e3", 1000),
        ("pair=(1, 2)", (1, 2.0)),
    ],
)
def test_a_setting_is_read_as_people_type_it(assignment, value):
    assert list(parse_settings(Optionals(), [assignment]).values()) == [value]


def test_the_command_that_repeats_a_run_has_its_timeout():
    assert " --timeout 8" in Request(["ppo_logstd"], timeout=8.0).command()
    assert "--timeout" not in Request(["ppo_logstd"]).command()
