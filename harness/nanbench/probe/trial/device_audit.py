"""Finding, on a machine with no GPU, the tensors that a scenario would leave on the CPU."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from nanbench.probe.hooks import torch_private
from nanbench.probe.hooks.patching import intercept
from nanbench.probe.introspect.frames import Frames, Owner, Site, stack_of
from nanbench.probe.introspect.parameters import parameters_of

# Operations for which CUDA accepts CPU tensors beside its own.
_MIXES_DEVICES = frozenset({"__getitem__", "copy_", torch_private.DEVICE_COMPARISON, "__set__"})


class DeviceAudit(TorchFunctionMode):
    """Finds the scenario's lines that make tensors which would be left on the CPU in a CUDA trial.

    A tensor that the scenario makes without a device is a stray until it is moved to one. It is a fault when a stray
    is trained, or meets a tensor that has a device, because on CUDA that would raise.
    """

    def __init__(self, frames: Frames, faults: list[str]) -> None:
        super().__init__()
        self._frames, self._faults = frames, faults
        self._strays: WeakKeyDictionary[torch.UntypedStorage, Site] = WeakKeyDictionary()

    def install(self, undo: ExitStack) -> None:
        undo.enter_context(self)
        intercept(undo, torch, "from_numpy", self._from_numpy)
        undo.callback(register_optimizer_step_pre_hook(self._before_step).remove)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        inputs = _tensors((args, kwargs))
        if kwargs.get("device") is not None or (name == "to" and _names_a_device(args[1:])):
            for tensor in _tensors(result):
                self._strays.pop(tensor.untyped_storage(), None)
        elif func in torch_private.device_constructors() and not inputs:
            self._mark(result, self._maker())
        elif self._strays and name not in _MIXES_DEVICES:
            sites = [self._strays.get(tensor.untyped_storage()) for tensor in inputs if tensor.dim() > 0]
            stray = next(filter(None, sites), None)
            if stray and all(sites):
                self._mark(result, stray)
            elif stray and not (name == "__setitem__" and not inputs[1].is_floating_point()):
                self._fault(stray)
        return result

    def _from_numpy(self, from_numpy: Callable[..., torch.Tensor], array: Any) -> torch.Tensor:
        tensor = from_numpy(array)
        self._mark(tensor, self._maker())
        return tensor

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        for parameter in parameters_of(optimizer):
            if site := self._strays.get(parameter.untyped_storage()):
                self._fault(site)

    def _maker(self) -> Site | None:
        """Returns the scenario's line that is making a tensor, unless a library is in charge of placing it."""
        stack = list(stack_of(sys._getframe()))
        owners = [self._frames.owner(frame.f_code.co_filename) for frame in stack]
        location = self._frames.locate(stack[0])
        building = any(frame.f_code.co_name == "__init__" for frame in stack[: _first_user(owners) + 1])
        if location.callee or (building and Owner.LIBRARY in owners):
            return None
        return location.user if location.library is None or building else None

    def _mark(self, result: object, site: Site | None) -> None:
        if site:
            for tensor in _tensors(result):
                self._strays[tensor.untyped_storage()] = site

    def _fault(self, site: Site) -> None:
        fault = f"{self._frames.display(site.file)}:{site.line}"
        if fault not in self._faults:
            self._faults.append(fault)


def _first_user(owners: list[Owner]) -> int:
    return owners.index(Owner.USER) if Owner.USER in owners else -1


def _tensors(value: object) -> list[torch.Tensor]:
    return [t for t in torch_private.tree_leaves(value) if isinstance(t, torch.Tensor) and t.layout is torch.strided]


def _names_a_device(arguments: tuple[Any, ...]) -> bool:
    return any(isinstance(argument, (torch.device, str, torch.Tensor)) for argument in arguments)
