"""Saving the last good weights and an operation's inputs, as files that `torch.load` opens with `weights_only=True`."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import torch

from nanbench.probe.hooks.torch_private import plain_parts
from nanbench.probe.introspect.heap import existing
from nanbench.probe.introspect.parameters import parameters_of, state_of
from nanbench.probe.introspect.values import is_tensor, leaves, nonfinite_leaves, worst


def last_good_state(optimizers: list[Any], update: int) -> dict[str, Any] | None:
    """Returns the state of the optimizers and of the models, or None if any weight or moment is not finite.

    The models are the outermost modules that have weights, so target networks are among them. A buffer that the
    failing forward pass has spoiled is left out of its model, and named under `left_out`.
    """
    weights = [parameter for optimizer in optimizers for parameter in parameters_of(optimizer)]
    moments = [moment for optimizer in optimizers for moment in state_of(optimizer, whole=True)]
    if not weights or any(map(nonfinite_leaves, (*weights, *moments))):
        return None
    held = {module: own for module in existing(torch.nn.Module) if (own := _parameter_ids(module))}
    inner = {id(child) for module in held for child in module.children()}
    trained = {id(weight): index for index, weight in enumerate(weights)}
    outermost = sorted(
        (module for module in held if id(module) not in inner),
        key=lambda module: min(trained.get(key, len(trained)) for key in held[module]),
    )
    in_models = set().union(*held.values())
    models = list(map(_unwrapped, outermost))
    real = [optimizer for optimizer in optimizers if isinstance(optimizer, torch.optim.Optimizer)]
    states, left_out = {}, []
    for name, model in zip(_names(models), models, strict=True):
        state = model.state_dict()
        spoiled = [key for key in _spoiled_buffers(model) if key in state]
        states[name] = plain({key: value for key, value in state.items() if key not in spoiled})
        left_out += [f"{name}.{key}" for key in spoiled]
    return {
        "update": update,
        "models": states,
        "left_out": left_out,
        "optimizers": dict(zip(_names(real), (plain(optimizer.state_dict()) for optimizer in real), strict=True)),
        "other_parameters": [plain(weight) for weight in weights if id(weight) not in in_models],
    }


def plain(value: Any) -> Any:
    """Returns the value as tensors on the CPU, numbers, text and containers. Anything else becomes its description."""
    if is_tensor(value):
        if plain_parts(value)[0] is not value:  # such as a quantised moment, which only its own library could load
            value = value.dequantize()
        return value.detach().cpu().as_subclass(torch.Tensor)
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return torch.from_numpy(
            np.array(value, np.float64 if value.dtype.itemsize > 8 else value.dtype.newbyteorder("="))
        )
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, dict):
        return {key if type(key) in (str, int) else str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    return value if type(value) in (bool, int, float, str, type(None)) else repr(value)


def save_inputs(inputs: dict[str, Any] | bytes, file: IO[bytes]) -> None:
    """Save an operation's inputs. Those from another process come as an .npz file."""
    torch.save(plain(dict(np.load(io.BytesIO(inputs))) if isinstance(inputs, bytes) else inputs), file)
    file.flush()


def _spoiled_buffers(model: torch.nn.Module) -> Iterator[str]:
    """Yield the keys of the buffers that hold NaN. An infinity counts only in a norm layer, as it may be a mask."""
    for prefix, module in model.named_modules():
        for key, buffer in module.named_buffers(prefix, recurse=False):
            if nonfinite_leaves(buffer) and (worst(buffer) == "nan" or "track_running_stats" in vars(module)):
                yield key


def _parameter_ids(module: torch.nn.Module) -> set[int]:
    try:
        return {id(parameter) for parameter in module.parameters() if list(leaves(parameter))}
    except (AttributeError, RuntimeError):  # not fully constructed
        return set()


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """Returns the model inside the wrappers of DDP and torch.compile, whose names would be in every key."""
    while type(module).__name__ in ("DistributedDataParallel", "DataParallel", "OptimizedModule"):
        module = next(module.children())
    return module


def _names(objects: list[Any]) -> list[str]:
    counts, names = Counter[str](), []
    for kind in (type(each).__name__ for each in objects):
        counts[kind] += 1
        names.append(kind if counts[kind] == 1 else f"{kind} {counts[kind]}")
    return names
