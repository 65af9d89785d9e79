import contextlib
import secrets
from pathlib import Path

import click

from nanbench.cli import options
from nanbench.errors import require_linux
from nanbench.process.permissions import Permissions

_EXIT_CODES = {"healthy": 0, "failed": 1, "inconclusive": 3}


@click.command("diagnose", context_settings={"allow_interspersed_args": False})
@click.option("--out", type=options.PATH, metavar="DIR", help="[default: reports/diagnosis-DATE-TIME]")
@click.option("--stop/--keep-going", help="End the run at the harm, or let it go on. [default: let it go on]")
@click.option(
    "--notify", metavar="COMMAND", help="A shell command that is given each warning, the harm and the verdict."
)
@click.option(
    "--replay/--no-replay",
    default=None,
    help="Allow or forbid a second run, if the first gives no origin. [default: if contained and short]",
)
@click.option("--single-pass", is_flag=True, help="Trace the only run from its start, which is much slower.")
@click.option("--trace-from", type=click.IntRange(1), metavar="UPDATE", help="A single pass that traces from here on.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="For what the script leaves unseeded.")
@click.argument("script", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- python train.py ARGS...")
@options.permissions
@options.debug_log
def command(
    out: Path | None,
    stop: bool,
    notify: str | None,
    replay: bool | None,
    single_pass: bool,
    trace_from: int | None,
    seed: int | None,
    script: tuple[str, ...],
    permissions: Permissions,
) -> int:
    """Find where your own training script's NaN is born.

    The script runs as usual, to its own end. If a non-finite value does harm, you are told at once, the last good
    weights are saved, and the failing code is run again under a tracer. If that is not enough, the script is run a
    second time, in a private copy of this folder from which it can change no other file and reach no server.
    Exits 0 when it is healthy, 1 when it fails numerically, and 3 when that cannot be told.
    """
    require_linux("diagnose")
    from nanbench.cli.main import INTERRUPTED
    from nanbench.cli.terminal import ask, say
    from nanbench.diagnose.main import diagnose
    from nanbench.diagnose.options import Options

    if replay and (single_pass or trace_from):
        raise click.UsageError("--replay cannot go with --single-pass or --trace-from, which never run it twice")
    if notify is not None and not notify.strip():
        raise click.UsageError("--notify needs a command, and was given an empty one")
    seed = secrets.randbits(32) if seed is None else seed
    chosen = Options(script, seed, trace_from or (1 if single_pass else None), stop, replay, permissions, notify)

    def announce(message: str) -> None:
        with contextlib.suppress(OSError):  # a closed pipe must not end the script's training
            say(f"nanbench: {message}", err=True)

    diagnosis, folder = diagnose(chosen, out, announce, ask)

    from nanbench.cli.summary import show_diagnosis

    # On standard error, so that the script's own output can be piped as usual.
    show_diagnosis(diagnosis, folder, err=True)
    return INTERRUPTED if diagnosis.interrupted else _EXIT_CODES[diagnosis.verdict]
