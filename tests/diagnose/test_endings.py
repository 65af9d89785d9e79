"""`healthy` is a claim: every process and thread must be accounted for, and all that is said must be true."""

import platform
import sys
import tempfile
import textwrap

import psutil
import pytest
from packaging.version import Version

from support import FAULTY_LINE, TRAIN, diagnose, exhaustive, nanbench, strict_json

pytestmark = pytest.mark.slow
IMPORTS = "import concurrent.futures, multiprocessing, os, signal, subprocess, sys, threading, time\n"
DIES_OF_NAN = """
def learn():
    train(-1, steps=5)
    scale = torch.tensor(-1.0).sqrt()
    torch.distributions.Normal(0, scale)
"""


def run(folder, source, *options):
    return diagnose(folder, IMPORTS + textwrap.dedent(source), *options)[1]


@pytest.mark.parametrize(
    ("source", "updates"),
    [
        ("train(-1)\nos._exit(0)", 100),
        ("import ctypes\ntrain(-1)\nctypes.CDLL(None)._exit(0)", 99),  # nothing tells that the last one is over
        ("train(-1)\nos.execv(sys.executable, [sys.executable, '-c', ''])", 100),
        ("with multiprocessing.Pool(2) as pool:\n    pool.map(train, [-1] * 3, 1)", 300),
        ("thread = threading.Thread(target=lambda: (train(-1), sys.exit()))\nthread.start()", 100),
        ("train(-1)\nconcurrent.futures.ThreadPoolExecutor().submit(int, torch.nan).exception()", 100),
        ("train(-1)\nmultiprocessing.SimpleQueue().put(obj=1)", 100),
        ("def test():\n    try: 1 / 0\n    except Exception as e: sys.last_value = e\ntest()\ntrain(-1)", 100),
        ("train(-1)\nsubprocess.Popen(['sleep', '3'], stdout=-3, stderr=-3)", 100),
        (
            "train(-1)\nexec('F().set_exception(KeyError())', {'F': concurrent.futures.Future, '__name__': 'torch.x'})",
            100,
        ),
    ],
    ids=[
        "os._exit",
        "exit from C",
        "exec",
        "pool",
        "thread exits",
        "failure is fetched",
        "queue",
        "test runner",
        "helper lingers",
        "a task that torch's compiler drops",
    ],
)
def test_an_orderly_end_is_healthy_with_every_update_counted(tmp_path, source, updates):
    diagnosis = run(tmp_path, source)
    assert (diagnosis["verdict"], diagnosis["updates"]) == ("healthy", updates), diagnosis["summary"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (
            "train(-1, steps=81)\nos.kill(os.getpid(), 9)",
            "signal 9 (Killed). No non-finite value did harm in 80 updates",
        ),
        (
            "multiprocessing.Process(target=lambda: (train(-1), os.kill(os.getpid(), 9))).start()\ntrain(-1)",
            "process main.1 trained, but was not seen to end",
        ),
        (
            "threading.Thread(target=lambda: (train(-1), {}['key']), name='learner').start()",
            "thread learner died of something other than a non-finite value: KeyError",
        ),
        (
            "concurrent.futures.ThreadPoolExecutor().submit(lambda: (train(-1), {}['key']))",
            "A task in a pool died of something other than a non-finite value: KeyError",
        ),
        (
            "train(-1)\npool = multiprocessing.Pool(1)\npool.apply_async(int, 'x')\npool.close()\npool.join()",
            "A task in a pool died of something other than a non-finite value: ValueError",
        ),
        ("multiprocessing.Process(target=lambda: (train(-1), sys.exit(2))).start()", "process main.1 died of"),
        (
            """
            began = threading.Event()
            threading.Thread(target=lambda: (train(-1), began.set(), time.sleep(60)), name='late', daemon=True).start()
            began.wait()
            """,
            "the thread late, which trains, was still running",
        ),
    ],
    ids=["killed", "worker killed", "thread dies", "task dies", "pool task dies", "worker exits", "daemon thread"],
)
def test_a_part_of_the_run_that_is_unaccounted_for_makes_it_inconclusive(tmp_path, source, said):
    diagnosis = run(tmp_path, source)
    assert (diagnosis["verdict"], said in diagnosis["summary"]) == ("inconclusive", True), diagnosis["summary"]


@pytest.mark.parametrize(
    "start",
    [
        "threading.excepthook = lambda _: None\nthreading.Thread(target=learn).start()",
        "concurrent.futures.ThreadPoolExecutor().submit(learn)",
        "try:\n    learn()\nexcept ValueError:\n    exit()",
    ],
    ids=["own excepthook", "unread future", "caught and exits"],
)
def test_a_numerical_error_that_leaves_exit_code_0_is_a_failure_and_says_why(tmp_path, start):
    done, diagnosis = diagnose(tmp_path, IMPORTS + DIES_OF_NAN + start)
    assert (diagnosis["verdict"], diagnosis["exit_code"], diagnosis["origin"]["op"]) == ("failed", 0, "sqrt")
    assert "torch gives only for a non-finite value" in diagnosis["exception"]["reason"]
    assert diagnosis["exception"]["reason"] in done.stderr


def test_a_process_with_no_updates_of_its_own_does_not_date_the_failure(tmp_path):
    diagnosis = run(tmp_path, DIES_OF_NAN + "multiprocessing.Pool(1).apply(learn)")
    assert diagnosis["summary"] == "A non-finite value stopped the run, which took 5 updates in all."


GUARDED = """
def learn():
    weights = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.01)
    for step in range({steps}):
        optimizer.zero_grad()
        (weights * (step != 10)).sqrt().sum().backward()
        if not weights.grad.isfinite().all():
            {answer}
        optimizer.step()
learn()
open("ends", "a").write("x")
"""


def test_a_run_that_gives_up_on_its_gradients_failed_and_is_run_once(tmp_path):
    diagnosis = run(tmp_path, GUARDED.format(steps=100, answer="return"))
    assert (diagnosis["harm"]["kind"], diagnosis["harm"]["update"], diagnosis["origin"]["op"]) == (
        "stopped",
        11,
        "sqrt",
    )
    assert (tmp_path / "ends").read_text() == "x"


def test_a_run_that_only_skips_its_last_step_is_healthy(tmp_path):
    diagnosis = run(tmp_path, GUARDED.format(steps=11, answer="continue"))
    assert diagnosis["verdict"] == "healthy"
    assert diagnosis["notes"] == ["The script itself skipped 1 update with non-finite gradients."]


def test_a_hand_written_step_that_was_taken_is_not_called_a_skip(tmp_path):
    diagnosis = run(tmp_path, "train(50)")
    assert (diagnosis["verdict"], diagnosis["notes"]) == ("failed", [])


def test_reports_that_cannot_be_written_make_no_claim(tmp_path):
    """A limit on file size stands in for a full disk, which would take a mount."""
    source = """
        import resource
        train(-1, steps=10)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        train(50)
    """
    diagnosis = run(tmp_path, source)
    assert (diagnosis["verdict"], diagnosis["updates"]) == ("inconclusive", 110)
    assert "did harm" not in diagnosis["summary"]
    assert "could not be saved" in diagnosis["notes"][-1]


DAEMONISES = "import os\nif os.fork():\n    os._exit(0)\nos.setsid()\n"


def test_a_daemon_is_waited_for(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("NANBENCH_WAITS", "leftovers=120")
    (tmp_path / "train.py").write_text(DAEMONISES + TRAIN + "train(50)")
    code, _, errors = cli("diagnose", "--", sys.executable, "train.py")
    assert (code, f"train.py:{FAULTY_LINE + 4}" in errors) == (1, True), errors


def test_a_daemon_that_goes_on_is_named_and_left_running(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("NANBENCH_WAITS", "leftovers=0.5")
    (tmp_path / "train.py").write_text(DAEMONISES + "import time\ntime.sleep(60)")
    code, _, errors = cli("diagnose", "--", sys.executable, "train.py")
    daemon = psutil.Process(int(errors.partition("while its process ")[2].split()[0]))
    assert (code, daemon.cmdline()[-1], "-I" in errors.split()) == (3, "train.py", False)
    daemon.kill()


DISTRIBUTED = """
import os, sys, torch, torch.distributed as dist

def work(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}/{os.getppid()}", rank=rank, world_size=2)
    net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    for step in range(60):
        optimizer.zero_grad()
        (net(torch.randn(4, 2)).square() * ((rank, step) != (1, 40))).sqrt().sum().backward()
        optimizer.step()
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""


def test_ranks_take_each_update_together_and_the_one_that_made_the_value_is_named(tmp_path):
    (tmp_path / "train.py").write_text(DISTRIBUTED)
    command = ("diagnose", "--out", "out", "--", sys.executable, "train.py", tmp_path)
    done = nanbench(*command, cwd=tmp_path, env={"GLOO_SOCKET_IFNAME": "lo"})
    diagnosis = strict_json(tmp_path / "out" / "diagnosis.json")
    assert (diagnosis["updates"], diagnosis["harm"]["update"], diagnosis["harm"]["rank"]) == (60, 41, 1), done.stderr
    assert (diagnosis["origin"]["op"], diagnosis["summary"].endswith("on rank 1.")) == ("sqrt", True)


WITH_A_REMOTE_RUNNER = """
import pathlib, sys
import gymnasium as gym, numpy as np
from ray.rllib.algorithms.ppo import PPOConfig
from nanbench.adapters.ray_runtime import loopback_cluster

class Tank(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (2,), np.float32), gym.spaces.Discrete(2)

    def __init__(self, config):
        self.level = config["level"]

    def reset(self, seed=None, options=None):
        return np.ones(2, np.float32), {}

    def step(self, action):
        self.level -= 1
        reward = np.log(self.level)
        return np.ones(2, np.float32), float(reward), False, int(self.level) % 20 == 0, {}

with loopback_cluster(cpus=2, gpus=0, scratch=pathlib.Path(sys.argv[1])):
    config = PPOConfig().environment(Tank, env_config={"level": float(sys.argv[2])}).env_runners(num_env_runners=1)
    algorithm = config.training(train_batch_size_per_learner=64, minibatch_size=32, num_epochs=2).build_algo()
    for _ in range(4):
        algorithm.train()
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("level", "verdict", "line"), [(900.5, "healthy", None), (150.5, "failed", "reward = np.log(self.level)")]
)
def test_the_env_runners_of_a_ray_cluster_that_the_script_starts_are_watched(tmp_path, level, verdict, line):
    (tmp_path / "train.py").write_text(WITH_A_REMOTE_RUNNER)
    with tempfile.TemporaryDirectory() as scratch:  # the path of Ray's socket must be short
        command = ("diagnose", "--out", "out", "--", sys.executable, "train.py", scratch, level)
        done = nanbench(*command, cwd=tmp_path, env={"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})
    diagnosis = strict_json(tmp_path / "out" / "diagnosis.json")
    assert (diagnosis["verdict"], (diagnosis["root_cause"] or {}).get("code")) == (verdict, line), done.stderr


LEARNER = """
import ctypes

def learn(is_bad=lambda step: False, steps=60):
    weights = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.01)
    for step in range(steps):
        loss = (weights * (-1 if is_bad(step) else 1)).sqrt().sum()
        if not loss.isfinite():
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
LEAVES_FROM_C = "ctypes.CDLL(None)._exit(0)"


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (f"learn(lambda step: step >= 10)\n{LEAVES_FROM_C}", "skipped"),
        (f"{DIES_OF_NAN}\ntry:\n    learn()\nfinally:\n    {LEAVES_FROM_C}", "stopped"),
    ],
    ids=["skips", "error under finally"],
)
def test_an_exit_from_c_with_code_0_hides_no_harm(tmp_path, source, kind):
    diagnosis = run(tmp_path, LEARNER + source, "--no-replay")
    assert (diagnosis["verdict"], diagnosis["harm"]["kind"], diagnosis["exit_code"]) == ("failed", kind, 0)


@pytest.mark.parametrize(("end", "is_clean"), [(LEAVES_FROM_C, True), ("os.kill(os.getpid(), 9)", False)])
def test_under_a_launcher_an_exit_from_c_is_told_from_a_kill(tmp_path, end, is_clean):
    (tmp_path / "train.py").write_text(f"import torch\n{IMPORTS}{LEARNER}\nlearn()\ntime.sleep(1)\n{end}")
    nanbench("diagnose", "--out", "out", "--", "sh", "-c", f"{sys.executable} train.py; echo done", cwd=tmp_path)
    kernel_tells = Version(".".join(platform.release().replace("-", ".").split(".")[:2])) >= Version("6.15")
    verdict = strict_json(tmp_path / "out" / "diagnosis.json")["verdict"]
    assert verdict == ("healthy" if is_clean and kernel_tells else "inconclusive")


IN_A_RAY_ACTOR = """
import ray

ray.init(num_cpus=1, include_dashboard=False, object_store_memory=80 * 2**20, _node_ip_address="127.0.0.1")

@ray.remote
class Learner:
    def train(self):
        {}

learner = Learner.remote()
ray.wait([learner.train.remote()])
"""


@pytest.mark.parametrize(
    ("task", "verdict"),
    [
        ("learn()", "healthy"),
        exhaustive("learn(lambda step: step >= 10)", "failed"),
        exhaustive("learn(), torch.distributions.Normal(0, torch.tensor(-1.0).sqrt())", "failed"),
        exhaustive("learn(), {}['key']", "inconclusive"),
    ],
)
def test_a_ray_actor_is_judged_by_the_end_of_its_last_task(tmp_path, task, verdict):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    source = LEARNER + IN_A_RAY_ACTOR.format(task)
    done, diagnosis = diagnose(
        tmp_path, source, "--no-replay", python=sys.executable, env={"HOME": str(tmp_path)}, cold=True
    )
    assert diagnosis["verdict"] == verdict, done.stderr
