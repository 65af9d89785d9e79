from pathlib import Path

import click

from nanbench.cli import options


@click.command("report")
@click.argument("folders", nargs=-1, required=True, type=options.PATH, metavar="DIR...")
@click.option("--out", type=options.PATH, metavar="DIR", help="Where to write. Needed to merge several runs.")
@click.option("--csv", type=options.PATH, metavar="FILE", help="Also export the trials, one to a row.")
@options.debug_log
def command(folders: tuple[Path, ...], out: Path | None, csv: Path | None) -> int:
    """Render a run or a diagnosis again, or merge runs from several machines.

    Given a diagnosis's evidence.json, it works the diagnosis out afresh from that.
    """
    from nanbench.cli.summary import show_diagnosis, show_location, show_results
    from nanbench.cli.terminal import say
    from nanbench.report.publish import publish, publish_diagnosis
    from nanbench.results.store import find_diagnosis

    if len(folders) == 1 and not csv and (file := find_diagnosis(folders[0])):
        show_diagnosis(*publish_diagnosis(file, out))
        return 0
    results, folder, notes = publish(folders, out, csv)
    for note in notes:
        say(note, err=True)
    show_results(results)
    show_location(folder)
    return 0
