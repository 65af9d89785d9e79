"""How often `compare` and the nightly job report a finding, in simulated runs with and without a real change."""

import random
from collections.abc import Iterator, Sequence

from benchmarks import simulation
from benchmarks.measuring import Row
from benchmarks.simulation import Behaviour
from nanbench.plugin.terms import BASELINE
from nanbench.results.comparison import Comparison, Regression
from nanbench.results.confirmation import ConfirmedComparison, Rerun
from nanbench.results.records import Results

COLUMNS = ("Real change", "Seeds", "Nights", "Found by compare", "Found by nightly")
QUIET_NIGHTS, CHANGED_NIGHTS = 2000, 200


def measure() -> Iterator[Row]:
    for seeds in (10, 5):
        rng = random.Random(seeds)
        worlds = (simulation.world(rng) for _ in range(QUIET_NIGHTS))
        yield _row("None", seeds, [tuple(map(bool, _findings(each, each, seeds, rng))) for each in worlds])
        for name in simulation.PLANTED:
            yield _row(name, seeds, [_is_found(name, seeds, rng) for _ in range(CHANGED_NIGHTS)])


def _row(change: str, seeds: int, nights: list[tuple[bool, ...]]) -> Row:
    return change, seeds, len(nights), *(simulation.share(sum(each), len(nights)) for each in zip(*nights, strict=True))


def _is_found(change: str, seeds: int, rng: random.Random) -> tuple[bool, ...]:
    before = simulation.world(rng)
    after, changed = simulation.with_a_change(before, change, rng)
    findings = _findings(before, after, seeds, rng)
    return tuple(any((found.scenario, found.variant) == changed.key for found in each) for each in findings)


def _findings(
    before: Sequence[Behaviour], after: Sequence[Behaviour], seeds: int, rng: random.Random
) -> tuple[list[Regression], list[Regression]]:
    """Returns the findings of `compare` and of the nightly job, between a reference and a night."""

    def run_again(rerun: Rerun) -> Results:
        wanted = {(rerun.scenario, name) for name in (BASELINE, *rerun.variants)}
        return simulation.run([each for each in after if each.key in wanted], rerun.seeds, rng)

    old, new = simulation.run(before, range(seeds), rng), simulation.run(after, range(seeds, 2 * seeds), rng)
    return Comparison(old, new).regressions, ConfirmedComparison(old, new, run_again).regressions
