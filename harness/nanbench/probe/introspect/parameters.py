"""An optimizer's tensors, and their names."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any
from weakref import ref

import torch

from nanbench.probe.hooks.deepspeed_events import engine_class
from nanbench.probe.hooks.torch_private import is_a_shard, plain_parts
from nanbench.probe.introspect.heap import existing

# A bad value in a first moment reaches the weights in the same step, so the weights' check covers it.
_COVERED_STATE = frozenset({"step", "exp_avg", "momentum_buffer"})
_named: deque[tuple[list[ref[torch.Tensor]], list[str]]] = deque(maxlen=8)


def parameters_of(optimizer: Any) -> list[torch.Tensor]:
    """Returns the optimizer's parameters. The list may be its own, and must not be changed."""
    groups: list[dict[str, list[torch.Tensor]]] = optimizer.param_groups
    parameters = groups[0]["params"] if len(groups) == 1 else [p for group in groups for p in group["params"]]
    # ZeRO-3 puts them in the groups only for a step.
    return parameters or [key for key in getattr(optimizer, "state", ()) if isinstance(key, torch.Tensor)]


def is_sharded(optimizer: Any) -> bool:
    """Whether other ranks may hold parts of the optimizer's parameters, as under FSDP and DeepSpeed."""
    engines = existing(engine_class()) if engine_class() else []
    is_wrapped = any(
        vars(each).get("basic_optimizer") is optimizer is not vars(each).get("optimizer") for each in engines
    )
    return is_wrapped or any(map(is_a_shard, parameters_of(optimizer)))


def state_of(optimizer: Any, whole: bool = False) -> list[torch.Tensor]:
    return [
        part
        for state in optimizer.state.values()
        if isinstance(state, dict)
        for key, value in state.items()
        if (whole or key not in _COVERED_STATE) and isinstance(value, torch.Tensor)
        for part in plain_parts(value)
        if part.is_floating_point()
    ]


def names_of(parameters: Sequence[torch.Tensor]) -> list[str]:
    """Returns the parameters' names in the smallest live modules that hold them.

    It searches the heap, so the latest answers are kept for a run that meets the same fault again and again.
    """
    for known, names in tuple(_named):
        if len(known) == len(parameters) and all(each() is now for each, now in zip(known, parameters, strict=True)):
            return names
    _named.append((list(map(ref, parameters)), names := _search_for_names(parameters)))
    return names


def _search_for_names(parameters: Sequence[torch.Tensor]) -> list[str]:
    unnamed = {id(parameter) for parameter in parameters}
    holders = []
    for module in existing(torch.nn.Module):
        try:
            holders.append((module, {id(tensor): name for name, tensor in module.named_parameters()}))
        except (AttributeError, RuntimeError):  # not fully constructed
            continue
    holders.sort(key=lambda holder: (-len(unnamed & holder[1].keys()), len(holder[1])))
    names: dict[int, str] = {}
    for module, held in holders:
        new = [key for key in held if key in unnamed]
        prefix = f"{type(module).__name__}#{len(names)}." if names else ""
        names.update({key: prefix + held[key] for key in new})
        unnamed.difference_update(new)
    return [names.get(id(tensor), f"parameter {index}") for index, tensor in enumerate(parameters)]


def state_names(optimizer: Any) -> dict[int, str]:
    parameters = parameters_of(optimizer)
    return {
        id(part): f"{name} ({key})"
        for parameter, name in zip(parameters, names_of(parameters), strict=True)
        for key, value in optimizer.state.get(parameter, {}).items()
        for part in plain_parts(value)
    }


class HandWrittenOptimizer:
    """Stands in where weights are updated without torch.optim: they are the leaves of the loss's graph."""

    def __init__(self) -> None:
        self.param_groups: list[dict[str, list[torch.Tensor]]] = [{"params": []}]
        self.state: dict[torch.Tensor, Any] = {}
        self.norm_at_bad_gradients: float | None = None
        """The weights' norm just after the latest backward(), if its gradients were not finite."""

    def follow(self, losses: Sequence[torch.Tensor]) -> None:
        self.param_groups[0]["params"], self.norm_at_bad_gradients = leaves_of(losses), None


def nodes_of(losses: Sequence[torch.Tensor]) -> list[Any]:
    """Returns the nodes of the losses' graph."""
    nodes: list[Any] = [loss.grad_fn for loss in losses if loss.grad_fn is not None]
    visited = {None, *nodes}
    for node in nodes:  # it grows meanwhile
        for following, _ in node.next_functions:
            if following not in visited:
                visited.add(following)
                nodes.append(following)
    return nodes


def leaves_of(losses: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Returns the tensors that backward() from these losses gives gradients to."""
    return [node.variable for node in nodes_of(losses) if hasattr(node, "variable")]
