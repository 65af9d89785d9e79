"""The warnings of a run that has recovered from its harm."""

from __future__ import annotations

from collections.abc import Sequence

from nanbench.evidence.carriers import carriers
from nanbench.evidence.causes import EarlyWarning, RootCause
from nanbench.evidence.flow import Flow, Quantity
from nanbench.evidence.observation import Incident
from nanbench.evidence.origin import Origin

_RECOVERIES = {
    "rewritten": "The script rewrote the gradients before their step, so the weights stayed finite",
    "restored": "The weights were then finite again, and training went on",
    "replaced": "The script left those weights behind, and went on to train others",
}


def of_incidents(incidents: Sequence[Incident], origin: Origin | None, cause: RootCause | None) -> EarlyWarning:
    """Returns one warning for incidents that have a line in common. The origin and the cause are the first one's."""
    first = incidents[0]
    count, lost = sum(each.count for each in incidents), sum(each.lost_updates for each in incidents)
    excerpt = first.excerpt
    if origin:
        file, line, where = origin.file, origin.line, f"{origin}."
        excerpt = next((e for e in (origin.user, origin.library) if e and (e.file, e.line) == (file, line)), None)
    elif cause:
        file, line, excerpt = cause.file, cause.line, cause.excerpt
        where = f"It began at {file}:{line}. {cause.explanation}"
    elif holder := _first_to_hold_it(first.flow or Flow()):
        (file, line), excerpt = holder.line.place, holder.line.excerpt
        where = f"The first value seen not to be finite was `{holder.name}`, at {file}:{line}."
    else:
        file, line = (excerpt.file, excerpt.line) if excerpt else ("<unknown>", 0)
        where = f"It was seen at {file}:{line}."
    message = (
        f"The run recovered from {count:,} incident{'s' * (count > 1)}, which spoiled {lost:,} "
        f"update{'s' * (lost != 1)}. {first.harm}. {where} {_RECOVERIES[first.recovery]}."
    )
    update, name = first.harm.moment.update, cause.name if cause and (cause.file, cause.line) == (file, line) else ""
    return EarlyWarning(
        "recovered", update, file, line, name, message, excerpt=excerpt, root_cause=cause, incidents=count
    )


def _first_to_hold_it(flow: Flow) -> Quantity | None:
    """Returns the earliest of the user's values that passed a NaN or an infinity on to the loss."""
    loss = next((each for each in flow.quantities if "loss" in each.uses and each.held), None)
    path = carriers([flow], loss, "nan" if "nan" in loss.held else "inf") if loss else []
    return next((each for each in path if each.line.is_users), None)
