"""The sentences of early warnings."""

from __future__ import annotations

from nanbench.analysis.causes.blame import blame
from nanbench.analysis.causes.chains import history_of, link_of, movement
from nanbench.analysis.causes.of_drift import of_a_blame
from nanbench.analysis.causes.walk import Walk
from nanbench.evidence.carriers import carriers
from nanbench.evidence.causes import EarlyWarning
from nanbench.evidence.flow import Flow, Quantity

_OUTCOMES = {
    "overflow": "be too large to compute with",
    "exponent": "pass what exp() can take",
    "zero": "reach 0",
    "one": "round to 1",
}


def of_drift(flow: Flow, quantity: Quantity, limit: str, update: int, forecast: int) -> EarlyWarning:
    """Name the value where the drift begins, and the one that will give out."""
    walk, subject, is_falling, cause = Walk(flow), quantity, limit == "zero", None
    if starts := walk.drifted([quantity], 0.5, is_falling):
        found = blame(flow, walk.trails(starts)[0])
        subject, cause = found.subject, of_a_blame(found, [])
        is_falling = any(drift.is_falling for drift in found.path if drift.quantity is subject)
    link, (file, line) = link_of(subject, is_falling), quantity.line.place
    which = "it" if subject.name == quantity.name else f"`{quantity.name}` ({file}:{line})"
    message = (
        f"By update {update:,}, {movement(link)} at {link.file}:{link.line}. "
        f"At this rate {which} will {_OUTCOMES[limit]} at about update {forecast:,}."
    )
    excerpt, history = subject.line.excerpt, history_of(subject, is_falling)
    return EarlyWarning("headroom", update, link.file, link.line, link.name, message, forecast, excerpt, history, cause)


def of_comparison(flow: Flow, update: int) -> EarlyWarning | None:
    """Name a NaN that was computed and then compared. One that the code spells out is a deliberate placeholder."""
    for compared in (each for each in flow.quantities if "compared" in each.uses and "nan" in each.held):
        path = carriers([flow], compared, "nan")
        first = path[0]
        is_computed = first.role != "read" and first.kind != "table" and not any(q.line.has_constant for q in path)
        if is_computed and not first.line.calls & {"empty", "empty_like", "new_empty"} and compared.line.is_users:
            (file, line), (its_file, its_line) = first.line.place, compared.line.place
            message = (
                f"By update {update:,}, `{first.name}` was NaN at {file}:{line}, and `{compared.name}` then decided a "
                f"comparison at {its_file}:{its_line}. Every comparison with NaN is false, and argmax() picks it."
            )
            return EarlyWarning("comparison", update, file, line, first.name, message, excerpt=first.line.excerpt)
    return None
