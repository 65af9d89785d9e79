"""Scripts on a GPU, real or simulated, and training that `diagnose` does not support."""

import sys

import pytest

import cuda_like
from benchmarks.known_answers import known_answers
from support import BUSY_THREAD, TRAIN, diagnose, line_of, nanbench, strict_json

pytestmark = pytest.mark.slow
KNOWN = {known.script.stem: known for known in known_answers("cases", "causes")}
SAMPLING = """
import os, sys
torch.set_default_device(os.environ["DEVICE"])
net = torch.nn.Linear(3, 4)
optimizer = torch.optim.Adam(net.parameters())
for step in range(100):
    fault = sys.argv[1] if step == 80 else ""
    legal = torch.tensor([fault != "mask", fault != "mask", False, False])
    logits = net(torch.randn(3))
    probs = logits.masked_fill(~legal, -torch.inf).softmax(-1)  # here
    action = torch.multinomial(probs - 0.1 * (fault == "negative"), 1)
    loss = -probs.gather(0, action + 9 * (fault == "index")).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    reward = loss.item()
"""


def sampling(folder, variables, fault, *options):
    return diagnose(folder, SAMPLING, *options, arguments=[fault], env=variables)


def line_in_the_script(source):
    return line_of(TRAIN + source)


def test_a_nan_that_fails_a_kernels_assertion_is_traced_in_a_second_run(tmp_path, gpu_variables):
    done, diagnosis = sampling(tmp_path, gpu_variables, "mask")
    assert (done.returncode, diagnosis["found_by"], diagnosis["runs"]) == (1, "second_run", 2), done.stderr
    assert (diagnosis["harm"]["kind"], diagnosis["harm"]["update"]) == ("crash", 81)
    assert (diagnosis["origin"]["op"], diagnosis["origin"]["line"]) == ("_softmax", line_in_the_script(SAMPLING))
    assert diagnosis["root_cause"]["fault"] == "mask"
    assert "tracing from update 17" in done.stderr


def test_with_no_second_run_the_assertion_is_inconclusive_and_the_next_command_settles_it(tmp_path, gpu_variables):
    done, diagnosis = sampling(tmp_path, gpu_variables, "mask", "--no-replay")
    assert (done.returncode, "a GPU kernel failed an assertion" in diagnosis["summary"]) == (3, True), done.stderr
    assert ("something other than" in done.stderr, "--trace-from 17 " in diagnosis["next_command"]) == (False, True)
    done, diagnosis = sampling(tmp_path, gpu_variables, "mask", "--trace-from", "17")
    assert (done.returncode, diagnosis["origin"]["op"], diagnosis["runs"]) == (1, "_softmax", 1), done.stderr


def test_an_assertion_on_a_negative_probability_is_a_refusal(tmp_path, gpu_variables):
    done, diagnosis = sampling(tmp_path, gpu_variables, "negative")
    assert (done.returncode, diagnosis["harm"]["kind"], diagnosis["origin"]) == (1, "refused", None), done.stderr


def test_an_assertion_on_an_index_is_not_blamed_on_a_nan(tmp_path, gpu_variables):
    done, diagnosis = sampling(tmp_path, gpu_variables, "index")
    assert (done.returncode, diagnosis["runs"], diagnosis["harm"]) == (3, 2, None), done.stderr
    assert ("gather's index " in diagnosis["summary"], diagnosis["next_command"]) == (True, "")


SPOILED = """
import os
torch.set_default_device(device := os.environ["DEVICE"])
model = net = torch.nn.Linear(4, 3)
optimizer = torch.optim.Adam(net.parameters())
batches = [torch.rand(8, 4, device="cpu") * (step != 40) for step in range(60)]
{before}
for batch in batches:
    batch = batch.to(device, non_blocking=True)
    output = model(batch / batch.sum())  # here
    optimizer.zero_grad()
    output.square().mean().backward()
    optimizer.step()
{after}
"""
IN_A_GROUP = """
torch.distributed.init_process_group(store=torch.distributed.HashStore(), rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(net)
"""
PINNED = """
torch.set_default_device("cpu")
batches = torch.utils.data.DataLoader(batches, None, num_workers=2, pin_memory=True)
"""
CUDA_GRAPHS = """
compiled = torch.compile(net, mode="reduce-overhead")
model = lambda inputs: torch.compiler.cudagraph_mark_step_begin() or compiled(inputs)
"""
ENDS_ITS_GROUP = "torch.distributed.destroy_process_group()"


@pytest.mark.parametrize(
    ("device", "before", "after"),
    [
        pytest.param("cpu", IN_A_GROUP + BUSY_THREAD, ENDS_ITS_GROUP, id="gloo"),
        pytest.param("cuda", IN_A_GROUP, ENDS_ITS_GROUP, id="nccl", marks=pytest.mark.cuda),
        pytest.param("cuda", PINNED, "", id="pinned", marks=pytest.mark.cuda),
        pytest.param("cuda", CUDA_GRAPHS, "", id="graphs", marks=pytest.mark.cuda),
    ],
)
def test_the_origin_is_found_behind_the_fence_as_the_script_ends(tmp_path, device, before, after):
    source, variables = SPOILED.format(before=before, after=after), {"DEVICE": device, "GLOO_SOCKET_IFNAME": "lo"}
    done, diagnosis = diagnose(tmp_path, source, "--no-replay", env=variables)
    assert (diagnosis["found_by"], diagnosis["notes"]) == ("redo", []), done.stderr
    assert diagnosis["origin"]["line"] == line_in_the_script(source)


def test_after_a_later_assertion_the_origin_of_an_earlier_harm_is_found_in_a_second_run(tmp_path, gpu_variables):
    source = SPOILED.format(before="", after="torch.multinomial(output.softmax(1), 1).tolist()")
    done, diagnosis = diagnose(tmp_path, source, env=gpu_variables)
    assert (diagnosis["found_by"], diagnosis["origin"]["line"]) == ("second_run", line_in_the_script(source))
    assert diagnosis["notes"] == ["The failing code was not run again, since a GPU kernel had failed an assertion."]
    assert done.returncode == 1


CAPTURED = """
import os
torch.set_default_device(device := os.environ["DEVICE"])
net, inputs = torch.nn.Linear(3, 1), torch.ones(3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)

def update():
    net(inputs).sum().backward()
    optimizer.step()

if device == "cuda":
    with torch.cuda.stream(torch.cuda.Stream()):
        update()
    torch.cuda.synchronize()
    optimizer.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        update()
    graph.replay()
else:
    import cuda_like
    update()
    with cuda_like.capture():
        update()
        open("written during the capture", "w").close()
print("trained", bool(net.weight.isfinite().all()))
"""


def test_a_captured_step_is_left_alone_and_the_run_is_not_called_healthy(tmp_path, gpu_variables):
    done, diagnosis = diagnose(tmp_path, CAPTURED, env=gpu_variables)
    assert (done.returncode, done.stdout, diagnosis["exit_code"]) == (3, "trained True\n", 0), done.stderr
    assert diagnosis["summary"].endswith("captured in a CUDA graph, whose replays cannot be watched.")


@pytest.mark.parametrize(
    ("pretence", "said"),
    [
        ("import torch; torch.Tensor.is_cpu, torch.Tensor.is_mps = False, True", "Training on MPS is not watched"),
        ("import torch; torch.__version__ = '1.13.1'; del torch.amp.GradScaler", "torch 1.13.1 is not watched"),
    ],
)
def test_a_device_or_a_torch_that_is_not_supported_is_named(tmp_path, pretence, said):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nif '-m' not in sys.orig_argv: exec({pretence!r})")
    done, diagnosis = diagnose(tmp_path, "print(train(5).isnan().all().item())", env={"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, done.stdout, diagnosis["exit_code"]) == (3, "True\n", 0), done.stderr
    assert diagnosis["summary"].startswith(said)


def test_a_second_run_reuses_a_cuda_seed_that_came_from_the_clock(tmp_path):
    source = """
import time
seed = time.time_ns() % 2**31
torch.manual_seed(seed), torch.cuda.manual_seed_all(seed)
if torch.cuda.is_available():
    print("seed", torch.cuda.initial_seed())
else:
    print("seed", torch.cuda._lazy_seed_tracker.manual_seed_all_cb[0].__closure__[0].cell_contents)
kept = torch.zeros(2) / 0
weights = train(-1, steps=3)
for step in range(3):
    (weights * (kept if step else 1)).sum().backward()
    weights.data += weights.grad
"""
    done, diagnosis = diagnose(tmp_path, source, "--replay")
    assert diagnosis["runs"] == 2, done.stderr
    assert (tmp_path / "out" / "replay.log").read_text().splitlines()[0] == done.stdout.splitlines()[0]


@pytest.mark.cuda_like
@pytest.mark.parametrize(
    ("name", "optimizers"),
    [
        ("custom_backward", "foreach"),
        ("early_micro_batch", "foreach"),
        ("hand_written_update", "foreach"),
        ("stuck_behind_a_scaler", "fused"),
        ("frozen_adam", "foreach"),
        ("frozen_adam", "fused"),
        ("logstd_head", "foreach"),
        ("fed_back_embedding", "fused"),
    ],
)
def test_the_first_run_gives_the_line_to_change_in_the_cuda_like_mode(tmp_path, name, optimizers):
    """`pytest --cuda-like foreach tests/diagnose` runs every case so."""
    known, command = KNOWN[name], ("diagnose", "--out", "out", "--no-replay", "--", sys.executable)
    done = nanbench(*command, known.script, cwd=tmp_path, env=cuda_like.variables(optimizers))
    diagnosis = strict_json(tmp_path / "out" / "diagnosis.json")
    assert known.is_named_by(diagnosis["root_cause"]), done.stderr
    assert diagnosis["root_cause"]["fault"] == known.fault
    assert known.origin is None or diagnosis["origin"]["line"] == known.origin["line"]
    assert known.kind != "slow" or diagnosis["warnings"][0]["update"] < diagnosis["harm"]["update"]
