"""Runs that get over their harm are healthy, and those that only seem to are not."""

import pytest
import torch

import warm
from support import BUSY_THREAD, SCRIPT_PYTHON, TRAIN, diagnose, line_of

pytestmark = pytest.mark.slow
START = """
import copy, math
torch.manual_seed(0)

def new():
    net = torch.nn.Linear(2, 1)
    return net, torch.optim.SGD(net.parameters(), lr=0.05)

def update(net, optimizer, is_bad=False, rewrites=False):
    x = torch.randn(32, 2)
    weight = torch.tensor(-1.0 if is_bad else 1.0).sqrt()  # here
    loss = weight * (net(x) - x.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    for parameter in net.parameters() if rewrites else ():
        parameter.grad.nan_to_num_(0.0)
    optimizer.step()
    return loss.item()

def with_rollback(is_bad):
    for step in range(200):
        good = copy.deepcopy(net.state_dict())
        if math.isnan(update(net, optimizer, is_bad(step))):
            net.load_state_dict(good)

net, optimizer = new()
"""
LINE = line_of(TRAIN + START)
POPULATION = """
members = [new() for _ in range(3)]
for generation in range(4):
    losses = [[update(*members[i], (generation, i, step) == (1, 1, 5)) for step in range(10)][-1] for i in range(3)]
    for loss, (member, _) in zip(losses, members):
        if math.isnan(loss):
            member.load_state_dict(members[0][0].state_dict())
"""
SWEEP = """
for trial in range(3):
    net, optimizer = new()
    if not any(math.isnan(update(net, optimizer, (trial, step) == (1, 5))) for step in range(20)):
        torch.save(net.state_dict(), f"trial_{trial}.pt")
"""
RETRIES = """
import multiprocessing

def attempt(bad_step, saves):
    net, optimizer = new()
    for step in range(20):
        if math.isnan(update(net, optimizer, step == bad_step)):
            break
    if saves:
        torch.save(net.state_dict(), f"attempt_{bad_step}.pt")
    if step == bad_step:
        torch.distributions.Normal(net.bias, 1.0)

def retry(saves):
    for bad_step in (5, -1):
        process = multiprocessing.get_context("fork").Process(target=attempt, args=(bad_step, saves))
        process.start(), process.join()
"""
BESIDE_A_POOL = """
import multiprocessing

with multiprocessing.get_context("fork").Pool(1) as pool:
    for step in range(200):
        update(net, optimizer, pool.apply(bool, [20 <= step < 60]), True)
"""


@pytest.mark.parametrize(
    ("source", "incidents", "how"),
    [
        ("for step in range(200):\n    update(net, optimizer, step in (20, 21, 60), True)", 2, "rewrote the gradients"),
        ("with_rollback(lambda step: step in (20, 50, 80))", 3, "finite again"),
        ("with_rollback(lambda step: step < 100 and step % 5 == 4)", 20, "finite again"),
        (POPULATION, 1, "finite again"),
        (SWEEP, 1, "left those weights behind"),
        (RETRIES + "retry(saves=False)", 1, "left those weights behind"),
        (BESIDE_A_POOL, 1, "rewrote the gradients"),
    ],
    ids=["rewrite", "rollback", "many rollbacks", "population", "sweep", "new process", "beside a pool"],
)
def test_a_script_that_recovers_ends_as_it_would_and_is_healthy_with_a_warning(tmp_path, source, incidents, how):
    done, diagnosis = diagnose(tmp_path, f"{START}{source}\nprint(net.weight.tolist(), torch.rand(1).item())")
    plain = warm.run([SCRIPT_PYTHON, "train.py"], cwd=tmp_path).stdout
    assert (done.returncode, diagnosis["verdict"], diagnosis["harm"], done.stdout) == (0, "healthy", None, plain)
    (warning,) = diagnosis["warnings"]
    assert (warning["kind"], warning["line"], warning["incidents"]) == ("recovered", LINE, incidents), done.stderr
    assert how in warning["message"]
    assert (diagnosis["runs"], diagnosis["kept"]) == (1, [])


TWO_NETWORKS = """
critic = new()
for step in range(60):
    update(net, optimizer), update(*critic, step == 20)
"""
IN_THE_FIRST_ROUND = """
value, policy = new(), new()
for step in range(5):
    update(net, optimizer, value[0].weight.isnan().any()), update(*value, step == 0), update(*policy)
"""
BEFORE_THE_ACTORS_TURN = """
actor = new()
for step in range(60):
    update(net, optimizer, step == 1)
    if step > 2:
        update(*actor)
"""
TWO_STAGES = """
for step in range(20):
    update(net, optimizer, step == 10)
torch.save(net.state_dict(), "encoder.pt")
head = new()
for step in range(20):
    update(*head)
"""
MOST_SEEDS = """
for seed in range(4):
    net, optimizer = new()
    for step in range(20):
        update(net, optimizer, seed < 3 and step == 2)
"""
STALE_MOMENTS = """
optimizer = torch.optim.Adam(net.parameters())
with_rollback(lambda step: step == 20)
"""


@pytest.mark.parametrize(
    ("source", "update", "said"),
    [
        ("for step in range(200):\n    update(net, optimizer, step >= 100, True)", 101, "its last 100 steps"),
        (BEFORE_THE_ACTORS_TURN, 2, "gradients"),
        ("with_rollback(lambda step: step >= 20 and step % 3 == 2)", 21, "still lost 17 of its last 50 updates"),
        ("with_rollback(lambda step: step >= 100)", 101, ""),
        (STALE_MOMENTS, 21, ""),
        (TWO_NETWORKS, 42, ""),
        (IN_THE_FIRST_ROUND, 2, ""),
        (TWO_STAGES, 11, "encoder.pt is poisoned"),
        (RETRIES + "retry(saves=True)", 6, "attempt_5.pt is poisoned"),
        (MOST_SEEDS, 3, "lost 54 of its 80 updates"),
    ],
    ids=[
        "rewrites",
        "before the actor",
        "keeps losing",
        "stuck",
        "stale moments",
        "one of two",
        "first round",
        "saved",
        "saved elsewhere",
        "most seeds",
    ],
)
def test_a_script_that_does_not_really_recover_has_failed(tmp_path, source, update, said):
    done, diagnosis = diagnose(tmp_path, START + source, "--no-replay")
    assert (done.returncode, diagnosis["exit_code"], diagnosis["harm"]["update"]) == (1, 0, update), done.stderr
    assert (diagnosis["origin"]["line"], said in diagnosis["summary"]) == (LINE, True), done.stderr


def test_endless_rewriting_is_told_of_at_once_and_gets_its_origin_in_a_process_that_cannot_be_forked(tmp_path):
    source = BUSY_THREAD + "for step in range(200):\n    update(net, optimizer, 20 <= step < 60 or step >= 100, True)"
    done, diagnosis = diagnose(tmp_path, START + source, "--no-replay")
    assert (diagnosis["harm"]["update"], diagnosis["origin"]["line"]) == (101, LINE), done.stderr
    assert [each["update"] for each in diagnosis["warnings"] if each["kind"] == "skipping"] == [132]


def test_a_harm_after_a_recovery_gets_its_own_origin_and_last_good_state(tmp_path):
    source = START + "with_rollback(lambda step: step == 20)\n"
    source += "net(torch.zeros(2).log()).sum().backward()\noptimizer.step()"
    done, diagnosis = diagnose(tmp_path, source)
    assert (diagnosis["harm"]["update"], diagnosis["origin"]["op"]) == (201, "log"), done.stderr
    assert [(each["kind"], each["line"]) for each in diagnosis["warnings"]] == [("recovered", LINE)]
    assert torch.load(tmp_path / "out" / "last_good.pt", weights_only=True)["update"] == 200
