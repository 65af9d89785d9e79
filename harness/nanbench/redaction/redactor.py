"""`Redactor`, which puts a placeholder such as <WANDB_KEY> in the place of each secret."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote

from nanbench.redaction.finding import PLACEHOLDER, Secret, in_command, in_text, is_secret, words_of

if TYPE_CHECKING:
    from nanbench.results.base import Record
    from nanbench.results.records import ScenarioRecord

# A shorter value is hidden only beside its name, since it could turn up anywhere by chance.
_SHORTEST_ALONE = 6
# Names and the formats' own words, such as a verdict, look like this, and must stay if a password is one of them.
_PLAIN_WORD = re.compile(r"(?:float\d\d|[a-z_])*")
_FIELDS_OF_FREE_TEXT = ("message", "reason")
_FIELDS_OF_WORDS = ("command", "options")
Model = TypeVar("Model", bound="Record")


class Redactor:
    """Hides what looks like a secret, and any mention of one that it has met in a command, a variable or a text."""

    def __init__(self, commands: Iterable[Sequence[str]] = ()) -> None:
        self._replacements: dict[str, str] = {}
        self._placeholders: dict[str, str] = {}
        for words in commands:
            self._learn_command(words)
        for name, value in os.environ.items():
            for secret in [Secret(name, value)] if is_secret(name, value) else in_text(value):
                self._learn(secret)

    @classmethod
    def of_scenarios(cls, scenarios: Iterable[ScenarioRecord]) -> Redactor:
        """Returns one that knows the secrets in these scenarios' settings, commands and variants."""
        settings = [
            each for scenario in scenarios for each in (scenario.config, *(v.changes for v in scenario.variants))
        ]
        return cls(
            words for each in settings for key, value in each.items() for words in ([f"{key}={value}"], words_of(value))
        )

    def text(self, text: str) -> str:
        found = _in_order(text)
        for secret in found:
            self._learn(secret)
        # What is known goes first, since a pattern may see only a part of a value that has spaces.
        for pattern in sorted(self._replacements, key=len, reverse=True):
            text = re.sub(pattern, self._replacements[pattern], text)
        pieces, end = [], 0
        if found:
            for secret in _in_order(text):
                if secret.start >= end:
                    pieces += [text[end : secret.start], self._placeholder(secret)]
                    end = secret.start + len(secret.value)
        return "".join([*pieces, text[end:]])

    def words(self, words: Sequence[str]) -> list[str]:
        self._learn_command(words)
        as_values = {(secret.name, secret.value): self._placeholder(secret) for secret in in_command(words)}
        return [
            as_values.get((before, word)) or self.text(word) for before, word in zip(["", *words], words, strict=False)
        ]

    def record(self, record: Model) -> Model:
        """Returns a stored record, with every text in it redacted."""
        fields = json.loads(record.as_json())
        redacted = self.fields(fields)
        return record if redacted == fields else record.model_validate(redacted)

    def fields(self, fields: dict[str, Any]) -> Any:
        """Returns nested dicts and lists with every text in them redacted."""
        for secret in _secrets_under(fields):
            self._learn(secret)
        return self._value("", fields)

    def _value(self, key: str, value: Any) -> Any:
        if isinstance(value, str):
            if is_secret(key, value):
                return self._placeholder(Secret(key, value))
            return value if _PLAIN_WORD.fullmatch(value) and key not in _FIELDS_OF_FREE_TEXT else self.text(value)
        if isinstance(value, dict):
            return {name: self._value(name, item) for name, item in value.items()}
        if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
            if key in _FIELDS_OF_WORDS:
                return self.words(value)
            if key == "lines":  # an assignment may go over several
                return self.text("\n".join(value)).split("\n")
        return [self._value("", item) for item in value] if isinstance(value, list) else value

    def _placeholder(self, secret: Secret) -> str:
        """Returns a placeholder that no other value has, so that it is clear what to fill in where."""
        if secret.value not in self._placeholders:
            names = (f"<{secret.label}_{number}>" if number > 1 else f"<{secret.label}>" for number in count(1))
            self._placeholders[secret.value] = next(name for name in names if name not in self._placeholders.values())
        return self._placeholders[secret.value]

    def _learn_command(self, words: Sequence[str]) -> None:
        for secret in in_command(words):
            for spelling in _spellings(secret.value):
                beside_its_name = rf"""((?<![\w-]){re.escape(secret.name)}[=\s"']+){re.escape(spelling)}(?![\w-])"""
                self._replacements.setdefault(beside_its_name, rf"\1{self._placeholder(secret)}")
            self._learn(secret)
        for secret in in_text("\n".join(words)):
            self._learn(secret)

    def _learn(self, secret: Secret) -> None:
        if len(secret.value) >= _SHORTEST_ALONE and secret.value not in secret.label:
            for spelling in _spellings(secret.value):
                # Quoted source has to keep its line numbers.
                replacement = self._placeholder(secret) + "\n" * spelling.count("\n")
                self._replacements.setdefault(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", replacement)


def what_to_fill_in(command: str) -> str:
    """Returns a sentence on the placeholders in a command, or "" if it has none."""
    names = ", ".join(dict.fromkeys(PLACEHOLDER.findall(command)))
    return f"Secrets are not stored. Before you run this, fill in {names}." if names else ""


@functools.lru_cache(4096)  # a run's trials repeat the same texts
def _in_order(text: str) -> tuple[Secret, ...]:
    """Returns a text's secrets from its start on, with the longest first of those that start together."""
    return tuple(sorted(in_text(text), key=lambda secret: (secret.start, -len(secret.value))))


def _spellings(value: str) -> set[str]:
    """Returns a value as it is, as a shell's line quotes it once or twice, as Python prints it, and out of a URL."""
    quoted = value.replace("'", "'\"'\"'")
    return {value, quoted, quoted.replace("'", "'\"'\"'"), repr(value)[1:-1], unquote(value)}


def _secrets_under(value: Any) -> Iterator[Secret]:
    if isinstance(value, str):
        yield from _in_order(value)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _secrets_under("\n".join(item) if name == "lines" and isinstance(item, list) else item)
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_under(item)
