"""How often `history` marks a lasting change, in simulated histories with and without a real one."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks import simulation
from benchmarks.measuring import Row
from benchmarks.simulation import Behaviour
from nanbench.plugin.terms import BASELINE
from nanbench.results.history import HistoryRecord, Night
from nanbench.results.trends import LastingChange, trends

COLUMNS = ("What happens", "Nights", "Histories", "With a mark", "On the very night")
SEEDS, ODD_NIGHTS, NIGHTS_BEFORE, PLANTED_HISTORIES = 10, 0.02, 30, 100


def measure() -> Iterator[Row]:
    rng = random.Random(0)
    for nights, count in ((10, 200), (365, 20)):
        marked = sum(bool(_changes(_nights(simulation.world(rng), nights, rng))) for _ in range(count))
        yield "Nothing but odd nights", nights, count, simulation.share(marked, count), "-"
    marked = sum(bool(_changes(_with_other_rounding(rng))) for _ in range(200))
    yield "The same seeds round differently", 2 * NIGHTS_BEFORE, 200, simulation.share(marked, 200), "-"
    for name in simulation.PLANTED:
        for after in (3, 30):
            errors = [_error_in_finding(name, after, rng) for _ in range(PLANTED_HISTORIES)]
            found = simulation.share(len(errors) - errors.count(None), len(errors))
            exact = simulation.share(errors.count(0), len(errors))
            yield name, f"{NIGHTS_BEFORE}, then {after}", len(errors), found, exact


def _nights(behaviours: Sequence[Behaviour], count: int, rng: random.Random) -> list[Night]:
    """Returns nights on fresh seeds. On an odd one, every trial survives, or every trial fails ten times as soon."""
    nights = []
    for _ in range(count):
        tonight, first = behaviours, rng.randrange(2**30)
        if rng.random() < ODD_NIGHTS:
            rate = rng.choice([0.0, 1.0])
            tonight = [replace(each, rate=rate, time_factor=0.1) for each in behaviours]
        nights.append(Night.of(simulation.run(tonight, range(first, first + SEEDS), rng), "night"))
    return nights


def _with_other_rounding(rng: random.Random) -> list[Night]:
    """Returns nights that repeat exactly until an upgrade, which has the effect of other seeds."""
    behaviours = simulation.world(rng)
    before, after = (Night.of(simulation.run(behaviours, range(SEEDS), rng), "night") for _ in range(2))
    return [before] * NIGHTS_BEFORE + [after] * NIGHTS_BEFORE


def _error_in_finding(change: str, nights_after: int, rng: random.Random) -> int | None:
    """Returns by how many nights the nearest mark misses the change, or None if the variant has no mark."""
    before = simulation.world(rng)
    after, changed = simulation.with_a_change(before, change, rng)
    scenario, variant = changed.key
    before, after = ([b for b in each if b.key in (changed.key, (scenario, BASELINE))] for each in (before, after))
    marks = _changes([*_nights(before, NIGHTS_BEFORE, rng), *_nights(after, nights_after, rng)])
    return min((abs(each.night - NIGHTS_BEFORE) for each in marks if each.variant == variant), default=None)


def _changes(nights: list[Night]) -> list[LastingChange]:
    return [change for trend in trends(HistoryRecord(nights=nights)) for change in trend.changes]
