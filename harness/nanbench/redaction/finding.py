"""Telling where a command line or a piece of text holds a secret."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

PLACEHOLDER = re.compile(r"<[A-Z][A-Z\d_]*>")
_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SERVICE = "api|access|secret|private|auth|app|client|license|service|account|master|signing|encryption|wandb|comet|hf"
_ALWAYS = re.compile(
    rf"(pass(word|wd|phrase)|secret|credentials?|webhook|cookie|({_SERVICE})_?key"
    r"|(^|_)o?auth(orization)?|(^|_)pwd?|(^|db|sql|pg|redis|smtp|mail|user|admin|proxy)_?pass"
    r"|(?P<token>token))(_(id|value|str|string|url))?$"
)
_OF_A_TOKENIZER = re.compile(r"(^|_)(pad|eos|bos|unk|sep|cls|mask|stop|start|end|next|last|per|special|image)_token")
_NO_SECRET = re.compile(rf"(?i:true|false|none|null|yes|no|)|\$\{{?\w+\}}?|\{{[\w.]*\}}|{PLACEHOLDER.pattern}")
# What a dictionary's key or a column's name looks like, such as "next_obs" or "Loss/train", and code.
_LIKE_A_NAME = re.compile(r"[\d.]{1,6}|.*[()].*|(?:[A-Z]?[a-z]+(?:[ _./,-]+|$)){1,8}\d{0,2}")
_LIKE_A_NUMBERED_NAME = re.compile(r"[a-z]{3,}\d{0,2}(?:[_./](?:[a-z]+\d{0,2}|\d{1,2})){1,8}")  # as "robot0_eef_pos"

_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,80})"
_LITERAL = r"""[rbfuRB]{0,2}(?P<quote>["'])(?:(?P=quote){2})?(?P<value>(?:(?!(?P=quote))[^\\\n]|\\.)+)"""
# Each has a `name`, which decides whether its `value` is a secret.
_NAMED = tuple(
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"""{_NAME}["']?\]?(?: ?: ?[\w |\[\]]{{1,40}}?)? *(?:==?|:=?) *(?:\(\s*)?{_LITERAL}""",
        rf"""(?:get|getenv|putenv|setdefault)\(\s*["']{_NAME}["'],\s*{_LITERAL}""",
        rf"""["']{_NAME}["'],[^()]{{0,200}}?\bdefault ?= ?{_LITERAL}""",
        rf"""{_NAME} = [\w.]+\(["'][\w.-]+["'](?:, |\) or ){_LITERAL}""",
        rf"""(?:(?<=[\s"'])|^)(?=--|[A-Z_]+=){_NAME}=(?P<value>[^\s"'`(),;\[\]]++)(?![(\[,)])""",
        rf"""{_NAME}: (?P<value>(?=[\w+/=-]{{0,80}}\d)[\w+/=-]{{8,}})""",
        rf"""^[-+ ]*{_NAME}: +(?P<value>(?![a-z_]+$)[^\s"'(\[|,]+)$""",  # YAML
    )
)
_IN_A_QUERY = "key|token|secret|password|pwd|sig|signature|credential"
# Each is a secret by its form or its place. Its placeholder is its `name`, or else the word beside it here.
_UNNAMED = tuple(
    (re.compile(pattern), name)
    for pattern, name in (
        (r"""://[^\s/:@"']{0,200}:(?!\d+[/?])(?P<value>(?:(?!://)[^\s"']){1,500})@""", "PASSWORD"),
        (r"https?://(?P<value>[\w-]{16,500})@", "TOKEN"),
        (rf"""(?i)[?&;](?P<name>[\w-]{{0,40}}(?:{_IN_A_QUERY}))=(?P<value>[^\s&;#"']+)""", ""),
        (r"(?:hooks\.slack\.com/services|/api/webhooks)/(?P<value>[\w/-]+)", "WEBHOOK"),
        (r"(?:\bBearer|Authorization: (?:Basic|Token)) +(?P<value>(?![a-z]+\b)[\w.~+/=-]+)", "TOKEN"),
        (rf"\blogin\(\s*(?:key ?= ?)?{_LITERAL}", "KEY"),
        (r"\blogin (?P<value>[\da-f]{32,})", "KEY"),
        (r"\b(?P<value>(?:hf_|gh[pousr]_)[A-Za-z\d]{30,})", "TOKEN"),
        (r"\b(?P<value>(?:github_pat_|glpat-|sk-|xox.-|wandb_v1_|AIza)[\w-]{20,})", "TOKEN"),
        # The lines of a PEM block, of which a quotation may have only some.
        (r"(?m)^ *(?P<value>(?=\w*[A-Z])(?=\w*[a-z])[A-Za-z\d+/]{62,76}={0,2})$", "KEY"),
        (r"(?m)^ *(?P<value>[A-Za-z\d+/]+={0,2})\n *-----END", "KEY"),
        (r"\b(?P<value>A[KS]IA[A-Z\d]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)", "TOKEN"),
    )
)
_ASSIGNED = re.compile(r"(?:^|=)\+{0,2}(?P<name>[\w.-]+)(?==)")
_OPTION = re.compile(r"(?:^|=)(?P<name>--?(?!-?(?:use|no|with|skip)[-_])[\w.-]+)$")  # a switch takes no value
_TAKES_A_LINE = re.compile(r"-\w*c|--try")


class Secret(NamedTuple):
    name: str
    value: str
    start: int = 0
    """The secret's position in the text that it was found in."""

    @property
    def label(self) -> str:
        """The secret's name, written like that of an environment variable."""
        return "_".join(_PARTS.findall(self.name)).upper() or "SECRET"


def is_secret(name: str, value: str) -> bool:
    """Whether something of this name is a secret. A mere "key" is, unless its value reads as a dictionary's key."""
    spelled = "_".join(_PARTS.findall(name)).lower()
    if _NO_SECRET.fullmatch(value) or name == "PWD":
        return False
    if found := _ALWAYS.search(spelled):
        return not (found["token"] and (_OF_A_TOKENIZER.search(spelled) or spelled.endswith("_id")))
    return spelled.rpartition("_")[2] == "key" and not (
        _LIKE_A_NAME.fullmatch(value) or _LIKE_A_NUMBERED_NAME.fullmatch(value)
    )


def in_text(text: str) -> Iterator[Secret]:
    """Yield the secrets in source code, a config file, a URL or what a program has printed."""
    for pattern in _NAMED:
        for found in pattern.finditer(text):
            if is_secret(found["name"], found["value"]):
                yield Secret(found["name"], found["value"], found.start("value"))
    for pattern, name in _UNNAMED:
        for found in pattern.finditer(text):
            if not _NO_SECRET.fullmatch(found["value"]):
                yield Secret(name or found["name"], found["value"], found.start("value"))


def in_command(words: Sequence[str]) -> Iterator[Secret]:
    """Yield the secrets that a command is given as options or assignments, including in a shell's line."""
    for before, word in pairwise(["", *words]):
        option = _OPTION.search(before)
        assigned = (Secret(found["name"], word[found.end() + 1 :]) for found in _ASSIGNED.finditer(word))
        secret = next((each for each in assigned if is_secret(each.name, each.value)), None)
        if option and not word.startswith("--") and is_secret(option["name"], word):
            yield Secret(option["name"], word)
        elif secret and not _TAKES_A_LINE.fullmatch(before):
            yield secret
        elif len(inner := words_of(word)) > 1 or secret:
            yield from in_command(inner)


def words_of(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # a quotation mark is not closed
        return line.split()
