"""Finding where the user has given values to keys: on the command line, in config files and in their source."""

from __future__ import annotations

import ast
import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nanbench.evidence.flow import NARROW_TYPES, Definition, Flow, Line
from nanbench.evidence.origin import Excerpt
from nanbench.evidence.text import clipped
from nanbench.probe.introspect.frames import Frames, Site
from nanbench.probe.source.expressions import called_name, keys_of, number_in, text_of
from nanbench.probe.source.index import SourceFile, source_of

_MOST_DEFINITIONS, _LONGEST_CODE = 1000, 160
# A parser would give no lines, and need not be the script's own. An entry counts only if the run has read its value.
_ENTRY = re.compile(
    r"""(?<![\w.-])["']?([\w.-]{1,80})["']?[ \t]*[:=][ \t]*(?:[!&]\S+ +)?(\[[^][]{0,80}\]|["']?[\w.+-]+["']?)"""
)
_SECTION = re.compile(r"""\s*(?:\[([\w.-]+)\]|["']?([\w.-]+)["']?\s*:\s*\{?)\s*$""")
_COMMENT = re.compile(r"(^|\s)#.*")
_YAML_CONSTANT = re.compile(r"\.(?=(inf|nan)$)", re.IGNORECASE)
_LONG = re.compile(r"[1-9]\d{3,}[1-9]")  # it may be an account's number, or a PIN
_TRUTHS = {"true": 1.0, "false": 0.0}
_NAMING = (ast.Assign, ast.AnnAssign, ast.Dict, ast.keyword, ast.arguments)
_DECLARES_AN_OPTION = ("add_argument", "option")


class Given(NamedTuple):
    """What a script was given."""

    arguments: Sequence[str]
    configs: dict[Path, str]
    """The text of each config file that it has read so far."""


class Definitions:
    def __init__(self, frames: Frames, given: Given) -> None:
        self._frames, self._given = frames, given

    def of(self, flow: Flow) -> list[Definition]:
        """Returns those that the flow may have come of, so that nothing else of a config is ever stored."""
        frames, files = self._frames, self._frames.users_modules()
        keys = {flag: key for file in files for _, flags, key in _read(source_of(file)).options for flag in flags}
        flags = list(on_the_command_line(self._given.arguments, keys))
        values: set[object] = {value for each in flow.quantities for value in (each.scalar, *each.held)}
        # A learning rate that a schedule changes began as a setting too.
        values |= {each.early.low for each in flow.quantities if each.role == "argument" and each.early}
        others = [
            each for path, text in self._given.configs.items() for each in in_a_config(frames.display(str(path)), text)
        ]
        with_a_flag = {flag.lookup for flag in flags}
        others += [each for file in files for each in _in_the_source(file, frames, values, with_a_flag)]
        defaults = {each.lookup: each.value for each in reversed(others) if isinstance(each.value, float)}
        for flag in flags:
            flag.default = defaults.get(flag.lookup)
        looked_up = {key for each in flow.quantities for key in each.keys}
        found = (each for each in (*flags, *others) if each.value in values)
        return [each for each in found if each.lookup in looked_up or each.is_telling][:_MOST_DEFINITIONS]


def on_the_command_line(arguments: Sequence[str], keys: dict[str, str]) -> Iterator[Definition]:
    """Yield each flag and each override of Hydra's. `keys` has the key of any flag that is not named after it."""
    for position, argument in enumerate(arguments):
        name, equals, text = argument.partition("=")
        if not equals and name.startswith("-") and _value_of(name) is None:
            following = arguments[position + 1] if position + 1 < len(arguments) else "--"
            is_a_switch = following.startswith("-") and _value_of(following) is None
            text = "" if is_a_switch else following
        elif not equals:
            continue
        # argparse takes any prefix of a flag that no other flag has.
        meant = [keys[name]] if name in keys else [key for flag, key in keys.items() if flag.startswith(name)]
        *sections, key = (meant[0] if len(meant) == 1 else _key_of(name.lstrip("+"))).split(".")
        for value in _values_in(text) if text or equals else [1.0]:
            yield Definition(name, key, "".join(sections[-1:]), text, value, "flag")


def in_a_config(file: str, text: str) -> Iterator[Definition]:
    """Yield each number, truth value and narrow type in a file of YAML, TOML, JSON or INI."""
    sections: list[tuple[int, str]] = []
    for number, whole in enumerate(text.split("\n"), 1):
        line = _COMMENT.sub("", whole)
        indent = len(line) - len(line.lstrip())
        while sections and line.strip() and sections[-1][0] >= indent:
            sections.pop()
        if header := _SECTION.fullmatch(line):
            sections.append((-1, header[1]) if header[1] else (indent, header[2]))
        for entry in entries_on(whole):
            *outer, key = ".".join([*(name for _, name in sections[-1:]), entry[1]]).split(".")
            # Only the entry is quoted, because its neighbours may be secrets.
            place = Line(Excerpt(file, number, "", number, [entry[0]]), entry[0], number, True, frozenset())
            name, written = entry[1], entry[2].strip("'\"")
            for value in _values_in(written):
                yield Definition(name, _key_of(key), "".join(outer[-1:]), written, value, "file", place)


def entries_on(line: str) -> Iterator[re.Match[str]]:
    """Yield each entry on a config's line, with its key and its value as groups."""
    return _ENTRY.finditer(_COMMENT.sub("", line))


def is_only_of_settings(line: str) -> bool:
    """Whether a config's line has nothing but keys, truth values, types and short numbers, and any comment on them."""
    code = _COMMENT.sub("", line)
    if _SECTION.fullmatch(code):
        return True
    values = [value.strip(" '\"") for entry in entries_on(code) for value in entry[2].strip("[]").split(",")]
    are_plain = all(
        each in ("float32", "null") or (_value_of(each) is not None and not _LONG.search(each)) for each in values
    )
    return are_plain and not re.search(r"\w", _ENTRY.sub("", code) if values else line)


def _key_of(name: str) -> str:
    return name.lstrip("-").replace("-", "_")


def _values_in(text: str) -> list[float | str]:
    values = (_value_of(each.strip(" '\"")) for each in text.strip("[]()").split(","))
    return [each for each in values if each is not None]


def _value_of(text: str) -> float | str | None:
    if (name := text.removeprefix("torch.")) in NARROW_TYPES:
        return name
    try:
        number = float(_YAML_CONSTANT.sub("", text))
    except ValueError:
        return _TRUTHS.get(text.lower())
    return number if math.isfinite(number) else "nan" if math.isnan(number) else "inf"


def _options_among(nodes: list[ast.AST]) -> Iterator[tuple[ast.Call, list[str], str]]:
    """Yield each declaration of an option for argparse or click, with its flags and its key."""
    for call in nodes:
        if isinstance(call, ast.Call) and called_name(call) in _DECLARES_AN_OPTION:
            flags = [each.value for each in call.args if isinstance(each, ast.Constant) and isinstance(each.value, str)]
            dest = [str(getattr(each.value, "value", "")) for each in call.keywords if each.arg == "dest"]
            if names := [*dest, *(each for each in flags if each.startswith("--")), *flags]:
                yield call, flags, _key_of(names[0])


def named_literals(nodes: list[ast.AST]) -> list[tuple[str, str, ast.expr]]:
    """Returns the name, the key and the value of each variable, field, dict's entry, keyword and default."""
    # What is assigned again, as a count is, is state and no setting.
    references = (node for node in nodes if isinstance(node, (ast.Name, ast.Attribute)))
    assignments = Counter(text_of(node) for node in references if isinstance(node.ctx, ast.Store))
    naming = (node for node in nodes if isinstance(node, _NAMING))
    named = [(name, name, value) for node in naming for name, value in _named_in(node, assignments)]
    for call, flags, key in _options_among(nodes):
        named += [
            (max(flags, key=len, default=key), key, each.value) for each in call.keywords if each.arg == "default"
        ]
    return named


class _InAFile(NamedTuple):
    options: list[tuple[ast.Call, list[str], str]]
    literals: list[tuple[str, str, ast.expr, float | str]]


@functools.cache  # it is asked at each alarm and each harm, while the script waits
def _read(source: SourceFile) -> _InAFile:
    nodes = list(ast.walk(source.tree))
    named = ((name, key, node) for name, key, node in named_literals(nodes) if key != "default")
    literals = [(name, key, node, value) for name, key, node in named if (value := _literal_in(node)) is not None]
    return _InAFile(list(_options_among(nodes)), literals)


def _in_the_source(file: str, frames: Frames, values: set[object], keys: set[str]) -> Iterator[Definition]:
    """Yield the file's literals that have one of these values or keys."""
    source = source_of(file)
    for name, key, node, value in _read(source).literals:
        if (value in values or key in keys) and (excerpt := frames.excerpt(Site(file, node.lineno, ""))):
            line = Line(excerpt, clipped(source.line(node.lineno), _LONGEST_CODE), node.lineno, True, frozenset())
            yield Definition(name, key, "", text_of(node), value, "source", line)


def _literal_in(node: ast.expr) -> float | str | None:
    if isinstance(node, ast.Call) and len(node.args) == 1 and called_name(node) in ("int", "float"):
        node = node.args[0]
    if isinstance(node, ast.Attribute):  # a type, or an infinity
        return _value_of(node.attr)
    if isinstance(node, ast.Constant):
        return _value_of(str(node.value))
    return _value_of(str(number_in(node)))


def _named_in(node: ast.AST, assignments: Counter[str]) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        pairs = [(target, node.value)]
        if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
            pairs = list(zip(target.elts, node.value.elts, strict=False))
        for name, value in pairs:
            if isinstance(node, ast.AnnAssign) or assignments[text_of(name)] <= 1:
                defaults = [each.value for each in getattr(value, "keywords", ()) if each.arg == "default"]  # a field's
                yield from ((key, next(iter(defaults), value)) for key in keys_of(name)[:1])
    elif isinstance(node, ast.Dict):
        yield from ((str(getattr(key, "value", "")), value) for key, value in zip(node.keys, node.values, strict=True))
    elif isinstance(node, ast.keyword) and node.arg:
        yield node.arg, node.value
    elif isinstance(node, ast.arguments):
        positional = zip(reversed([*node.posonlyargs, *node.args]), reversed(node.defaults), strict=False)
        defaulted = (*positional, *zip(node.kwonlyargs, node.kw_defaults, strict=True))
        yield from ((name.arg, value) for name, value in defaulted if value)
