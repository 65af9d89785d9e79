"""Makes torch on the CPU behave as it does on CUDA, in the ways that matter to the probe. It knows nothing of nanbench.

- No tensor says that it is on the CPU, so readings are deferred.
- Optimizers default to their foreach kernels, or with `fused`, to their fused ones.
- backward() runs on a bare thread, unless autograd's multithreading is off.
- scatter_add and index_add sum in a new order each time, unless deterministic algorithms are on.
- A sampler, loss or lookup that is given a bad input raises nothing, and every fetch from then on does.
- Inside `capture()`, a fetch raises.

It shows nothing about real kernels, memory, streams, cuDNN or speed. The file is run under a name in angle brackets,
as `__init__.py` does, so that its frames count as nobody's code.
"""

import _thread
import inspect
import os
import queue
import random
import sys
import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import torch

ASSERT = "CUDA error: device-side assert triggered\nCUDA kernel errors might be asynchronously reported."
CAPTURE = "CUDA error: operation not permitted when stream is capturing"
FETCHES = ("item", "tolist", "numpy", "cpu", "__bool__", "__float__", "__int__", "__index__")
# Each operator that asserts on CUDA, with what it returns in place of an error.
ASSERTING = {
    "multinomial": lambda probs, count, *_, **__: probs.new_zeros((*probs.shape[:-1], count), dtype=torch.long),
    "bernoulli_.Tensor": lambda out, *_, **__: out,
    "binary_cross_entropy": lambda probs, *_, **__: probs.new_zeros(()),
    "gather": lambda source, dim, index, **_: source.new_zeros(index.shape),
}
_order = random.SystemRandom()


@contextmanager
def simulated(fused=False):
    with ExitStack() as undo:
        patch = partial(_patch, undo)
        patch(torch.Tensor, "is_cpu", property(lambda tensor: False))
        patch(torch.version, "cuda", "12.8")  # RLlib turns determinism on where there is none
        patch(sys.modules["torch.optim.optimizer"], "_get_foreach_kernels_supported_devices", lambda: ["cpu"])
        for kind in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD) if fused else ():
            patch(kind, "__init__", _fused_by_default(kind.__init__))
        patch(torch.autograd.Variable, "_execution_engine", _Engine(torch.autograd.Variable._execution_engine))
        library = undo.enter_context(torch.library._scoped_library("aten", "IMPL"))
        for name, garbage in ASSERTING.items():
            _override(library, name, partial(_assert_later, undo, garbage))
        for name in ("scatter_add", "scatter_add_", "index_add", "index_add_"):
            _override(library, name, _in_any_order)
        yield


@contextmanager
def capture():
    """Stands in for `torch.cuda.graph`. The work is done at once, and there is no replay."""
    with ExitStack() as undo:
        _patch(undo, torch.cuda, "is_initialized", lambda: True)
        _patch(undo, torch.cuda, "is_current_stream_capturing", lambda: True)
        attempts = _fail_fetches(undo, CAPTURE)
        yield
    if attempts:  # a real capture is spoiled even if the error is caught
        raise RuntimeError("CUDA error: operation failed due to a previous error during capture")


def _patch(undo, owner, name, value):
    undo.enter_context(mock.patch.object(owner, name, value))


def _fail_fetches(undo, message):
    attempts = []

    def fail(*_, **__):
        attempts.append(message)
        raise RuntimeError(message)

    for name in FETCHES:
        _patch(undo, torch.Tensor, name, fail)
    _patch(undo, torch.cuda, "synchronize", fail)
    return attempts


def _fused_by_default(create):
    def __init__(optimizer, *args, **kwargs):
        if not (kwargs.get("foreach") is not None or kwargs.get("fused") is not None):
            kwargs["fused"] = True
        create(optimizer, *args, **kwargs)

    __init__.__signature__ = inspect.signature(create)
    return __init__


def _override(library, name, around):
    kernel = torch.library.get_kernel(f"aten::{name}", "CPU")

    def call(keys, *args, **kwargs):
        return around(partial(kernel.call_boxed, keys), *args, **kwargs)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is being overridden
        library.impl(name, call, "CPU", with_keyset=True)


def _assert_later(undo, garbage, kernel, *args, **kwargs):
    try:
        return kernel(*args, **kwargs)
    except RuntimeError as error:
        if not any(words in str(error) for words in ("probabilit", "p_in", "between 0 and 1", "out of bounds")):
            raise
        _fail_fetches(undo, ASSERT)
        return garbage(*args, **kwargs)


def _in_any_order(kernel, target, dim, index, source, **kwargs):
    if not torch.are_deterministic_algorithms_enabled() and index.dim() and index.numel():
        along = dim if index.dim() > 1 else 0
        order = torch.tensor(_order.sample(range(index.shape[along]), index.shape[along]))
        index, source = index.index_select(along, order), source.index_select(dim, order)
    return kernel(target, dim, index, source, **kwargs)


class _Engine:
    """Runs backward as autograd's device thread does: with torch's modes, and no frames, trace function or errstate."""

    def __init__(self, engine):
        self._engine, self._jobs, self._pid, self._ident = engine, None, None, None

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def run_backward(self, *args, **kwargs):
        if _thread.get_ident() == self._ident or not torch._C._is_multithreading_enabled():
            return self._engine.run_backward(*args, **kwargs)
        if self._pid != os.getpid():
            self._pid, self._jobs = os.getpid(), queue.SimpleQueue()
            self._ident = _thread.start_new_thread(self._serve, ())
        modes = [torch._C._get_dispatch_stack_at(index) for index in range(torch._C._len_torch_dispatch_stack())]
        reply = queue.SimpleQueue()
        self._jobs.put((modes, args, kwargs, reply))
        result, error = reply.get()
        if error:
            raise error
        return result

    def _serve(self):
        while True:
            self._run(*self._jobs.get())

    def _run(self, modes, args, kwargs, reply):
        for mode in modes:
            torch._C._push_on_torch_dispatch_stack(mode)
        try:
            outcome = self._engine.run_backward(*args, **kwargs), None
        except BaseException as error:
            outcome = None, error
        for _ in modes:
            torch._C._pop_torch_dispatch_stack(None)
        reply.put(outcome)
