"""What the probe does differently on a GPU, and with training that it does not support."""

import math
import warnings
from collections import deque
from unittest import mock

import pytest
import torch
from torch import nn

import cuda_like
import nanbench
from nanbench.evidence.outcome import judge
from nanbench.probe.core import Probe
from nanbench.probe.redo.snapshot import RandomStates
from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check
from nanbench.probe.steps.ledger import Ledger

pytestmark = pytest.mark.xdist_group("torch")


def observe(train, forgiving=False):
    """Watch as a trial does, which judges the gradients only after the step."""
    probe, error = Probe(Ledger(), forgiving=forgiving), None
    with probe.undo:
        probe.watch_torch(search_heap=False)
        try:
            train()
        except RuntimeError as raised:
            error = raised
        probe.close(error)
    return probe.ledger.observation


def update(net, optimizer, scale=1.0):
    optimizer.zero_grad()
    (net(torch.ones(net.in_features)).sum() * scale).backward()
    optimizer.step()


@pytest.mark.parametrize("way", ["zero_grad", ".data", "set_to_none"])
def test_bad_gradients_that_are_zeroed_before_the_step_are_a_skip(any_device, way):
    def train():
        optimizer = torch.optim.SGD((net := nn.Linear(2, 2)).parameters(), lr=0.1)
        ways = {
            "zero_grad": lambda: optimizer.zero_grad(set_to_none=False),
            ".data": lambda: [parameter.grad.data.zero_() for parameter in net.parameters()],
            "set_to_none": optimizer.zero_grad,
        }
        update(net, optimizer)
        optimizer.zero_grad()
        net(torch.full((2,), math.nan)).sum().backward()  # the bias's gradient stays finite
        ways[way]()
        optimizer.step()
        update(net, optimizer)

    with nanbench.watch() as guarded:
        train()
    assert [(seen.harm, seen.skipped_updates, seen.own_updates) for seen in (observe(train), guarded)] == [
        (None, 1, 3)
    ] * 2


def test_the_loss_keeps_its_sign_and_the_value_that_backward_was_given(any_device):
    def train():
        weight = torch.ones((), dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        (loss := -5 * weight).backward()
        loss.detach().zero_()
        optimizer.step()

    assert observe(train).recent[0].loss == -5


def test_norms_keep_their_order_across_types_and_layouts(any_device):
    tensors = [
        torch.full((4,), 1e30),
        torch.full((4,), 2.0, dtype=torch.float16),
        torch.tensor([0.0, 3.0]).to_sparse(),
        torch.tensor([3 + 4j]),
        torch.tensor([math.inf]),
        torch.tensor([1e300, 1.0], dtype=torch.float64),
    ]
    assert Check(norms.read(tensors)).numbers() == pytest.approx([2e30, 4, 3, 5, math.inf, 1e300])


def test_an_overflow_while_gradients_accumulate_is_placed_at_the_users_backward(gpu):
    weight = torch.ones(2, requires_grad=True)
    with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch(trace=True):
        optimizer = torch.optim.SGD([weight], lr=0.1)
        for _ in range(2):
            ((weight - 1) * 3e38).sum().backward()
        optimizer.step()
    origin = raised.value.harm.origin
    assert (origin.file, origin.phase, origin.code.endswith(".backward()")) == (__file__, "backward", True)


def test_labels_pass_through_an_operator_that_returns_a_list_in_a_tuple():
    """cuDNN's `_cudnn_rnn_backward` returns its weights' gradients so."""
    with torch.library._scoped_library("nanbench_rnn", "DEF") as library:
        library.define("backward(Tensor inputs) -> (Tensor, Tensor[])")
        library.impl("backward", lambda inputs: (torch.zeros(2), [inputs * 0]), "CPU")
        weight = torch.ones(2, requires_grad=True)
        with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch(trace=True):
            _, (weight.grad,) = torch.ops.nanbench_rnn.backward(torch.full((2,), 100.0).exp())
            torch.optim.SGD([weight], lr=0.1).step()
    assert raised.value.harm.origin.op == "exp"


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_an_infinite_input_is_followed_into_a_recurrent_layers_weights(any_device, kind):
    net = kind(2, 3)
    with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch(trace=True):
        net(torch.tensor([[[1.0, 100.0]]]).exp())[0].sum().backward()
        torch.optim.SGD(net.parameters(), lr=0.1).step()
    assert raised.value.harm.origin.op == "exp"


def test_the_tracer_refuses_a_negative_probability_as_the_cpu_does(gpu):
    with pytest.raises(RuntimeError, match="out of range"), nanbench.watch(trace=True) as seen:
        torch.multinomial(torch.tensor([2.0, -1.0]), 1)
    assert seen.harm.kind == "refused"


LOOKUPS = {
    "gather": lambda table, index: table.gather(0, index[:, None]),
    "scatter_add": lambda table, index: table.scatter_add(0, index[:, None], table),
    "index_select": lambda table, index: table.index_select(0, index),
    "subscript": lambda table, index: table[:, index],
    "subscript after a mask": lambda table, index: table[None][torch.tensor([[True, False, False]]), index],
    "assignment": lambda table, index: table.index_put_((index,), table[0].clone()),
    "embedding": lambda table, index: nn.functional.embedding(index, table),
    "nll_loss": lambda table, index: nn.functional.nll_loss(table[:1], index),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_the_tracer_refuses_an_index_before_its_kernel_does_and_lets_a_good_one_through(gpu, name):
    with pytest.raises(RuntimeError, match="index 3 is out of bounds for size 3, which"), nanbench.watch(trace=True):
        LOOKUPS[name](torch.ones(3, 3), torch.tensor([2]))
        LOOKUPS[name](torch.ones(3, 3), torch.tensor([3]))


def test_a_nan_that_has_become_an_index_has_its_origin(any_device):
    def project(values):
        position = torch.zeros(1) / 0
        return values.gather(0, position.floor().long())

    with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch(trace=True):
        project(torch.ones(3))
    assert raised.value.harm.origin.op == "div"


def test_the_tracer_accepts_what_the_kernels_do(gpu):
    with nanbench.watch(trace=True) as seen:
        torch.poisson(torch.tensor([math.inf]))
        torch.full((2,), math.nan).bernoulli_(0.5)
        torch.ones(3)[torch.tensor([-3])]
        nn.functional.nll_loss(torch.ones(2, 3), torch.tensor([-100, 2]))
    assert judge([seen]).kind == "clean"


@pytest.mark.cuda_like
def test_an_assertion_that_cublas_meets_first_is_recognised():
    def train():
        torch.multinomial(torch.full((2,), math.nan), 1)
        raise RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`")

    with cuda_like.simulated():
        seen = observe(train)
    assert (seen.harm.kind, "CUBLAS" in seen.crash.message) == ("device_assert", True)


@pytest.mark.cuda_like
def test_watch_does_not_swallow_an_assertion_that_only_it_has_met():
    net = nn.Linear(2, 2)
    with cuda_like.simulated(), pytest.raises(RuntimeError, match="device-side assert"), nanbench.watch():
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        torch.multinomial(torch.full((2,), math.nan), 1)
        update(net, optimizer)


def test_only_the_replay_of_a_graph_whose_capture_was_not_seen_is_a_gap():
    kind, (new, old) = torch.cuda.CUDAGraph, (mock.Mock(), mock.Mock())
    with (
        mock.patch.multiple(kind, capture_begin=lambda graph: None, replay=lambda graph: graph()),
        nanbench.watch() as seen,
    ):
        kind.capture_begin(new)
        kind.replay(new)
        assert not seen.unwatched
        with pytest.warns(RuntimeWarning, match="from before the watching began"):
            kind.replay(old)
    assert (judge([seen]).kind, new.call_count, old.call_count) == ("incomplete", 1, 1)


def test_a_rewritten_gradient_is_read_before_another_hook_mends_it_in_place():
    first, second = (torch.ones(2, requires_grad=True) for _ in range(2))
    with pytest.warns(nanbench.DivergenceWarning, match="rewrote the gradients"), nanbench.watch():
        optimizer, hidden = torch.optim.SGD([first], lr=0.1), second * 1
        first.register_hook(torch.nan_to_num)
        hidden.register_hook(lambda gradient: gradient.nan_to_num_())
        ((first + hidden) * torch.tensor([math.nan, 1.0])).sum().backward()
        optimizer.step()


# A real assertion ends the process's use of the GPU, so those are in tests/diagnose/test_on_a_gpu.py.
@pytest.mark.cuda_like
@pytest.mark.parametrize("forgiving", [False, True])
@pytest.mark.parametrize("first_to_meet_it", ["the script", "nanbench"])
def test_a_failed_assertion_is_kept_whoever_meets_it_first(first_to_meet_it, forgiving):
    def train():
        optimizer = torch.optim.SGD((net := nn.Linear(2, 2)).parameters(), lr=0.1)
        update(net, optimizer)
        net(torch.ones(2)).sum().backward()  # its reading is still on the device
        action = torch.multinomial(torch.full((2,), math.nan), 1)
        if first_to_meet_it == "nanbench":
            update(net, optimizer)
        action.item()

    with cuda_like.simulated():
        seen = observe(train, forgiving)
    assert (judge([seen]).kind, seen.harm.kind, seen.harm.moment.update) == ("suspect", "device_assert", 2)
    assert (seen.is_blind, "action.item()" in seen.crash.traceback) == (False, True)


@pytest.mark.cuda_like
def test_a_failed_assertion_under_nan_weights_is_numerical():
    def train():
        update(net := nn.Linear(2, 2), torch.optim.SGD(net.parameters(), lr=0.1), math.nan)
        torch.multinomial(net(torch.ones(2)).softmax(0), 1).item()

    with cuda_like.simulated():
        seen = observe(train)
    assert (seen.harm.kind, seen.crash.numerical, seen.detections["crash"].update) == ("gradients", True, 2)


def test_an_error_is_kept_when_the_device_cannot_be_read_after_it():
    def train():
        net = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)  # noqa: F841
        net(torch.ones(2)).sum().backward()
        broken.start()
        raise RuntimeError("the script's own")

    broken = mock.patch.object(torch.Tensor, "tolist", side_effect=RuntimeError("CUDA error: an illegal memory access"))
    with cuda_like.simulated():
        try:
            seen = observe(train, forgiving=True)
        finally:
            broken.stop()
    assert (seen.crash.message, seen.is_blind) == ("the script's own", True)


@pytest.mark.cuda_like
@pytest.mark.parametrize("trace", [False, True])
def test_nothing_is_fetched_during_a_capture_and_watching_goes_on_after_it(trace):
    net = nn.Linear(2, 2)
    with (
        cuda_like.simulated(),
        pytest.warns(RuntimeWarning, match="CUDA graph") as warned,
        pytest.raises(nanbench.NonFiniteError, match="At update 2"),
        nanbench.watch(trace) as seen,
    ):
        net.bias.register_hook(lambda gradient: gradient.clamp(-1, 1))
        update(net, optimizer := torch.optim.SGD(net.parameters(), lr=0.1))
        with cuda_like.capture():
            update(net, optimizer)
        update(net, optimizer, math.nan)
    assert (len(warned), seen.notes) == (1, [])


@pytest.mark.cuda_like
def test_gradients_that_an_earlier_run_left_behind_are_not_this_runs(any_device):
    earlier, net = nn.Linear(2, 2), nn.Linear(2, 2)
    update(earlier, spoiled := torch.optim.SGD(earlier.parameters(), lr=0.1), math.nan)
    with nanbench.watch() as seen:
        update(net, torch.optim.SGD(net.parameters(), lr=0.1))
    assert (judge([seen]).kind, bool(spoiled.param_groups[0]["params"][0].grad.isnan().all())) == ("clean", True)


def test_a_captured_forward_pass_leaves_the_run_whole():
    net = nn.Linear(2, 2)
    with cuda_like.simulated(), warnings.catch_warnings(action="error"), nanbench.watch(trace=True) as seen:
        with cuda_like.capture(), torch.no_grad():
            net(torch.full((2,), math.inf))
        update(net, torch.optim.SGD(net.parameters(), lr=0.1))
    assert (judge([seen]).kind, seen.notes) == ("clean", [])


@pytest.mark.parametrize(
    ("pretence", "said"),
    [
        (mock.patch.multiple(torch.Tensor, is_cpu=False, is_mps=True), "MPS is not watched"),
        (mock.patch.object(torch, "__version__", "2.2.2+cu121"), r"torch 2.2.2\+cu121 is not watched.* 2.3 or later"),
    ],
)
def test_training_that_is_not_supported_goes_on_as_it_is_with_a_warning(pretence, said):
    net = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    with pretence, pytest.warns(RuntimeWarning, match=said), nanbench.watch() as seen:
        update(net, optimizer)
        update(net, optimizer, math.nan)
    assert (judge([seen]).kind, bool(net.weight.isnan().all())) == ("incomplete", True)


def test_the_cuda_like_mode_sums_in_another_order_unless_told_not_to():
    def sums():
        return {torch.zeros(1).scatter_add_(0, torch.zeros(500, dtype=torch.long), terms).item() for _ in range(20)}

    terms = torch.randn(500) * torch.logspace(0, 6, 500)
    with cuda_like.simulated():
        assert len(sums()) > 1
        with mock.patch.object(torch, "are_deterministic_algorithms_enabled", lambda: True):
            assert len(sums()) == 1


def test_the_generator_that_is_rewound_is_that_of_the_losss_device():
    first, second = torch.device("cuda:0"), torch.device("cuda:1")
    offsets = {first: 0, second: 0}
    with (
        mock.patch("torch.cuda.get_rng_state", lambda device=first: offsets[device]),
        mock.patch("torch.cuda.set_rng_state", lambda state, device=first: offsets.update({device: state})),
    ):
        states = RandomStates(deque())
        states.save(second)
        offsets.update({first: 4, second: 4})
        states.restore(states.recent[-1])
    assert offsets == {first: 4, second: 0}


def test_the_stale_output_of_a_cuda_graph_is_passed_over():
    def overwritten():
        raise RuntimeError("accessing tensor output of CUDAGraphs that has been overwritten by a subsequent run")

    weights, earlier_output = torch.ones(2, requires_grad=True), torch.ones(2)
    optimizer, earlier_output.untyped_storage = torch.optim.SGD([weights], lr=0.1), overwritten
    with nanbench.watch() as seen:
        for _ in range(20):
            (weights * len(earlier_output)).sum().backward()
            optimizer.step()
    assert (seen.own_updates, seen.is_blind) == (20, False)
