import functools
from pathlib import Path
from typing import Any

import click

from nanbench.cli import options
from nanbench.errors import InputError, require_linux
from nanbench.plugin.terms import FEWEST_TRIALS, SEARCH
from nanbench.process.permissions import Permissions


@click.command("verify", context_settings={"allow_interspersed_args": False})
@click.option(
    "--from",
    "diagnosis",
    type=options.PATH,
    metavar="DIAGNOSIS",
    help="Try a diagnosis's candidate edits, on its command, in its folder.",
)
@options.typed_command
@click.option(
    "--seeds",
    type=click.IntRange(1, options.MOST_SEEDS),
    metavar="N",
    help=f"A verdict needs {FEWEST_TRIALS}.  [default: 5]",
)
@options.first_seed
@click.option(
    "--search",
    type=click.IntRange(0, options.MOST_SEEDS),
    metavar="N",
    help=f"If the baseline seldom fails, the most seeds to try for ones that do.  [default: {SEARCH}]",
)
@click.option("--trial", type=options.TRIAL, help="Run only this trial, in a folder of its own.")
@click.option(
    "--jobs", type=options.JOBS, metavar="N", help="Runs at once.  [default: the available cores, or 1 on a GPU]"
)
@click.option("--timeout", type=options.SECONDS, help="For each run.  [default: none]")
@click.option("--out", type=options.PATH, metavar="DIR", help="[default: reports/verify-NAME-HASH]")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[-- python train.py --seed {seed}]")
@options.permissions
@options.debug_log
def command(
    diagnosis: Path | None,
    seeds: int | None,
    first_seed: int,
    search: int | None,
    trial: tuple[str, int] | None,
    jobs: int | None,
    timeout: float | None,
    out: Path | None,
    permissions: Permissions,
    **typed: Any,
) -> int:
    """Tell whether a fix cures your own command's NaN, or only masks or delays it.

    The command is run unchanged and with each variant, on several seeds, each time in a private copy of this folder,
    from which it can change no other file and reach no server. Without {seed}, the script's own seeds are shifted.
    The same command again resumes. Exits 0 when some variant holds, 1 when none does, and 3 when none could be
    judged.
    """
    if not (diagnosis or typed["words"]):
        raise click.UsageError("Give the command after --, as in -- python train.py, or a diagnosis with --from")
    require_linux("verify")
    from nanbench.bench.plan import Request
    from nanbench.cli.progress import ProgressDisplay
    from nanbench.cli.summary import show_reproduction
    from nanbench.cli.terminal import ask, say
    from nanbench.verify.from_diagnosis import enter_diagnosis
    from nanbench.verify.main import exit_code, verify
    from nanbench.verify.request import TypedCommand

    if trial and (seeds or first_seed or search):
        raise InputError("--trial names its own seed, so it cannot go with --seeds or --first-seed, or with --search")
    request = Request(
        [], seeds=seeds, first_seed=first_seed, timeout=timeout, trial=trial, permissions=permissions, search=search
    )
    asked, announce = TypedCommand(**typed), functools.partial(say, err=True)
    if diagnosis:
        here = Path.cwd()
        asked = enter_diagnosis(diagnosis, asked, announce)
        out = here / out if out and here != Path.cwd() else out
    with ProgressDisplay() as display:
        done = verify(asked, request, jobs, out, display, announce, ask)
    show_reproduction(done)
    return exit_code(done)
