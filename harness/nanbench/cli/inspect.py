"""`nanbench inspect`."""

from pathlib import Path

import click

from nanbench.cli.options import PATH
from nanbench.cli.terminal import say


@click.command("inspect")
@click.argument("paths", metavar="CHECKPOINT...", type=PATH, nargs=-1, required=True)
@click.option("--trust", is_flag=True, help="Load what cannot be read as data. This runs code from the file.")
@click.option("--json", "wants_json", is_flag=True, help="Print every finding as JSON.")
def command(paths: tuple[Path, ...], trust: bool, wants_json: bool) -> int:
    """Find NaN, infinity and extreme values in checkpoints.

    Reads torch.save files, safetensors, TorchScript archives, Stable-Baselines3 zips, RLlib checkpoint
    folders, and .npy and .npz files. For a folder of checkpoints, names the last good one.

    Exits with 1 for non-finite weights or optimizer state, and with 2 for a file that cannot be read.
    """
    from nanbench.checkpoints import output, survey_paths

    result = survey_paths(paths, trust)
    if wants_json:
        say(output.as_json(result))
    else:
        for line in output.as_lines(result):
            say(line)
    for failure in result.unreadable:
        say(f"nanbench: error: {output.one_line(failure.error)}", err=True)
    return result.exit_code
