"""Printing. Text from scenarios and scripts is never read as markup or as terminal control codes."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WIDTH_OF_A_LOG = 130


def plain(text: object) -> str:
    return _CONTROL.sub("?", str(text))


def say(text: object = "", err: bool = False) -> None:
    click.echo(plain(text), err=err)


def ask(question: str) -> bool:
    """Returns whether the user says yes. Unless nanbench is in the foreground of a terminal, nobody is asked."""
    import termios  # Windows has none, and runs no command that asks

    with contextlib.suppress(click.Abort, OSError, termios.error):
        if os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp():
            termios.tcflush(0, termios.TCIFLUSH)  # what was typed earlier is no answer
            return click.confirm(f"nanbench: {plain(question)}", default=False, err=True)
    return False


def console(err: bool = False) -> Console:
    is_terminal = (sys.stderr if err else sys.stdout).isatty()
    return Console(
        stderr=err, markup=False, highlight=False, emoji=False, width=None if is_terminal else _WIDTH_OF_A_LOG
    )


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(Text(plain(column)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    if title:
        say(title)
    console().print(table)
