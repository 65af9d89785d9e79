"""`nanbench.watch()`, and through it the detectors and the tracer."""

import copy
import inspect
import linecache
import math
import subprocess
import sys
import threading
import types
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import nanbench
from nanbench.probe.core import Probe
from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check
from nanbench.probe.steps.ledger import Ledger

pytestmark = [pytest.mark.xdist_group("torch"), pytest.mark.filterwarnings("ignore:invalid value")]


@pytest.fixture
def net(any_device):
    torch.manual_seed(0)
    return nn.Linear(3, 2)


def step(net, optimizer, loss_of):
    optimizer.zero_grad()
    loss_of(net(torch.randn(4, 3, dtype=net.weight.dtype))).backward()
    optimizer.step()


def snapshot(net, optimizer):
    return copy.deepcopy((net.state_dict(), optimizer.state_dict()["state"]))


def test_with_two_optimizers_each_update_has_its_own_raw_norm_and_its_skips_are_counted(net):
    other = nn.Linear(3, 2)
    optimizers = {each: torch.optim.SGD(each.parameters(), lr=0.1) for each in (net, other)}
    raw = []
    with nanbench.watch() as seen:
        for scale in (100, 200, math.nan, 300):
            for each, optimizer in optimizers.items():
                optimizer.zero_grad()
                (each(torch.randn(4, 3)).sum() * (scale if each is net else 50)).backward()
                raw.append(nn.utils.clip_grad_norm_(each.parameters(), 1.0).item())
                if math.isfinite(raw[-1]):
                    optimizer.step()
    norms_seen = [row.gradient_norm for row in seen.recent]
    assert norms_seen[:4] + norms_seen[-2:] == pytest.approx(raw[:4] + raw[-2:], rel=1e-5)
    assert (seen.skipped_updates, seen.skips_in_a_row, seen.harm) == (1, 0, None)


def test_bad_gradients_are_refused_before_they_reach_the_weights(net):
    optimizer = torch.optim.Adam(net.parameters())
    with pytest.raises(nanbench.NonFiniteError, match=r"At update 2, .* gradients \(weight, bias\)"), nanbench.watch():
        step(net, optimizer, torch.sum)
        before = snapshot(net, optimizer)
        step(net, optimizer, lambda out: (out * 0).sqrt().sum())
    torch.testing.assert_close(snapshot(net, optimizer), before, rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "scale", "healthy_steps"), [(torch.float16, 1e-4, 0), (torch.float32, 1e25, 2)])
def test_a_step_that_makes_its_own_poison_is_undone(net, dtype, scale, healthy_steps):
    # The fused kernel works in float32, and so makes no poison of float16's small gradients.
    optimizer = torch.optim.Adam(net.to(dtype).parameters(), fused=False if dtype is torch.float16 else None)
    with pytest.raises(nanbench.NonFiniteError), nanbench.watch():
        for _ in range(healthy_steps):
            step(net, optimizer, torch.sum)
        before = snapshot(net, optimizer)
        step(net, optimizer, lambda out: scale * out.sum())
    torch.testing.assert_close(snapshot(net, optimizer), before, rtol=0, atol=0)


def test_an_error_that_is_caught_is_raised_again_at_the_next_step(net):
    optimizer, before = torch.optim.SGD(net.parameters(), lr=0.1), net.weight.clone()
    with pytest.raises(nanbench.NonFiniteError), nanbench.watch():
        for _ in range(2):
            with pytest.raises(nanbench.NonFiniteError):
                step(net, optimizer, lambda out: out.sum() * math.nan)
    assert torch.equal(net.weight, before)


def test_other_errors_pass_through_and_every_hook_is_removed(net):
    def hooks():
        return (
            torch.autograd.backward,
            torch.Tensor.item,
            threading.excepthook,
            np.geterr(),
            sys.gettrace(),
            torch._C._len_torch_dispatch_stack(),
        )

    before = hooks()
    with pytest.raises(KeyError), nanbench.watch(trace=True):
        raise KeyError("inf")
    assert hooks() == before
    step(net, torch.optim.SGD(net.parameters(), lr=0.1), lambda out: out.sum() * math.nan)
    assert net.weight.isnan().all()


def mask_then_entropy(out):
    log_probs = out.masked_fill(torch.tensor([True, False]), -torch.inf).log_softmax(-1)
    probs = log_probs.exp()
    return -(probs * log_probs).sum()  # origin: mul forward


def harmless_inf_beside_a_harmful_nan(out):
    scales = torch.tensor([0.0, -1.0]).pow(-0.5)  # origin: pow forward
    return (out * scales.masked_fill(scales.isinf(), 0)).sum()


def discarded_nan_before_a_harmful_one(out):
    noise = torch.zeros(2) / 0
    scales = torch.where(noise.isnan(), -1.0, noise).log()  # origin: log forward
    return (out * scales).sum()


def one_bad_row_of_two_is_sampled(out):
    memory = torch.zeros(3, 2)
    memory[0] = torch.tensor(-1.0).sqrt()
    memory[1] = torch.tensor(2.0).acos()  # origin: acos forward
    return (out * memory[torch.tensor([1, 2, 1, 2])]).sum()


def overflow_in_a_cast(out):
    scale = torch.tensor(1e5).half()  # origin: _to_copy data
    return (out * scale.float()).sum()


def out_into_numpy_and_back(out):
    growth = torch.tensor([100.0, 1.0]).exp()  # origin: exp forward
    centred = growth.cpu().numpy() - 1
    return (out * torch.as_tensor(centred)).sum()


@dataclass
class Transition:
    reward: float


def stored_in_an_object(out):
    memory = [Transition(1.0)]
    memory.append(Transition(np.log(np.float64(-1))))  # origin: numpy.log data
    return (out * torch.tensor([transition.reward for transition in memory])).sum()


def born_in_backward(out):
    distance = (out - out.detach()).square().sum().sqrt()  # origin: sqrt backward
    return 2 * distance


def born_in_a_checkpointed_backward(out):
    def distance(part):
        return (part - part.detach()).square().sum().sqrt()  # origin: sqrt backward

    return checkpoint(distance, out, use_reentrant=True)


def born_in_a_second_derivative(out):
    size = (out * 0).abs().pow(1.5).sum()  # origin: pow backward
    return torch.autograd.grad(size, out, create_graph=True)[0].sum()


def born_in_numpy_inside_a_backward(out):
    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda context, values: values.clone())

        @staticmethod
        def backward(context, gradient):
            scale = np.sqrt(-gradient.cpu().numpy())  # origin: numpy.sqrt data
            return torch.as_tensor(scale, device=gradient.device)

    return Scaled.apply(out).sum()


def sampled_from_a_fully_masked_row(out):
    probs = out.masked_fill(torch.tensor(True), -torch.inf).softmax(-1)  # origin: _softmax forward
    return out.gather(1, torch.multinomial(probs, 1)).sum()


def drawn_with_a_nan_probability(out):
    chance = (out.detach() * 0) / 0  # origin: div forward
    return (out * torch.bernoulli(chance)).sum()


def given_to_cross_entropy(out):
    chance = (-out.exp()).sqrt()  # origin: sqrt forward
    return nn.functional.binary_cross_entropy(chance, torch.ones_like(chance))


def refused_by_a_distribution(out):
    logits = out / torch.zeros(())  # origin: div forward
    return torch.distributions.Categorical(logits=logits.abs()).entropy().sum()


@pytest.mark.parametrize(
    "loss_of",
    [
        mask_then_entropy,
        harmless_inf_beside_a_harmful_nan,
        discarded_nan_before_a_harmful_one,
        one_bad_row_of_two_is_sampled,
        overflow_in_a_cast,
        out_into_numpy_and_back,
        stored_in_an_object,
        born_in_backward,
        born_in_a_checkpointed_backward,
        born_in_a_second_derivative,
        born_in_numpy_inside_a_backward,
        sampled_from_a_fully_masked_row,
        drawn_with_a_nan_probability,
        given_to_cross_entropy,
        refused_by_a_distribution,
    ],
)
def test_tracing_names_the_value_that_did_the_harm(net, loss_of):
    optimizer = torch.optim.Adam(net.parameters())
    with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch(trace=True):
        step(net, optimizer, loss_of)
    origin = raised.value.harm.origin
    assert linecache.getline(origin.file, origin.line) in inspect.getsource(loss_of)
    assert linecache.getline(origin.file, origin.line).endswith(f"# origin: {origin.op} {origin.phase}\n")
    assert f"{origin.file}:{origin.line}" in str(raised.value)


def test_code_that_a_library_generates_is_not_taken_for_the_users(net):
    from torch_geometric.nn import GCNConv

    layer, edges = GCNConv(2, 2, normalize=False), torch.tensor([[0, 1], [2, 2]])
    torch.nn.init.eye_(layer.lin.weight)
    with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch(trace=True):
        step(net, torch.optim.SGD(net.parameters()), lambda out: layer(out + 3e38, edges).square().sum())
    origin = raised.value.harm.origin
    assert (origin.op, origin.file) == ("scatter_add_", __file__)


def test_a_number_is_followed_into_the_optimizer(net):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch(trace=True):
        optimizer.param_groups[0]["lr"] = float(np.sqrt(np.float64(-1)))
        step(net, optimizer, torch.sum)
    assert raised.value.harm.origin.op == "numpy.sqrt"


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.LBFGS])
def test_a_forward_pass_that_the_optimizer_calls_back_for_is_still_the_forward_pass(net, kind):
    optimizer = kind(net.parameters())

    def loss_and_gradients():
        (loss := (net(torch.ones(3)) * 0).log().sum()).backward()
        return loss

    with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch(trace=True):
        optimizer.step(loss_and_gradients)
    assert (raised.value.harm.origin.op, raised.value.harm.origin.phase) == ("log", "forward")


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_the_log_of_zero_is_minus_infinity_whatever_the_statement_does_with_it(net):
    with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch(trace=True):
        surprise = -np.log(np.zeros(2))
        step(net, torch.optim.SGD(net.parameters()), lambda out: (out * torch.tensor(surprise)).sum())
    assert (raised.value.harm.origin.op, raised.value.harm.origin.value) == ("numpy.log", "-inf")


@pytest.mark.parametrize(
    ("habit", "harm", "skips"), [("steps", "gradients", 0), ("skips", None, 1), ("accumulates", "gradients", 0)]
)
def test_a_hand_written_update_is_skipped_only_if_the_weights_stayed(any_device, habit, harm, skips):
    weights = torch.ones(2, requires_grad=True)
    probe = Probe(Ledger())
    seen = probe.ledger.observation
    with probe.undo:
        probe.watch_torch(search_heap=False)  # other tests leave optimizers about
        for index in range(6):
            (weights * (math.nan if index == 2 else 1)).sum().backward()
            if habit == "accumulates" and index % 2 == 0:
                continue
            if habit != "skips" or weights.grad.isfinite().all():
                weights.data -= 0.1 * weights.grad
            weights.grad = None
    assert (seen.harm and seen.harm.kind, seen.skipped_updates) == (harm, skips)


@pytest.mark.parametrize(("answer", "kind", "update"), [("skip", "skipped", 22), ("stop", "stopped", 21)])
def test_one_optimizers_guard_is_seen_while_another_steps_on_the_same_backward(any_device, answer, kind, update):
    nets = [nn.Linear(2, 1), nn.Linear(2, 1)]
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.01) for each in nets]
    with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch():
        for index in range(60):
            for optimizer in optimizers:
                optimizer.zero_grad()
            (nets[0](torch.ones(2)) + nets[1](torch.ones(2)) * (1 if index < 10 else math.nan)).sum().backward()
            optimizers[0].step()
            if nets[1].weight.grad.isfinite().all():
                optimizers[1].step()
            elif answer == "stop":
                break
    assert (raised.value.harm.kind, raised.value.harm.moment.update) == (kind, update)


def test_gradients_that_another_optimizer_gets_from_a_skipped_step_are_no_skip_of_its_own(any_device):
    actor, critic = nn.Linear(2, 2), nn.Linear(2, 1)
    scaler = torch.amp.GradScaler(actor.weight.device.type)
    optimizer, bystander = (torch.optim.SGD(each.parameters(), lr=0.01) for each in (actor, critic))
    with nanbench.watch() as seen:
        for index in range(6):
            optimizer.zero_grad()
            bystander.zero_grad()
            scaler.scale(critic(actor(torch.ones(2))).sum() * (math.inf if index % 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
    assert (seen.scaler_skips, seen.skipped_updates) == (3, 3)


@pytest.mark.slow
@pytest.mark.parametrize("step_with", ["optimizer.step()", "[p.data.sub_(0.01 * p.grad) for p in net.parameters()]"])
def test_threads_that_train_side_by_side_do_not_crash_and_are_counted_exactly(step_with):
    source = f"""if True:
        import sys, threading, torch, nanbench
        sys.setswitchinterval(1e-5)
        def train():
            net = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(4)))
            optimizer = {"optimizer" in step_with} and torch.optim.SGD(net.parameters(), lr=0.01)
            for _ in range(300):
                net.zero_grad()
                net(torch.ones(8)).square().sum().backward()
                {step_with}
        with nanbench.watch() as seen:
            threads = [threading.Thread(target=train) for _ in range(3)]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(seen.own_updates, seen.crash)
    """
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "900 None\n"), done.stderr


def test_a_variable_that_is_often_infinite_but_recovers_is_no_suspect(net):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.0)
    batch = types.SimpleNamespace()
    with nanbench.watch() as seen:
        for index in range(200):
            batch.rows = np.full(2, 1.0 if index < 50 or index % 40 == 0 else math.inf)
            step(net, optimizer, torch.sum)
    assert seen.harm is None


def test_a_gradient_hook_that_rewrites_nan_gets_a_warning_and_no_error(net):
    with pytest.warns(nanbench.DivergenceWarning, match="rewrote the gradients"), nanbench.watch():
        for parameter in net.parameters():
            parameter.register_hook(torch.nan_to_num)
        step(net, torch.optim.SGD(net.parameters(), lr=0.1), born_in_backward)


def test_a_subclass_that_calls_super_step_counts_once(net):
    class Shared(torch.optim.Adam):
        def step(self, closure=None):
            return super().step(closure)

    torch.optim.Adam(net.parameters())
    with nanbench.watch() as seen:
        optimizer = Shared(net.parameters())
        for _ in range(3):
            step(net, optimizer, torch.sum)
    assert seen.own_updates == 3


@pytest.mark.parametrize("trace", [False, True])
def test_watching_changes_no_weight(net, trace):
    def train(model):
        torch.manual_seed(1)
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(5):
            step(model, optimizer, lambda out: out.masked_fill(torch.rand(4, 2) < 0.2, -torch.inf).sigmoid().sum())
        return model.weight

    plain = train(copy.deepcopy(net))
    with nanbench.watch(trace):
        assert torch.equal(train(net), plain)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("size", [3, 20_000])
def test_the_largest_finite_values_are_not_mistaken_for_infinite_ones(any_device, dtype, size):
    tensors = [
        torch.full((size,), torch.finfo(dtype).max, dtype=dtype),
        torch.ones(2, 2).t(),
        torch.ones(0, dtype=dtype),
    ]
    for read in (norms.read, norms.RepeatedReader().read):
        assert not Check(read(tensors)).is_bad()
        for bad in (math.inf, -math.inf, math.nan):
            spoiled = tensors[0].clone()
            spoiled[-1] = bad
            assert Check(read([spoiled, *tensors[1:]])).is_bad()


@pytest.mark.filterwarnings("ignore:.*prototype")
@pytest.mark.parametrize("layout", [None, torch.strided, torch.jagged], ids=["dense", "nested", "jagged"])
def test_tracing_changes_no_bit_in_inference_mode(layout):
    net, rows = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4)), list(torch.randn(2, 3, 4))

    def outputs():
        with torch.inference_mode():
            batch = torch.nested.nested_tensor(rows, layout=layout) if layout else torch.stack(rows)
            return [each.tolist() for each in net(batch).unbind()]

    with nanbench.watch(trace=True) as seen:
        traced = outputs()
    assert (traced, seen.notes) == (outputs(), [])


def test_float16_is_named_where_no_origin_is_known():
    net = nn.Linear(2, 1).half()
    with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch():
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        (net(torch.ones(2).half()).float().sum() * 1e6).backward()
        optimizer.step()
    assert raised.value.root_cause.fault == "low_precision" and "float16" in str(raised.value)


@pytest.mark.filterwarnings("ignore::nanbench.DivergenceWarning")
def test_gradients_that_are_rewritten_to_the_end_raise_as_they_fail_a_diagnosis():
    weight = torch.ones(2, requires_grad=True)
    with pytest.raises(nanbench.NonFiniteError, match="At update 11"), nanbench.watch():
        optimizer = torch.optim.SGD([weight], lr=0.01)
        for number in range(50):
            optimizer.zero_grad()
            (weight * (number < 10)).sqrt().sum().backward()
            weight.grad.nan_to_num_()
            optimizer.step()
