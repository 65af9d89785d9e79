"""The explanation and the advice for a line, from the part that it plays and the values that were recorded."""

from __future__ import annotations

from nanbench.analysis.causes.backward_slice import Slice
from nanbench.analysis.causes.chains import link_of, movement
from nanbench.analysis.causes.kinds import is_a_coefficient, sets_a_scale
from nanbench.analysis.causes.leads.constants import narrowest_type, rounds_to
from nanbench.analysis.causes.leads.lead import Lead
from nanbench.analysis.causes.operation_advice import Advice, of_a_refusal, of_an_operation
from nanbench.analysis.causes.settings import Constant
from nanbench.analysis.causes.symptoms import has_a_zero, has_changed_sign
from nanbench.evidence.flow import Quantity
from nanbench.evidence.operations import family_of
from nanbench.evidence.text import figure

_OF_A_DRIFT = {
    "target": Advice(
        "It is computed from the network that is trained towards it, so each update raises the next target.",
        "Keep its discount below 1, and clamp it here to the largest return that is possible, r_max / (1 - gamma).",
    ),
    "input": Advice(
        "It goes into the network as it is.", "Scale it here, or observe its logarithm, its change or a ratio."
    ),
    "simulator": Advice(
        "The simulation is unstable: each step amplifies its state.",
        "Take smaller or semi-implicit steps here, and end the episode when the state leaves its physical range.",
    ),
    "loss": Advice(
        "This loss has no minimum, so the optimizer lowers it for ever.",
        "Check the sign of each term here, and bound the one that rewards a larger output.",
    ),
    "handing_back": Advice(
        "It is fed back into the network that made it, and grows on each pass.",
        "Bound it here, with `tanh` or a clamp, before it is fed back.",
    ),
    "output": Advice("It comes of weights that are being trained, and nothing here bounds it.", "Bound it here."),
    "shift": Advice(
        "A mask is computed from it, and that left nothing in a row.",
        "Bring it here into the units that it had earlier in the run.",
    ),
}


def advice_on(found: Slice, lead: Lead) -> Advice:
    advice = _in_its_own_terms(found, lead)
    if not lead.leads_into:
        return advice
    there = advice.explanation[0].lower() + advice.explanation[1:]
    explanation = f"This line leads to {lead.leads_into.where}. There, {there}"
    return Advice(explanation, "Check what this line gives the library against the library's documentation.")


def _in_its_own_terms(found: Slice, lead: Lead) -> Advice:
    part, subject, constant = lead.part, lead.subject, lead.constant
    if part == "birth" and found.fault != "data":
        return of_an_operation(found) if found.origin else of_a_refusal(found.flow.refusal)
    if part in ("birth", "first_holder", "holder") or (part == "simulator" and lead.path[0].sign == "non_finite"):
        return _on_a_value_that_was_carried(found, lead)
    if part == "taker" and found.origin:
        where = f"{found.origin.file}:{found.origin.line}"
        what = f"computes with what {where} wrote" if found.origin.is_birth else "made NaN of an infinity"
        return Advice(f"This line {what}.", "Leave those entries out here.")
    if part == "operand" and subject and subject.late:
        low, high = figure(subject.late.low), figure(subject.late.high)
        values = f"was {low}" if low == high else f"lay between {low} and {high}"
        seen = f"`{subject.name}` {values} at update {subject.late_update:,}"
        return Advice(f"{seen}, and it goes into {_failing(found)}.", "Keep it here within what that can take.")
    if part in ("mask", "masking"):
        what = f"`{subject.name}`, which this line computes," if subject else "The mask that this line applies"
        return Advice(f"{what} put an infinity where {_failing(found)} could not take it.", of_an_operation(found).edit)
    if constant and part in ("setting", "margin", "remainder", "bonus", "rate", "narrow"):
        return _on_a_setting(found, lead, constant)
    if subject is None:  # an optimizer whose learning rate could not be read
        return Advice("This optimizer's steps may be too large.", "Lower its learning rate.")
    name, moved = f"`{subject.name}`", _moved(lead, subject)
    if part == "none":
        return _on_none(lead, subject)
    if part == "zero":
        where = f"{_failing(found)} could not take that"
        if constant:
            return Advice(f"`{constant.name}` is 0, and {where}.", "Give it a value above 0.")
        edit = "If it should have no 0, mend this line. A floor would only hide that."
        return Advice(f"{name} held 0 after this line, and {where}.", edit)
    if part == "divisor" and subject.late and lead.other:
        return Advice(
            f"{name} was as low as {figure(subject.late.low)}, and {lead.other.where} divides an input by it.",
            "Measure it on data that varies, or give it a floor of the data's own scale.",
        )
    if part == "sign":
        return _on_a_sign(found, lead, subject, moved)
    if part == "narrow":
        return _on_float16(f"{name} is in float16 from this line on")
    if part == "clipped":
        return Advice(
            f"A ratio of probabilities overflowed. This line scores {name}, which has been clipped and so is not what "
            "the policy drew.",
            "Store and score the action as it was sampled, and clip only the copy that goes to the environment.",
        )
    if part == "constant" and constant:
        return Advice(
            f"{moved}. That comes from `{constant.name}`, which is finite, but is used as if it were data.",
            f"Replace `{constant.name}` with a value of the data's own scale, or keep those entries out of training.",
        )
    if part == "rate":
        return Advice(f"{moved}, and it is a learning rate.", "Stop it from growing here.")
    if part == "exponent":
        return _on_an_exponent(found, lead, subject, moved)
    if part == "learned_weight" and lead.other:
        whose = "this loss" if lead.other is lead.line else f"the loss at {lead.other.where}"
        return Advice(
            f"{moved}, because {whose} kept pushing it. What it balances never met its target.",
            "Check the target's sign and size, and choose one that can be reached.",
        )
    if part == "state":
        return _on_a_state(found, lead, subject, moved)
    is_falling = _is_falling(lead, subject)
    unexplained = Advice(
        "No earlier value was seen to account for that.",
        "Give it a floor here." if is_falling else "Bound or rescale it here.",
    )
    if part == "beginning" and lead.path[0].quantity.line is not lead.line:
        unexplained = Advice(f"It had that from {lead.path[0].quantity.line.where}.", unexplained.edit)
    explanation, edit = _OF_A_DRIFT.get(part, unexplained)
    return Advice(f"{moved}. {explanation}", edit)


def _failing(found: Slice) -> str:
    origin = found.origin
    if origin:
        what = "the code" if origin.op == "input" else f"{family_of(origin.op).strip('_')}()"
        return f"{what} at {origin.file}:{origin.line}"
    return f"the call at {found.flow.running[0].where}" if found.flow.running else "the failing call"


def _is_falling(lead: Lead, subject: Quantity) -> bool:
    return any(each.is_falling for each in lead.path if each.quantity is subject)


def _moved(lead: Lead, subject: Quantity) -> str:
    moved = movement(link_of(subject, _is_falling(lead, subject) or lead.part == "sign"))
    moved = f"The parameter {moved}" if subject.kind == "parameter" else moved
    return moved if subject.line.holds(*lead.line.place) or lead.leads_into else f"{moved} at {subject.line.where}"


def _on_a_setting(found: Slice, lead: Lead, constant: Constant) -> Advice:
    value = constant.value if isinstance(constant.value, str) else figure(constant.value)
    setting, origin = constant.setting, found.origin
    is_bare = not constant.definition and constant.way[-1].role == "literal"
    stated = f"The constant here is {value}" if is_bare else f"`{constant.name}` is {value}"
    if setting:
        stated = f"`{setting.name}` is {setting.value or 'given'}"
    if lead.part == "narrow":
        return _on_float16(stated if setting else f"`{constant.name}` puts values in float16")
    if lead.part == "margin" and origin and lead.subject:
        dtype, becomes = narrowest_type(origin), rounds_to(origin, lead.subject)
        if constant.value == 0:
            return Advice(
                f"{stated}, so it does not keep {_failing(found)} away from 0.",
                "Give it a value above 0, such as 1e-8.",
            )
        what = f"`{lead.subject.name}` is {becomes}" if lead.subject.role == "literal" else f"{stated}, which is lost"
        safe = f"torch.finfo(torch.{dtype}).{'eps' if becomes else 'tiny'}"
        return Advice(
            f"{what} in {dtype}, so it guards nothing.",
            f"Do this step in {'float64' if dtype == 'float32' else 'float32'}, or make the margin at least `{safe}`.",
        )
    if lead.part == "remainder" and constant.value == 1:  # any argument of 1 leads here, be it a size or not
        return Advice(
            f"{stated}, and {_failing(found)} was given a group of one. That this setting sizes the group is a guess.",
            "If it does, give it a value above 1.",
        )
    if lead.part == "remainder":
        return Advice(
            f"{stated}, which leaves a group of one for {_failing(found)}.", "Choose sizes that divide evenly."
        )
    if constant.default is not None and constant.oddness:
        stated += f", where the default is {figure(constant.default)}"
    moved = f" {_moved(lead, lead.subject)}." if lead.subject else ""
    if lead.part == "bonus":
        return Advice(f"{stated}, and it rewards entropy.{moved}", "Lower it.")
    if lead.part == "rate":
        known = stated if setting else f"The learning rate is {value}"
        return Advice(
            f"{known}{', and it sets the size of the steps' if setting else ''}.{moved}", "Lower the learning rate."
        )
    used = f", and it goes into {lead.other.where}" if lead.other and lead.other is not lead.line else ""
    return Advice(
        f"{stated}{used}.{moved}", "Bring it back towards the default." if constant.oddness else "Check this value."
    )


def _on_none(lead: Lead, subject: Quantity) -> Advice:
    held = f"`{subject.name}` {'held' if subject.late else 'was'} None at {subject.line.where}"
    source = "" if subject.line is lead.line else " It came from here."
    explanation = f"{held}, and None becomes NaN among floats.{source}"
    if lead.path[0].quantity.line is lead.line and lead.path[0].quantity.name == "None":
        return Advice(f"{explanation} This is where the function ends, and it returns None.", "Return a value here.")
    return Advice(explanation, "Give a number in place of None, or leave those entries out.")


def _on_float16(stated: str) -> Advice:
    return Advice(
        f"{stated}. In that type nothing passes 65,504, and a small number's square is 0.",
        "Use float32 here, with mixed precision for speed. bfloat16 has float32's range.",
    )


def _on_a_sign(found: Slice, lead: Lead, subject: Quantity, moved: str) -> Advice:
    refused = found.flow.refusal.extremes if found.flow.refusal else lead.path[-1].quantity.late
    if refused and refused.low < 0 and not has_changed_sign(subject):
        moved += f" by update {subject.late_update:,}, and then to {figure(refused.low)}"
    if subject.kind == "number":
        edit = "Give it a floor here."
    elif subject.has_gradient or subject.kind in ("parameter", "network") or lead.path[0].quantity.kind == "network":
        edit = "Put it through softplus, which is always positive, or learn its logarithm."
    else:
        edit = "Keep it above 0 here."
    return Advice(f"{moved}, and it has to be positive.", edit)


def _on_a_state(found: Slice, lead: Lead, subject: Quantity, moved: str) -> Advice:
    if _is_falling(lead, subject):
        return Advice(f"{moved}, by decaying into itself.", "Give it a floor here.")
    if is_a_coefficient(found, lead):
        return Advice(
            f"{moved}. This statement keeps raising it, and nothing brings it back.",
            "Cap it here, and check that the target that it adapts to can be reached.",
        )
    return Advice(
        f"{moved}. This statement computes it from its own last value, with a gain above 1.",
        "Check the signs and factors here, so that the old value decays.",
    )


def _on_an_exponent(found: Slice, lead: Lead, subject: Quantity, moved: str) -> Advice:
    name, exponent = subject.name, next(each.quantity for each in lead.path if each.is_exponent)
    if not sets_a_scale(found, lead):
        return Advice(
            f"{moved}, and then went through exp() at {exponent.line.where}.",
            f"Bound `{name}` here. For a softmax, use `log_softmax`.",
        )
    explanation = f"{moved}. It sets a standard deviation through exp(), and nothing bounds it."
    if not lead.line.is_users:
        return Advice(explanation, f"Bound `{name}` with the library's own option, or clamp it after each step.")
    if not (exponent.late and subject.late and exponent.late.size >= subject.late.size):
        return Advice(explanation, f"Clamp the part of `{name}` that becomes `{exponent.name}` to about [-5, 2] here.")
    return Advice(explanation, f"Clamp `{name}` to about [-5, 2] here.")


def _on_a_value_that_was_carried(found: Slice, lead: Lead) -> Advice:
    origin, subject, line = found.origin, lead.subject, lead.line
    is_nan = origin is not None and origin.value == "nan" and (subject is None or "nan" in subject.held)
    value, quantities = "NaN" if is_nan else "an infinity", [each.quantity for each in lead.path]
    name = f"`{subject.name}`" if subject else "The data"
    columns = sorted(subject.columns) if subject else []
    where = f", in {', '.join(f'`{each}`' for each in columns[:3])}," if columns and columns[0] not in name else ""
    held = f"{name} {'still' if lead.part == 'holder' else 'first'} held {value}{where} after this statement"
    divisors = (each for each in found.flow.at(*line.place) if "divisor" in each.uses and each.role != "literal")
    if lead.part == "first_holder" and (zero := next(filter(has_a_zero, divisors), None)):
        held += f", which divides by `{zero.name}` where that has a 0"
    if lead.part == "simulator":
        return Advice(
            f"{name} held {value} as soon as it was taken from the compiled simulator that this statement steps.",
            "Take smaller or implicit steps here. Ending the episode is not enough, unless that step's reward and "
            "observation are replaced too.",
        )
    if any(each.kind == "table" for each in quantities):
        if is_nan:
            return Advice(
                f"{held}, and no later one removed it.", "Fill those rows with `fillna()`, or drop them, here."
            )
        return Advice(
            f"{held}, and no later one removed it. pandas counts inf as a value, so `dropna()` and `fillna()` keep it.",
            "Turn it into NaN here, with `.replace([np.inf, -np.inf], np.nan)`, and then drop or fill those rows.",
        )
    made_nan = next((each.line for each in quantities if "nan" in each.held), None)
    if given := next((each for each in quantities if each.role == "argument"), None):
        used = (made_nan or quantities[-1].line).where
        return Advice(
            f"This statement gives `{given.name}` {value}, which {used} uses as a number.", "Give it finite bounds."
        )
    if subject and subject.is_of_the_set_up and not is_nan and made_nan and "loads" not in line.effects:
        return Advice(f"{held}, which {made_nan.where} uses as a number.", "Give those entries finite values.")
    if origin is None and found.harm and found.harm.kind == "zeroed":
        return Advice(
            f"{name} became infinite here. It reached `{quantities[-1].name}`, and whatever that divides is 0.",
            "Keep the result finite here, as with a floor under any divisor.",
        )
    if (subject and subject.kind == "parameter") or "load_state_dict" in line.operations:
        return Advice(
            f"The weights already held {value} when they were loaded.",
            "Load an earlier checkpoint. `nanbench inspect` on their folder names the last good one.",
        )
    if "allocates" in line.effects:
        return Advice(
            "Memory was read that had never been written.", "Start it from zeros, and read only written rows."
        )
    if line.has_constant or (origin and origin.cause == "constant" and subject is None):
        return Advice(
            f"This statement writes {value}, which then went into training.",
            "Write a finite value of the data's own scale, or leave those entries out of the batch.",
        )
    if line.effects & {"loads", "receives"}:
        source = "file" if "loads" in line.effects else "queue, the pipe or the table that this reads"
        return Advice(
            f"{held}. It came from the {source}.", "Check it with `np.isfinite()` here, and leave the bad rows out."
        )
    if origin and origin.phase == "env" and line.holds(origin.file, origin.line):
        return Advice(
            f"The environment returned {value}.",
            "Mend it inside the environment, or end the episode and leave that transition out.",
        )
    return Advice(f"{held}.", "Check it with `np.isfinite()` here, and leave the bad rows out.")
