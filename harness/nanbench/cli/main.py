"""The `nanbench` command."""

import importlib
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import click

from nanbench import __version__
from nanbench.errors import InputError
from nanbench.names import resolve

BAD_INPUT = 2
COULD_NOT_FINISH = 3
INTERRUPTED = 130
CLOSED_PIPE = 141
"""What a shell reports for any command whose reader has gone, as `head` does."""
# Each is `command` in the module of its name. It returns its exit code.
_COMMANDS = (
    "reproduce",
    "list",
    "install",
    "report",
    "compare",
    "nightly",
    "history",
    "new",
    "check",
    "diagnose",
    "verify",
    "inspect",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        name = resolve(cmd_name, _COMMANDS, "command")
        command: click.Command = importlib.import_module(f"nanbench.cli.{name}").command
        command.short_help = (command.help or "").partition("\n\n")[0]  # or click would cut it off
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="nanbench")
def nanbench() -> None:
    """Reproduce, trace and fix reinforcement-learning runs that go NaN.

    Exit codes: 0 all as expected, 1 a finding, 2 bad usage or input, 3 could not finish or tell.
    """


def run(arguments: Sequence[str]) -> int:
    try:
        return int(nanbench.main(arguments, prog_name="nanbench", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as request:
        click.echo(request.format_message(), err=True)
        return BAD_INPUT
    except (InputError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"nanbench: error: {' '.join(message.split())}", err=True)
        return BAD_INPUT
    except click.Abort:
        click.echo("nanbench: interrupted", err=True)
        return INTERRUPTED
    except SystemExit as stop:
        if stop.code == 1:  # how click and rich answer a closed pipe, though it would read as a finding
            return CLOSED_PIPE
        raise
    except Exception:
        traceback.print_exc()
        return COULD_NOT_FINISH  # Python's own exit code, 1, would read as a finding


def main() -> NoReturn:
    for name in (signal.SIGTERM,) if sys.platform == "win32" else (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(name) is signal.SIG_DFL:  # nohup's choice stands
            signal.signal(name, signal.default_int_handler)
    # A file name or a message that the terminal cannot encode must not end the command.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
