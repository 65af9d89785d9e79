"""Leading a root cause that lies in a library back to the user's statement that set that code up."""

from __future__ import annotations

from dataclasses import replace

from nanbench.analysis.causes.chains import change_of_the_exponent
from nanbench.evidence.causes import MOST_CANDIDATES, Candidate, RootCause
from nanbench.evidence.flow import Flow
from nanbench.evidence.origin import Origin

_OF_A_BONUS = "An entropy bonus rewards a larger std without limit, so a small reward cannot hold it down. Lower it."


def with_set_up(cause: RootCause, origin: Origin | None, flow: Flow) -> RootCause:
    """Returns the cause at the line that makes the wrapper which holds it, or with any entropy bonus as a candidate."""
    measured = flow.at(cause.file, cause.line)
    if not measured or measured[0].line.is_users:
        return cause
    places = [(cause.file, cause.line), *(origin.places if origin else ())]
    if maker := next((each.line.made_by for place in places for each in flow.at(*place) if each.line.made_by), None):
        return replace(
            cause,
            file=maker.excerpt.file,
            line=maker.excerpt.line,
            code=maker.code,
            excerpt=maker.excerpt,
            explanation=f"A value went wrong inside what this line makes, at {cause.file}:{cause.line}.",
            edit="Check each argument here against the library's documentation. A discount or decay must be below 1.",
            candidates=[Candidate(cause.file, cause.line, cause.code, cause.explanation)],
        )
    if change_of_the_exponent(cause) > 0:
        bonuses = [Candidate(each.file, each.line, each.text, _OF_A_BONUS) for each in flow.entropy_bonuses]
        return replace(cause, candidates=[*bonuses, *cause.candidates][:MOST_CANDIDATES])
    return cause
