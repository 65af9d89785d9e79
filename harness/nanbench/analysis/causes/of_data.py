"""The root cause of a failure whose non-finite value came through data, or turned finite on its way."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nanbench.analysis.causes import data_advice
from nanbench.analysis.causes.chains import cause_at, cause_at_origin, chain_of, link_of
from nanbench.analysis.causes.local_advice import Advice
from nanbench.analysis.causes.of_drift import LEAST_DRIFT, of_trails
from nanbench.analysis.causes.walk import Walk
from nanbench.evidence.carriers import carriers, infinite_divisors
from nanbench.evidence.causes import MOST_CANDIDATES, Candidate, Link, RootCause
from nanbench.evidence.flow import Flow, Quantity
from nanbench.evidence.origin import Origin


def is_settled(origin: Origin, flows: Sequence[Flow]) -> bool:
    """Whether tracing from earlier could add nothing: the statement that first held the value was seen to run."""
    path = _carriers(origin, flows) if origin.cause == "entered" else []
    return not path or path[0].role != "read"


def _carriers(origin: Origin, flows: Sequence[Flow]) -> list[Quantity]:
    kind = "nan" if origin.value == "nan" else "inf"
    at_the_origin = [each for flow in flows for each in flow.at(origin.file, origin.line) if kind in each.held]
    last = min(at_the_origin, key=lambda each: each.role == "write", default=None)
    return carriers(flows, last, origin.value) if last else []


def _held_chain(path: list[Quantity], value: str) -> list[Link]:
    links = [(each, link_of(each)) for each in path]
    for each, link in links:
        link.held = "nan" if value == "nan" and "nan" in each.held else "inf"
    return chain_of(links)


def of_data(origin: Origin, flows: Sequence[Flow]) -> RootCause:
    path = _carriers(origin, flows) if origin.cause == "entered" else []
    if not (first := next((each for each in path if each.line.is_users), None)):
        return cause_at_origin(origin, "data", data_advice.of_data(origin, origin.bare_code, "", False, False))
    first = next((q for q in path if q.line is first.line and q.role == "write"), first)
    if first.simulated_by:
        advice = data_advice.of_a_simulator(origin, first.name)
        return cause_at(first.simulated_by, "simulator", first.name, advice, _held_chain(path, origin.value))
    if origin.value == "nan" and (found := _of_none(first, flows, _held_chain(path, "nan"))):
        return found
    advice = data_advice.of_data(
        origin, first.line.code, first.name, any(each.kind == "table" for each in path), first.kind == "parameter"
    )
    return cause_at(first.line, "data", first.name, advice, _held_chain(path, origin.value))


def _of_none(first: Quantity, flows: Sequence[Flow], chain: list[Link]) -> RootCause | None:
    """Blames a None that the first statement to hold NaN was given, where it was returned if that is known."""
    flow = next(each for each in flows if first in each.quantities)
    given = next((each for each in flow.at(*first.line.place) if each.has_none and each.role == "read"), None)
    if given is None:
        return None
    returns = flow.returns_of_none[: -MOST_CANDIDATES - 1 : -1]
    reasons = dict.fromkeys(returns, "It too returned None.") | {first.line: "The None may have another source."}
    line, *others = reasons
    cause = cause_at(line, "data", given.name, data_advice.of_none(given.name, first.line), chain)
    cause.candidates = [Candidate(*each.place, each.code, reasons[each]) for each in others]
    return cause


def of_a_checked_bound(flow: Flow) -> RootCause | None:
    """Find where a space got the infinite bound that the failing statement has rejected."""
    for space in re.findall(r"\w+_space(?=\.(?:low|high))", flow.running[0].code if flow.running else ""):
        if line := next((each for each in reversed(flow.infinities) if space in each.code), None):
            return cause_at(line, "data", space, data_advice.OF_A_BOUND, [])
    return None


def of_an_infinite_divisor(flows: Sequence[Flow]) -> RootCause | None:
    for divisor in infinite_divisors(flows[0]) if flows else ():
        if "inf" not in divisor.held:
            walk = Walk(flows[0], from_one=divisor.rise() < LEAST_DRIFT)
            return of_trails(flows[0], walk.trails(walk.drifted([divisor], 0)))
        path = carriers(flows, divisor, "inf")
        advice = Advice(
            f"`{path[0].name}` became infinite here. It reached `{divisor.name}`, and whatever that divides is 0.",
            "Keep the result finite here, as with a floor under any divisor.",
        )
        return cause_at(
            path[0].line,
            "division" if "/" in path[0].line.code else "overflow",
            path[0].name,
            advice,
            _held_chain(path, "inf"),
        )
    return None
