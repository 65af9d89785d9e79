"""The root cause of a failure whose non-finite value came through data, or turned finite on its way."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nanbench.analysis.causes.chains import cause_at, cause_at_origin, chain_of, link_of
from nanbench.analysis.causes.drift import LEAST_DRIFT, of_trails
from nanbench.analysis.causes.local_advice import Advice
from nanbench.analysis.causes.walk import DriftWalk
from nanbench.evidence.causes import MOST_CANDIDATES, Candidate, Link, RootCause
from nanbench.evidence.flow import Flow, Line, Quantity, carriers, infinite_divisors
from nanbench.evidence.origin import Origin

_BOUND = re.compile(r"\bBox\(|_space\.(high|low|sample)")
_CHECKPOINT = re.compile(r"load_state_dict|(torch|th|jit|[A-Z]\w+)\.load\(|from_checkpoint|load_checkpoint|restore\(")
_UNWRITTEN = re.compile(r"\b(new_)?empty(_like)?\(")
_FILE = re.compile(r"\b(load|loads|loadtxt|genfromtxt|fromfile|read_\w+)\(")
_PIPE = re.compile(r"\.(recv|get|get_nowait)\(")
_ADVICE_ON_A_BOUND = Advice("A space's bound is infinite, and was used as a number.", "Give the space finite bounds.")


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
        return cause_at_origin(origin, "data", _advice_on_data(origin, origin.bare_code, "", False, False))
    first = next((q for q in path if q.line is first.line and q.role == "write"), first)
    if first.simulated_by:
        advice = _advice_on_a_simulator(origin, first.name)
        return cause_at(first.simulated_by, "simulator", first.name, advice, _held_chain(path, origin.value))
    if origin.value == "nan" and (found := _of_none(first, flows, _held_chain(path, "nan"))):
        return found
    advice = _advice_on_data(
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
    cause = cause_at(line, "data", given.name, _advice_on_none(given.name, first.line), chain)
    cause.candidates = [Candidate(*each.place, each.code, reasons[each]) for each in others]
    return cause


def of_a_checked_bound(flow: Flow) -> RootCause | None:
    """Find where a space got the infinite bound that the failing statement has rejected."""
    for space in re.findall(r"\w+_space(?=\.(?:low|high))", flow.running[0].code if flow.running else ""):
        if line := next((each for each in reversed(flow.infinities) if space in each.code), None):
            return cause_at(line, "data", space, _ADVICE_ON_A_BOUND, [])
    return None


def of_an_infinite_divisor(flows: Sequence[Flow]) -> RootCause | None:
    if flows:
        for divisor in infinite_divisors(flows[0]):
            if "inf" not in divisor.held:
                walk = DriftWalk(flows[0], from_one=divisor.rise() < LEAST_DRIFT)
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


def _advice_on_a_simulator(origin: Origin, name: str) -> Advice:
    value = "NaN" if origin.value == "nan" else "an infinity"
    return Advice(
        f"`{name}` held {value} as soon as it was taken from the compiled simulator that this statement steps.",
        "Take smaller or implicit steps here. Ending the episode is not enough, unless that step's reward and "
        "observation are replaced too.",
    )


def _advice_on_none(name: str, conversion: Line) -> Advice:
    return Advice(
        "`{}` held None, which became NaN when {}:{} made floats of it.".format(name, *conversion.place),
        "Give a number here in place of None, or leave those entries out before they are converted.",
    )


def _advice_on_data(origin: Origin, code: str, name: str, is_table: bool, is_weights: bool) -> Advice:
    """`code` is the first line to hold the value, and `name` what held it there, if that is known."""
    value, subject = "NaN" if origin.value == "nan" else "an infinity", f"`{name}`" if name else "The data"
    held = f"{subject} first held {value} after this statement"
    if is_table:
        if origin.value == "nan":
            return Advice(
                f"{held}, and no later one removed it.", "Fill those rows with `fillna()`, or drop them, here."
            )
        return Advice(
            f"{held}, and no later one removed it. pandas counts inf as a value, so `dropna()` and `fillna()` keep it.",
            "Turn it into NaN here, with `.replace([np.inf, -np.inf], np.nan)`, and then drop or fill those rows.",
        )
    if _BOUND.search(code):
        return _ADVICE_ON_A_BOUND
    if is_weights or _CHECKPOINT.search(code):
        return Advice(
            f"The weights already held {value} when they were loaded.",
            "Load an earlier checkpoint. `nanbench inspect` on their folder names the last good one.",
        )
    if _UNWRITTEN.search(code):
        return Advice(
            "Memory was read that had never been written.", "Start it from zeros, and read only written rows."
        )
    if origin.cause == "constant":
        return Advice(
            f"This statement writes {value}, which then went into training.",
            "Write a finite value of the data's own scale, or leave those entries out of the batch.",
        )
    if origin.phase == "env" or re.search(r"\.(step|reset)\(", code):
        return Advice(
            f"The environment returned {value}.",
            "Mend it inside the environment, or end the episode and leave that transition out.",
        )
    source = "file" if _FILE.search(code) else "other process" if _PIPE.search(code) else "code that supplies it"
    return Advice(
        f"{held}. It came from the {source}.", "Check it with `np.isfinite()` here, and leave the bad rows out."
    )
