"""Root causes and early warnings in `diagnose`, beyond the scripts with known answers."""

import numpy as np
import pytest
import torch

from nanbench.process.patches import read_patch
from support import ROOT, TRAIN, diagnose, line_of

pytestmark = pytest.mark.slow
LOOP = """
torch.manual_seed(0)
net = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=1e-3)

def update(loss):
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
    optimizer.step()
"""


def run(folder, source, *options):
    done, diagnosis = diagnose(folder, LOOP + source, *options)
    return done, diagnosis, line_of(TRAIN + LOOP + source)


def test_an_early_warning_is_printed_while_the_script_runs_and_changes_no_verdict(tmp_path):
    source = """
import time
weight = 1.0
for step in range(80):
    weight *= 1.5  # here
    update(weight * net(torch.randn(4, 3)).square().mean())
time.sleep(2)
"""
    done, diagnosis, line = run(tmp_path, source)
    (warning,) = diagnosis["warnings"]
    assert (done.returncode, diagnosis["verdict"], warning["line"]) == (0, "healthy", line)
    assert done.stderr.partition("nanbench: healthy")[0].count(warning["message"]) == 1
    assert "<code>weight</code> grew from" in (tmp_path / "out" / "index.html").read_text()


@pytest.mark.parametrize(
    "source",
    [
        """
stake = 1.0
for step in range(200):
    stake = min(2 * stake, 1e25)  # here
    rewards = stake * torch.randn(8)
    advantages = rewards / rewards.square().mean().sqrt()
    update((net(torch.randn(8, 3))[:, 0] * advantages).mean())
""",
        """
weight = 1.0
for step in range(200):
    weight = min(2 * weight, 1e25)  # here
    update(weight * net(torch.randn(4, 3)).square().mean())
""",
    ],
    ids=["divisor", "clipping"],
)
def test_an_infinity_that_leaves_every_gradient_0_fails_the_run(tmp_path, source):
    done, diagnosis, line = run(tmp_path, source)
    assert (done.returncode, diagnosis["harm"]["kind"], diagnosis["root_cause"]["line"]) == (1, "zeroed", line), (
        done.stderr
    )


def test_gradients_that_are_0_for_no_such_reason_are_healthy(tmp_path):
    done, *_ = run(tmp_path, "for step in range(100):\n    update(net(torch.randn(4, 3)).sum() * (step < 10))")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "carry",
    [
        "rows = pickle.loads(pickle.dumps(column.to_numpy()))",
        "np.savez('rows.npz', rows=column.to_numpy())\nrows = np.load('rows.npz')['rows']",
    ],
    ids=["pickle", "npz"],
)
def test_a_value_from_pandas_is_followed_through_a_file_to_the_statement_that_first_held_it(tmp_path, carry):
    source = f"""
import pickle, numpy as np, pandas as pd
table = pd.DataFrame({{"volume": [float(day % 20) for day in range(1, 40)]}})
table["change"] = table["volume"].pct_change()  # here
column = table.dropna()["change"]
{carry}
for row in rows:
    update(net(torch.ones(3) * torch.tensor(row, dtype=torch.float32)).sum())
"""
    done, diagnosis, line = run(tmp_path, source, "--replay")
    cause = diagnosis["root_cause"]
    assert (cause["line"], cause["fault"], cause["chain"][0]["held"]) == (line, "data", "inf"), done.stderr
    assert "replace([np.inf" in cause["edit"]


def test_the_setting_that_drives_a_librarys_parameter_is_named(tmp_path):
    source = """
from stable_baselines3 import PPO
options = dict(n_steps=32, batch_size=16, n_epochs=4, learning_rate=0.2, seed=0)
options.update(ent_coef=5.0)  # here
PPO("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [8]}, **options).learn(4000)
"""
    done, diagnosis = diagnose(tmp_path, source)
    cause = diagnosis["root_cause"]
    assert (cause["line"], cause["setting"]["name"]) == (line_of(TRAIN + source), "ent_coef"), done.stderr
    assert "The parameter `log_std` grew" in cause["explanation"]
    assert cause["chain"][0]["file"].startswith("stable_baselines3/")
    assert diagnosis["remedy"]["scenarios"] == ["ppo_logstd"]


@pytest.mark.exhaustive
def test_an_infinite_action_bound_is_followed_to_the_line_that_sets_it(tmp_path):
    source = """
import gymnasium as gym, numpy as np
from stable_baselines3 import PPO
env = gym.make("Pendulum-v1")
env.action_space = gym.spaces.Box(0.0, np.inf, (1,), np.float32)  # here
PPO("MlpPolicy", env)
"""
    done, diagnosis = diagnose(tmp_path, source, "--replay")
    assert (diagnosis["root_cause"] or {}).get("line") == line_of(TRAIN + source), done.stderr
    assert "finite bounds" in diagnosis["remedy"]["advice"]


def test_the_next_best_lines_are_shown_and_said_to_be_close_only_when_they_are(tmp_path):
    source = """
optimizer = torch.optim.SGD(net.parameters(), lr=0.9)  # here
for step in range(400):
    loss = (net(2 * torch.randn(8, 3)) - 1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
    done, diagnosis, line = run(tmp_path, source)
    cause = diagnosis["root_cause"]
    assert (cause["fault"], cause["line"]) == ("step_size", line), done.stderr
    assert line + 2 in [candidate["line"] for candidate in cause["candidates"]]
    is_close = any(candidate["is_close"] for candidate in cause["candidates"])
    page = (tmp_path / "out" / "index.html").read_text()
    assert ("does not single" in page, f":{line + 2} (less likely)" in done.stderr, is_close) == (False, True, False)
    _, diagnosis = diagnose(tmp_path, LOOP + source.replace("0.9", "0.02").replace("2 * torch", "12 * torch"))
    assert diagnosis["root_cause"]["candidates"][0]["is_close"]


def test_of_several_loops_the_one_through_the_fewest_networks_is_blamed(tmp_path):
    source = """
cell, body, head = (torch.nn.Linear(3, 3).requires_grad_(False) for _ in range(3))
cell.weight.copy_(1.6 * torch.eye(3))
state = torch.ones(4, 3)
for step in range(400):
    message = cell(state)
    sent = message.flatten()  # here
    queued = sent.clone()
    received = queued.view(4, 3)
    hidden = body(state)
    state = received + 1e-3 * head(hidden)
    update(net(state).square().mean())
"""
    _, diagnosis, line = run(tmp_path, source)
    assert (diagnosis["root_cause"]["fault"], diagnosis["root_cause"]["line"]) == ("feedback", line)


def test_the_readmes_example_gets_an_edit_for_its_log_std_alone_and_its_patch_applies(tmp_path):
    example = ROOT / "examples" / "own_script"
    done, diagnosis = diagnose(tmp_path, (example / "train.py").read_text())
    assert diagnosis["root_cause"]["code"].startswith("mean, log_std = "), done.stderr
    patch = read_patch(tmp_path / "out" / "edits" / "clamp_log_std.diff", tmp_path)
    assert "chunk(2, dim=1)\n+    log_std = log_std.clamp(-5, 2)\n" in patch.text


def test_the_source_of_a_divisors_zero_is_found_where_python_records_no_columns(tmp_path):
    source = """
for step in range(40):
    gains = torch.zeros(4)
    counts = torch.full((4,), float(step < 30))  # here
    visits = counts.clone()
    means = gains / visits
    update((net(torch.ones(4, 3)).flatten() - means).square().mean())
"""
    like_python_3_10 = {"PYTHONNODEBUGRANGES": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    done, diagnosis = diagnose(tmp_path, LOOP + source, env=like_python_3_10)
    assert diagnosis["origin"]["expression"] == ""
    lines = [each["line"] for each in diagnosis["root_cause"]["candidates"]]
    assert lines[:1] == [line_of(TRAIN + LOOP + source)], done.stderr


def test_a_value_is_followed_through_statements_that_share_a_line(tmp_path):
    source = """
import numpy as np
for step in range(10):
    returns = np.ones(0 if step == 6 else 3)
    baseline = np.mean(returns); count = len(returns)  # here
    doubled = baseline * 2; scale = doubled + 1
    loss = net(torch.ones(3)).sum() * float(scale); update(loss)
"""
    done, diagnosis, line = run(tmp_path, source)
    cause, origin = diagnosis["root_cause"], diagnosis["origin"]
    assert (origin["op"], origin["line"], cause["line"]) == ("numpy.mean", line, line), done.stderr
    assert cause["code"] == "baseline = np.mean(returns); count = len(returns)"


SENSOR = """
import gymnasium, struct
class Sensor(gymnasium.Env):
    def step(self, action):
        return np.array(struct.unpack("3f", bytes([255 * action]) * 12), "float32"), 0.0, False, False, {}
env = gymnasium.Wrapper(Sensor())
"""
DATA = {
    "earlier checkpoint": ("net.load_state_dict(torch.load('weights.pt'))", "torch.ones(3)"),
    "np.isfinite()": ("rows = np.load('rows.npy')", "rows[step]"),
    "inside the environment": (SENSOR, "env.step(int(step == 5))[0]"),
    "from zeros": ("torch.use_deterministic_algorithms(True)\nrows = torch.empty(8, 3)", "rows[step]"),
}


@pytest.mark.parametrize("wanted", DATA)
def test_data_gets_the_advice_for_its_source(tmp_path, wanted):
    torch.save({"weight": torch.full((1, 3), torch.nan), "bias": torch.zeros(1)}, tmp_path / "weights.pt")
    np.save(tmp_path / "rows.npy", np.array([[1, 2, 3]] * 5 + [[1, np.nan, 3]] * 3, "float32"))
    set_up, row = DATA[wanted]
    loop = f"for step in range(8):\n    row = {row}\n    update(net(torch.as_tensor(row)).square().sum())"
    done, diagnosis = diagnose(tmp_path, f"{LOOP}import numpy as np\n{set_up}\n{loop}")
    cause = diagnosis["root_cause"]
    assert wanted in cause["edit"], done.stderr
    assert "dropna" not in cause["explanation"] + cause["edit"]


def test_a_flag_is_named_once_and_a_log_std_that_overflows_before_its_distribution_gets_the_usual_bounds(tmp_path):
    source = """
import sys
rate, log_std, mean = float(sys.argv[2]), torch.zeros(2, requires_grad=True), torch.zeros(2, requires_grad=True)
one = torch.optim.SGD([log_std], lr=rate)
other = torch.optim.SGD([mean], lr=rate)
for step in range(60):
    std = torch.exp(log_std)
    distribution = torch.distributions.Normal(mean, std)
    one.zero_grad()
    (-distribution.entropy().sum() + mean.square().sum()).backward()
    one.step(), other.step()
"""
    done, diagnosis = diagnose(tmp_path, source, arguments=["--lr", "3.7"])
    lines = [diagnosis["root_cause"], *diagnosis["root_cause"]["candidates"]]
    assert [each["setting"]["name"] for each in lines if each["setting"]] == ["--lr"], done.stderr
    assert [edit["name"] for edit in diagnosis["edits"] if edit["patch"]] == ["clamp_log_std"]
