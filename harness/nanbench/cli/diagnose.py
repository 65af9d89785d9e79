import contextlib
import secrets
from pathlib import Path

import click

from nanbench.cli import options

_EXIT_CODES = {"healthy": 0, "failed": 1, "inconclusive": 3}


@click.command("diagnose", context_settings={"allow_interspersed_args": False})
@click.option("--out", type=options.PATH, metavar="DIR", help="[default: reports/diagnosis-DATE-TIME]")
@click.option("--single-pass", is_flag=True, help="Never run it twice. Traces the only run, which is much slower.")
@click.option("--trace-from", type=click.IntRange(1), metavar="UPDATE", help="A single pass that traces from here on.")
@click.option("--keep-going", is_flag=True, help="Let it run to its end after the harm, not just for 30 seconds.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="For what the script leaves unseeded.")
@click.argument("script", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- python train.py ARGS...")
def command(
    out: Path | None,
    single_pass: bool,
    trace_from: int | None,
    keep_going: bool,
    seed: int | None,
    script: tuple[str, ...],
) -> int:
    """Find where your own training script's NaN is born.

    The script runs as usual. If a non-finite value does harm, it is RUN AGAIN up to that point, under a tracer.
    Exits 0 when it is healthy, 1 when it fails numerically, and 3 when that cannot be told.
    """
    from nanbench.cli.main import INTERRUPTED
    from nanbench.cli.terminal import say
    from nanbench.diagnose.investigation import Options
    from nanbench.diagnose.main import diagnose

    seed = secrets.randbits(32) if seed is None else seed
    chosen = Options(script, seed, trace_from or (1 if single_pass else None), keep_going)

    def announce(message: str) -> None:
        with contextlib.suppress(OSError):  # a closed pipe must not end the script's training
            say(f"nanbench: {message}", err=True)

    diagnosis, folder = diagnose(chosen, out, announce)

    from nanbench.cli.summary import show_diagnosis

    # On standard error, so that the script's own output can be piped as usual.
    show_diagnosis(diagnosis, folder, err=True)
    return INTERRUPTED if diagnosis.interrupted else _EXIT_CODES[diagnosis.verdict]
