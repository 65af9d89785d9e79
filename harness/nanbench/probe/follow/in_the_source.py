"""Finding the user's statements that set up a library's code, and so may have run long before any sample."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator

from nanbench.evidence.operations import called_name
from nanbench.probe.introspect.frames import Frames, Site
from nanbench.probe.source.index import source_of, statement_in
from nanbench.probe.source.statements import Statement

_FLOAT16 = ("float16", "half")
_NAMED_TYPE = re.compile(r"'?(\w+\.)?(b?float|u?int|bool|long|double)\d*'?")
_ENTROPY_BONUS = re.compile(r"ent(ropy)?_(coef+|weight|bonus|cost)")


def statements_with_float16(frames: Frames) -> list[tuple[str, Statement]]:
    """Returns each that spells out float16 with its file, or if none does, each that takes a type from a setting."""
    for find in (_lines_with_float16, _lines_with_a_chosen_type):
        lines = ((file, line) for file in frames.users_modules() for line in sorted(find(source_of(file).tree)))
        if found := dict.fromkeys((file, each) for file, line in lines if (each := statement_in(file, line))):
            return list(found)
    return []


def entropy_bonuses(frames: Frames) -> Iterator[Site]:
    """Yield each argument or dict entry that gives a library an entropy bonus, other than a literal 0."""
    for file in frames.users_modules():
        for node in ast.walk(source_of(file).tree):
            for name, value in _named_values(node):
                if _ENTROPY_BONUS.fullmatch(name) and getattr(value, "value", None) != 0:
                    yield Site(file, value.lineno, "")


def calls_of(frames: Frames, names: Collection[str]) -> Iterator[tuple[str, str, Statement]]:
    """Yield the name, file and statement of each call of one of these names."""
    if names:
        for file in frames.users_modules():
            for node in ast.walk(source_of(file).tree):
                if (
                    isinstance(node, ast.Call)
                    and called_name(node) in names
                    and (found := statement_in(file, node.lineno))
                ):
                    yield called_name(node), file, found


def environment_classes(file: str) -> list[ast.ClassDef]:
    """Returns the file's classes that are environments or wrappers, by their own name or a base's."""
    classes = (node for node in source_of(file).tree.body if isinstance(node, ast.ClassDef))
    return [each for each in classes if re.search("Env|Wrapper", " ".join([each.name, *map(ast.unparse, each.bases)]))]


def _named_values(node: ast.AST) -> list[tuple[str, ast.expr]]:
    if isinstance(node, ast.Dict):
        return [(str(getattr(key, "value", "")), value) for key, value in zip(node.keys, node.values, strict=True)]
    return [(node.arg or "", node.value)] if isinstance(node, ast.keyword) else []


def _lines_with_float16(node: ast.AST) -> Iterator[int]:
    # Neither a test of a type nor autocast changes the type of any weight.
    if isinstance(node, ast.Compare) or (isinstance(node, ast.Call) and called_name(node) == "autocast"):
        return
    if isinstance(node, ast.Attribute) and node.attr in _FLOAT16:
        yield node.lineno
    elif isinstance(node, ast.keyword) and "dtype" in (node.arg or "") and getattr(node.value, "value", "") in _FLOAT16:
        yield node.value.lineno
    for child in ast.iter_child_nodes(node):
        yield from _lines_with_float16(child)


def _lines_with_a_chosen_type(tree: ast.AST) -> Iterator[int]:
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call) and called_name(node) != "autocast"):
        for value in (keyword.value for keyword in call.keywords if "dtype" in (keyword.arg or "")):
            if not _NAMED_TYPE.fullmatch(ast.unparse(value)):
                yield value.lineno
