"""Every private name of torch's that nanbench relies on, so that an upgrade breaks this file and no other.

Importing it does not import torch. Each name in `PATHS` is looked up when it is first used, so one that has gone
stops only the part that needs it. tests/probe/test_torch_private.py has a test for each thing here.
"""

from __future__ import annotations

import contextlib
import functools
import pkgutil
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from operator import attrgetter, methodcaller
from typing import Any, TypeVar

Tensor = TypeVar("Tensor")

PATHS = {
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "ScriptFunction": "torch._C:ScriptFunction",
    "current_autograd_node": "torch._C:_current_autograd_node",
    "device_constructors": "torch.utils._device:_device_constructors",
    "dynamo": "torch._dynamo",
    "flatten_dense_tensors": "torch._C._nn:flatten_dense_tensors",
    "foreach_copy": "torch:_foreach_copy_",
    "foreach_norm": "torch:_foreach_norm",
    "gather_traceback": "torch._C._profiler:gather_traceback",
    "next_sequence_number": "torch._C._autograd:_get_sequence_nr",
    "symbolize_tracebacks": "torch._C._profiler:symbolize_tracebacks",
    "tree_leaves": "torch.utils._pytree:tree_leaves",
}

MODULE_CALL = "_call_impl"
"""The function under which a module's forward() runs."""
MODULE_ENTRIES = ("_wrapped_call_impl", MODULE_CALL)
"""The functions that calling a module may enter first."""
BACKWARD_CALL = "_engine_run_backward"
"""The last Python function before autograd's engine."""
BUFFERS, PARAMETERS, SUBMODULES = "_buffers", "_parameters", "_modules"
"""The attributes in which a module keeps these."""
REGISTRY_TYPES = (dict, OrderedDict)
"""What those are in new and in old releases. A TorchScript module has wrappers, which would run code."""
DEVICE_COMPARISON = "_has_compatible_shallow_copy_type"
"""What `Module.to` calls on a tensor and its moved copy."""
DISTRIBUTION_CHECKS = ("__init__", "_validate_sample")
"""The methods of a distribution that check its values. They call its `__repr__` only to say that one is bad."""
SCALER_FLAG = "found_inf"
"""The attribute by which GradScaler tells a fused optimizer to do nothing."""

version_of: Callable[[Any], int] = attrgetter("_version")
"""Counts the in-place changes to a tensor."""
is_implicit_zero: Callable[[Any], bool] = methodcaller("_is_zerotensor")
"""Whether a tensor is one of autograd's zeros that have no memory. Reading one inside a dispatch mode segfaults."""
schema_of: Callable[[Any], Any] = attrgetter("_schema")
"""Gives an ATen operator's name and arguments."""


def parameter_being_checked(variables: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """Returns the name, the value and the constraint in the variables of a `Distribution.__init__` that has raised."""
    return variables.get("param"), variables.get("value"), variables.get("constraint")


def local_part(tensor: Tensor) -> Tensor:
    """Returns this rank's shard of a DTensor, and any other tensor as it is. Reading a whole one is a collective."""
    return getattr(tensor, "_local_tensor", tensor)


def is_computed(tensor: Any) -> bool:
    """Whether the tensor is inside an autograd graph. Asking a view for its `grad_fn` can rebuild that, or raise."""
    return bool(tensor.requires_grad and (tensor._is_view() or not tensor.is_leaf))


def is_a_shard(parameter: Any) -> bool:
    """Whether FSDP has sharded the parameter, as a DTensor or, in its first version, as part of a flat parameter."""
    is_flat = getattr(parameter, "_is_flat_param", False) or getattr(parameter, "_fsdp_flattened", False)
    return bool(is_flat) or local_part(parameter) is not parameter


def plain_parts(tensor: Any) -> list[Any]:
    """Returns the ordinary tensors that a subclass keeps its values in, as 8-bit Adam's state does, or itself."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    inside = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [part for each in inside if hasattr(each, "is_floating_point") for part in plain_parts(each)]


def decomposition_of(operator: Any) -> Callable[..., Any] | None:
    """Returns the kernel that runs an ATen operator as other operators, if that is the only one that it has."""
    torch = pkgutil.resolve_name("torch._C")
    keys, has_kernel = (
        torch.DispatchKey,
        functools.partial(torch._dispatch_has_kernel_for_dispatch_key, operator.name()),
    )
    if not torch._dispatch_has_kernel(operator.name()) or not has_kernel(keys.CompositeImplicitAutograd):
        return None
    if any(map(has_kernel, (keys.CPU, keys.CUDA, keys.CompositeExplicitAutograd))):
        return None
    return functools.partial(operator._op_dk, keys.CompositeImplicitAutograd)


def add_kernel(name: str, before: Callable[[Any], None]) -> Callable[[], None]:
    """Call a function with the first argument of an ATen operator, just above its real kernels. Returns the undoing."""
    torch = pkgutil.resolve_name("torch")
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
    # Only the operators that make tensors have a kernel of their own at this key.
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():  # the call has been past that already
            before(args[0])
            return operator.redispatch(keys & below, *args, **kwargs)

    library = torch.library.Library("aten", "IMPL")
    library.impl(name, kernel, "BackendSelect", with_keyset=True)
    remove: Callable[[], None] = library._destroy
    return remove


def sequence_number_of(node: Any) -> int:
    """Returns an autograd node's place in the order in which nodes were made."""
    return int(node._sequence_nr())


def forget_optimised_plans(compiled: Any) -> None:
    """Make a TorchScript function or module plan its execution again at its next call."""
    with contextlib.suppress(AttributeError, RuntimeError):  # it may never have run
        module = getattr(compiled, "_c", None)
        functions = [compiled] if module is None else map(module._get_method, module._method_names())
        for function in functions:
            function._debug_flush_compilation_cache()


def never_compile(files: list[str]) -> None:
    """Have torch.compile leave the functions in these files as they are."""
    rules = pkgutil.resolve_name("torch._dynamo.trace_rules")
    rules.SKIP_DIRS.extend(files)
    rules._recompile_re()


def stop_compiling(undo: contextlib.ExitStack) -> None:
    """Drop all compiled code, and have torch.compile run functions as they are until `undo` closes."""
    dynamo = pkgutil.resolve_name(PATHS["dynamo"])
    dynamo.reset()
    undo.enter_context(dynamo.config.patch(disable=True))


def run_first(handle: Any) -> None:
    """Move the hook that this handle removes to the front of those that it was registered with."""
    handle.hooks_dict_ref().move_to_end(handle.id, last=False)


def keep_operators_at_exit() -> None:
    """Stop torch from removing the operators that were defined in Python, which it does among the exit handlers."""
    for finalizer, entry in list(weakref.finalize._registry.items()):  # type: ignore[attr-defined]
        if getattr(entry.func, "__name__", "") == "_del_library":
            finalizer.atexit = False


def shorten_forward_tracebacks() -> None:
    """Have anomaly mode keep only files and lines, since it would otherwise read the source at every operation."""

    def format_stack() -> list[str]:
        lines, frame = [], sys._getframe().f_back
        while frame:
            lines.append(f'  File "{frame.f_code.co_filename}", line {frame.f_lineno}\n')
            frame = frame.f_back
        return lines[::-1]

    pkgutil.resolve_name("torch.fx.traceback").format_stack = format_stack


def __getattr__(name: str) -> Any:
    if name not in PATHS:
        raise AttributeError(name)
    globals()[name] = found = pkgutil.resolve_name(PATHS[name])
    return found
