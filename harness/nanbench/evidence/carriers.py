"""Following a NaN or an infinity back through the measured values that held it."""

from __future__ import annotations

from collections.abc import Sequence

from nanbench.evidence.flow import Flow, Quantity

_RECEIVES = frozenset({"load", "loads", "recv", "get", "get_nowait", "read_csv", "read_parquet", "read_pickle"})


def carriers(flows: Sequence[Flow], last: Quantity, value: str) -> list[Quantity]:
    """Returns the quantities that held the value on its way to `last`, the first to hold it first.

    One that came from a file or a pipe is followed to what any process gave to one. NaN may have begun as an infinity.
    """
    owners = {quantity: flow for flow in flows for quantity in flow.quantities}
    sent = [quantity for quantity in owners if "sent" in quantity.uses]
    kind, path = "nan" if value == "nan" else "inf", [last]
    while True:
        flow = owners[path[-1]]
        sources = [each for each in flow.sources_of(path[-1]) if each.held] or flow.other_sources_of(path[-1])
        if not any(each.held for each in sources) and (path[-1].role == "read" or path[-1].line.calls & _RECEIVES):
            sources = sent
        holding = [each for each in sources if each not in path and (kind in each.held or "inf" in each.held)]
        holding = [each for each in holding if kind in each.held or not each.line.has_constant]
        if not holding:
            return path[::-1]
        path.append(
            min(
                holding,
                key=lambda each: (
                    kind not in each.held,
                    each.line.place == path[-1].line.place and each.role == "write",
                ),
            )
        )
        kind = kind if kind in path[-1].held else "inf"


def infinite_divisors(flow: Flow) -> list[Quantity]:
    """Returns the divisors that were infinite, or that are the spread or square of a value too large for that."""
    return [
        each
        for each in flow.quantities
        if "divisor" in each.uses
        and (
            "inf" in each.held
            or (each.uses & {"spread", "squared"} and each.late and each.late.peak > each.late.format.largest**0.5)
        )
    ]
