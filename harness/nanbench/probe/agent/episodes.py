"""Following the episodes of every Gymnasium environment that a script steps.

Only the innermost environment is followed, so a return is the sum of its raw rewards, before any wrapper scales or
clips them. An episode ends when that environment says so, or is reset, as it is after a time limit.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, Protocol


class EpisodeListener(Protocol):
    def on_env_values(self, *values: object, steps: int = 0) -> None: ...
    def on_episode(self, total_reward: float) -> None: ...


class _Thread(threading.local):
    is_inside = False
    """An environment's method is running. It may call its parent class's, or another environment's."""


_thread = _Thread()
_returns: dict[int, float] = {}
_listeners: list[EpisodeListener] = []


def listen(listener: EpisodeListener) -> None:
    """Tell this listener from now on, and forget the episodes in progress, as a forked child must."""
    _listeners[:] = [listener]
    _returns.clear()


def watch_classes(core: Any) -> None:
    """Follow each environment class that is defined from now on. `core` is `gymnasium.core` or `gym.core`."""

    def on_subclass(kind: type[Any], /, **options: Any) -> None:
        super(core.Env, kind).__init_subclass__(**options)
        # Before Gymnasium 1.0 a vector of environments is itself one, with wrappers inside it.
        if not (issubclass(kind, core.Wrapper) or any(base.__name__ == "VectorEnv" for base in kind.__mro__)):
            for name in ("step", "reset"):
                method = next(vars(base)[name] for base in kind.__mro__ if name in vars(base))
                if isinstance(method, type(on_subclass)) and not hasattr(method, "_nanbench_follows"):
                    setattr(kind, name, _followed(method, name))

    core.Env.__init_subclass__ = classmethod(on_subclass)


def _followed(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    # cloudpickle sends a script's classes to workers by value, so this may refer to nothing but a function.
    @functools.wraps(method)
    def followed(env: object, *args: Any, **kwargs: Any) -> Any:
        return _call(method, name, env, args, kwargs)

    vars(followed)["_nanbench_follows"] = True
    return followed


def _call(method: Callable[..., Any], name: str, env: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _thread.is_inside or not _listeners:
        return method(env, *args, **kwargs)
    if name == "step":
        _listeners[0].on_env_values(*args, *kwargs.values())
    _thread.is_inside = True
    try:
        result = method(env, *args, **kwargs)
    finally:
        _thread.is_inside = False
    if name == "reset":
        _end_episode(env)
        _listeners[0].on_env_values(result[0] if isinstance(result, tuple) and result else result)
    elif isinstance(result, (tuple, list)) and len(result) in (4, 5):
        _count_step(env, result[0], result[1], result[2:-1])
    return result


def _count_step(env: object, observation: object, reward: Any, endings: Any) -> None:
    _listeners[0].on_env_values(observation, reward, steps=1)
    try:
        number = reward.item() if hasattr(reward, "item") else float(reward)
        is_over = any(endings)
    except (TypeError, ValueError, RuntimeError):  # a reward for each agent, or for each of a batch of environments
        return
    _returns[id(env)] = _returns.get(id(env), 0.0) + number
    if is_over:
        _end_episode(env)


def _end_episode(env: object) -> None:
    if (total := _returns.pop(id(env), None)) is not None:
        _listeners[0].on_episode(total)
