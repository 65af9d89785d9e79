"""`diagnose` and then the `verify --from` that it prints, on failing programs, with each patch model-labelled."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.known_answers import PROGRAMS, KnownAnswer, copy_of, known_answers
from benchmarks.measuring import Row, timed
from benchmarks.tools import share
from nanbench.bench.environment import available_cores
from nanbench.results.store import load_diagnosis, load_results
from nanbench.results.verdicts import studies

COLUMNS = ("Programs", "Has a candidate", "One held", "A cure held", "A cure first", "A mask first", "Not labelled")
LABELS = PROGRAMS / "edit_labels.json"
"""For each program, whether each of its candidates would remove the cause or only hide it, and why."""
PROTOTYPES = (
    "auction_nfsp", "betting", "cartpole_gae", "cell_power", "grpo_sort", "hover_a2c", "pendulum_ppo", "routing",
    "stock_ratios",
)  # fmt: skip
"""The projects on which the templates were first tried."""


@dataclass(frozen=True)
class Tried:
    """What the two commands gave for one program."""

    program: str
    verdicts: dict[str, str | None]
    """The verdict of each candidate."""
    held: list[str]
    """The candidates that held, best first."""


def try_candidates(known: KnownAnswer) -> Tried:
    """Run both commands in a copy of the program. With no candidate, the second could give no patch and is left out."""
    variables = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with copy_of(known) as folder:
        command = ("nanbench", "diagnose", "--", "python", known.script.name, *known.arguments)
        printed = timed(*command, folder=folder, variables=variables).output
        edits = load_diagnosis(next(folder.glob("reports/*/diagnosis.json"))).edits
        verdicts, held = dict.fromkeys(each.name for each in edits), []
        if edits:
            timed(*shlex.split(printed.splitlines()[-1]), folder=folder, variables=variables)
        for study in (each for file in folder.glob("reports/*/results.json") for each in studies(load_results(file))):
            verdicts |= {name: arm.verdict for name, arm in study.arms.items() if name in verdicts}
            held = [arm.variant.name for arm in study.best_first]
    click.echo(json.dumps(vars(tried := Tried(known.name, verdicts, held))), err=True)
    return tried


def row_of(title: str, tried: list[Tried]) -> Row:
    labels = json.loads(LABELS.read_text())
    held = [[labels.get(each.program, {}).get(name, {}).get("label") for name in each.held] for each in tried]
    return (
        title,
        share([bool(each.verdicts) for each in tried]),
        share([bool(each) for each in held]),
        share(["cure" in each for each in held]),
        share([each[:1] == ["cure"] for each in held]),
        share([each[:1] == ["mask"] for each in held]),
        sum(each.count(None) for each in held),
    )


def measure() -> Iterator[Row]:
    sets = {
        "Held out": [known for known in known_answers("held_out") if known.has_a_fault],
        "Developed on": [known for known in known_answers("projects") if known.script.parent.name in PROTOTYPES],
    }
    with ThreadPoolExecutor(available_cores()) as pool:
        for title, programs in sets.items():
            yield row_of(title, list(pool.map(try_candidates, programs)))
