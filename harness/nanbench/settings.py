"""`--set KEY=VALUE`: reading a value as the type that the config declares."""

import dataclasses
import json
import math
import types
import typing
from collections.abc import Iterable
from typing import Any, Literal

from nanbench.errors import InputError
from nanbench.names import resolve

_BOOLEANS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


def parse_settings(config: Any, assignments: Iterable[str]) -> dict[str, Any]:
    kinds = _field_types(config)
    settings = {}
    for assignment in assignments:
        typed, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set needs KEY=VALUE, not {assignment!r}")
        key = resolve(typed, kinds, "setting")
        try:
            settings[key] = _parse(text.strip(), kinds[key])
        except ValueError as error:
            raise InputError(f"--set {key}: {text[:80]!r} is not {error}") from None
    if settings.get("budget", 1) < 1:
        raise InputError("--set budget: the budget must be at least 1 update")
    if settings.get("lr", 0) < 0:
        raise InputError("--set lr: a learning rate cannot be negative")
    try:
        dataclasses.replace(config, **settings)
    except ValueError as error:
        raise InputError(f"--set: {error}") from None
    return settings


def spell(value: Any) -> str:
    """A config value as `--set` would take it."""
    if isinstance(value, tuple | list):
        return ",".join(map(spell, value))
    if isinstance(value, float):
        return repr(value)
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value)


def _field_types(config: Any) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(type(config))
    except NameError:  # annotations that only a type checker can resolve
        hints = {}
    return {f.name: hints.get(f.name, type(getattr(config, f.name))) for f in dataclasses.fields(config)}


def _parse(text: str, kind: Any) -> Any:
    """Raises ValueError with a description of what was expected."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        expected = []
        for option in sorted(options, key=lambda option: option is not type(None)):
            try:
                return _parse(text, option)
            except ValueError as error:
                expected.append(str(error))
        raise ValueError(" or ".join(expected))
    if origin is Literal:
        try:
            choices = {spell(option): option for option in options}
            return choices[resolve(text, choices, "choice")]
        except InputError:
            raise ValueError(f"one of {', '.join(choices)}") from None
    if origin is tuple:
        parts = [part.strip() for part in text.strip("()[]").split(",") if part.strip()]
        if options[-1] is ...:
            return tuple(_parse(part, options[0]) for part in parts)
        if len(parts) != len(options):
            raise ValueError(f"a list of {len(options)} values")
        return tuple(map(_parse, parts, options))
    return _parse_scalar(text, kind)


def _parse_scalar(text: str, kind: Any) -> Any:
    if kind is str:
        return text
    if kind is type(None):
        if text.lower() not in ("none", "null"):
            raise ValueError("none")
        return None
    if kind is bool:
        if text.lower() not in _BOOLEANS:
            raise ValueError("true or false")
        return _BOOLEANS[text.lower()]
    if kind not in (int, float):
        raise ValueError("of a type that --set can read")
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if kind is float:
        if not math.isfinite(number):
            raise ValueError("a finite number")
        return number
    if not number.is_integer():
        raise ValueError("a whole number")
    return int(text) if text.lstrip("+-").isdecimal() else int(number)
