"""`--set KEY=VALUE`: reading a value as the type that the config declares."""

import contextlib
import dataclasses
import json
import types
import typing
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from nanbench.errors import InputError
from nanbench.names import canonical, resolve
from nanbench.plugin.command import Command

_DESCRIPTIONS = {int: "a whole number", float: "a finite number", bool: "true or false", type(None): "none"}


def assignments_to(keys: Iterable[str], assignments: Iterable[str]) -> list[str]:
    """Returns those of the KEY=VALUE assignments that set one of these keys."""
    known = set(map(canonical, keys))
    return [each for each in assignments if canonical(each.partition("=")[0]) in known]


def parse_settings(config: Any, assignments: Iterable[str]) -> dict[str, Any]:
    kinds = _field_types(config)
    settings = {}
    for assignment in assignments:
        typed, _, text = assignment.partition("=")
        key = resolve(typed, kinds, "setting")
        try:
            settings[key] = _parse(text.strip(), kinds[key])
        except ValueError as error:
            raise InputError(f"--set {key}: {text[:80]!r} is not {error}") from None
    runs_to_its_end = isinstance(config, Command) and settings.get("budget") is None
    if (settings.get("budget", 1) or 0) < 1 and not runs_to_its_end:
        raise InputError("--set budget: the budget must be at least 1 update")
    if isinstance(lr := settings.get("lr"), int | float) and lr < 0:
        raise InputError("--set lr: a learning rate cannot be negative")
    try:
        dataclasses.replace(config, **settings)
    except ValueError as error:
        raise InputError(f"--set: {error}") from None
    return settings


def spell(value: Any) -> str:
    """Returns a config value as `--set` would take it."""
    if isinstance(value, tuple | list):
        return ",".join(map(spell, value))
    if isinstance(value, float):
        return repr(value)
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value)


def _field_types(config: Any) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(type(config))
    except NameError:  # annotations that only a type checker can resolve
        hints = {}
    return {f.name: hints.get(f.name, type(getattr(config, f.name))) for f in dataclasses.fields(config)}


def _parse(text: str, kind: Any) -> Any:
    """Returns the first reading of the text that the type accepts. Raises ValueError with what was expected."""
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter  # `nanbench list` does without

    with contextlib.suppress(PydanticUserError):  # a type that pydantic does not know
        adapter = TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))
        for reading in _readings(text, kind):
            with contextlib.suppress(ValueError):
                return adapter.validate_python(reading)
    raise ValueError(_describe(kind))


def _readings(text: str, kind: Any) -> Iterator[Any]:
    """Yield what the text may mean as that type, in the spellings that pydantic does not take by itself."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        for option in sorted(options, key=lambda option: option is not type(None)):
            with contextlib.suppress(ValueError):
                yield _parse(text, option)
    elif origin is Literal:
        yield from (option for option in options if canonical(spell(option)) == canonical(text))
    elif origin is tuple:
        parts = [part.strip() for part in text.strip("()[]").split(",") if part.strip()]
        yield list(map(_parse, parts, options[:1] * len(parts) if options[-1] is ... else [*options, str]))
    elif kind in (str, *_DESCRIPTIONS):
        yield None if kind is type(None) and text.lower() in ("none", "null") else text
        if kind is int:
            with contextlib.suppress(ValueError):
                yield float(text)  # 1e3


def _describe(kind: Any) -> str:
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, options))
    if origin is Literal:
        return f"one of {', '.join(map(spell, options))}"
    return (
        f"a list of {len(options)} values"
        if origin is tuple
        else _DESCRIPTIONS.get(kind, "of a type that --set can read")
    )
