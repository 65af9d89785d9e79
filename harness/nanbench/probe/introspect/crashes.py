"""Deciding whether a non-finite value caused an exception, and where to look for that value.

A word in a message is never enough, because messages print spaces, masks and paths that hold "inf" or "nan".
"""

from __future__ import annotations

import ast
import re
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import FrameType, ModuleType
from typing import Any

from nanbench.evidence.observation import Crash
from nanbench.evidence.text import clipped
from nanbench.probe.introspect import casts
from nanbench.probe.introspect.crash_text import describe_crash
from nanbench.probe.introspect.frames import Frames, Owner, stack_of
from nanbench.probe.introspect.loops import statements_up_to
from nanbench.probe.introspect.values import is_tensor, leaves, nonfinite_leaves, worst
from nanbench.probe.introspect.variables import MISSING, attributes, evaluate, peek, variables_of
from nanbench.probe.source.expressions import called_name, is_an_ordering
from nanbench.probe.source.guards import FINITENESS_CHECK
from nanbench.probe.source.index import file_of, statement_at, statement_in
from nanbench.probe.source.statements import Statement, references

_ABOUT_SOMETHING_ELSE = (LookupError, OSError, ImportError, NameError, AttributeError, TypeError, SyntaxError)
_ONLY_FOR_NON_FINITE = {
    "Python": r"cannot convert float (NaN|infinity) to integer|Total of weights must be finite"
    r"|Out of range float values are not JSON compliant",
    "torch": r"Function '\w+' returned nan values|The total norm of order .* is non-finite"
    r"|but found invalid values:[\s\S]*\bnan\b|input matrix contained non-finite values"
    r"|input tensor should not contain infs or NaNs|histc: range of \[.*\] is not finite",
    "numpy or scipy": r"[Pp]robabilities contain NaN|[Aa]rray must not contain infs or NaNs"
    r"|(autodetected|supplied) range of \[.*\] is not finite",
    "scikit-learn": r"Input (\w+ )?contains (NaN|infinity)",
    "DeepSpeed": r"Current loss scale already at minimum",
    "Stable-Baselines3": r"found (nan|inf) in [^\n]*\nOriginated from",
}
_BEFORE_A_KERNEL = re.compile(r"\w+ was given a non-finite value, which its GPU kernel asserts against")
_NON_FINITE_OR_NEGATIVE = re.compile(r"contains either `inf`, `nan` or element < 0")
_SAMPLER = re.compile("multinomial")
_REFUSES_A_VALUE = re.compile(
    r">= ?0|between 0 and 1|invalid values|invalid multinomial|probabilit|p_in|without overflow|exceeds valid bounds"
)
_REFUSAL = re.compile(
    r"to be within the support|to satisfy the constraint|normal expects (all elements of )?std >= ?0|or element < 0"
    r"|invalid multinomial distribution|0 <= p_in|^scale < 0|[Pp]robabilities (are not non-negative|do not sum to 1)"
    r"|^math range error|Numerical result out of range|cannot be converted to type [\w:]+ without overflow"
    r"|was given a value out of range, which its GPU kernel"
)
_NAMES_THE_VALUE = re.compile(
    r"(?<![\w./-])-?(nans?|infs?|infinity|infinite|non-?finite|not finite)\b(?![./-]\w)", re.I
)
_PRINTED_OR_QUOTED = re.compile(r"""(\w\(|\[)[^)\]]*[)\]]|(?<!\w)(['"`]).*?\2""")
# These are also true of None, so they count only with a message about NaN.
_CHECK_FOR_MISSING = re.compile(r"\b(is|has|not|any)_?(null|na|nans)\b")
_CHECKING_FUNCTION = re.compile(r"(check|assert|raise|ensure|validate)\w*_(nans?|infs?|(non_?)?finite)(?![a-z])")
_ABOUT_SIZE_OR_TYPE = re.compile(r"\b(len|isinstance|type)\(|\.(shape|ndim|size)\b| is ")
_TRACEBACK_ENTRY = re.compile(r'File "(.+)", line (\d+)')
# The helper that raises may be a few calls below the line that has the value.
_FRAMES_READ = 4

RunningStatement = tuple[FrameType, Statement]


def describe(error: BaseException, frames: Frames) -> Crash:
    """Describe the first numerical exception in the chain that led to this one, or else this one."""
    cause, reason = _classify_chain(error, frames)
    if cause:
        return describe_crash(cause, True, reason, frames)
    if refusal := _refusal(error):
        reason = "It is raised for a value that is out of range, and none was found that was not finite."
        return replace(describe_crash(refusal, False, reason, frames), is_refusal=True)
    return replace(describe_crash(error, False, reason, frames), speaks_of_a_value=_speaks_of_a_value(str(error)))


def numerical_cause(error: BaseException, frames: Frames) -> BaseException | None:
    """Returns the first exception in the chain that a non-finite value caused."""
    return _classify_chain(error, frames)[0]


def _classify_chain(error: BaseException, frames: Frames) -> tuple[BaseException | None, str]:
    """Returns the first numerical exception in the chain and why it is, or else None and why this one is not."""
    for each in chain_of(error):
        is_numerical, reason = classify(each, frames)
        if is_numerical:
            return each, reason
    return None, reason  # the chain ends with this one


def failing_stack(error: BaseException, frames: Frames) -> list[tuple[FrameType, int]]:
    """Returns the frames and lines that were running when a bad value raised an exception, the innermost first."""
    cause = numerical_cause(error, frames) or _refusal(error)
    if cause is None or cause.__traceback__ is None:
        return []
    outer = [(frame, frame.f_lineno) for frame in stack_of(cause.__traceback__.tb_frame.f_back)]
    return [*reversed(list(traceback.walk_tb(cause.__traceback__))), *outer]


def _refusal(error: BaseException) -> BaseException | None:
    kinds = (ValueError, RuntimeError, OverflowError)
    return next((each for each in chain_of(error) if isinstance(each, kinds) and _REFUSAL.search(str(each))), None)


def classify(error: BaseException, frames: Frames) -> tuple[bool, str]:
    """Returns whether a non-finite value caused the exception, and the reason for thinking so, as a sentence."""
    message = str(error)
    if isinstance(error, FloatingPointError):
        if message.startswith("underflow"):
            return False, "An underflow gives 0, which is finite."
        return True, "It is a FloatingPointError, which is raised for overflow and for invalid arithmetic."
    if found := _BEFORE_A_KERNEL.search(message):
        return True, f"The tracer saw that {found[0]}."
    is_unrelated = isinstance(error, (*_ABOUT_SOMETHING_ELSE, KeyboardInterrupt))
    if not is_unrelated and (evidence := next(_evidence(message, _running(error, frames)[:_FRAMES_READ]), None)):
        return True, evidence
    if cast := casts.evidence(error, frames):
        return True, cast.reason
    if reason := _branch_not_taken(error, frames):
        return True, reason
    if is_unrelated:
        return False, f"{type(error).__name__} is not a kind of error that the value of a number causes."
    if word := _NAMES_THE_VALUE.search(message):
        return False, f'Its message holds "{word[0]}", but no such value was found to have caused it.'
    return False, "No check for non-finite values raised it, and none was found to have caused it."


def chain_of(error: BaseException) -> list[BaseException]:
    """Returns the exception and those that led to it, the first cause first."""
    chain: list[BaseException] = []
    current: BaseException | None = error
    while current is not None and current not in chain:
        chain.append(current)
        current = current.__cause__ or current.__context__
    return chain[::-1]


def suspects(error: BaseException) -> Iterator[list[Any]]:
    """Yield groups of values that may have caused the exception, the likeliest first."""
    stack = list(traceback.walk_tb(error.__traceback__))[::-1]
    for frame, line in stack:
        statement = statement_at(frame, line)
        named = [peek(node, frame) for node in _references(statement)] if statement else []
        yield named
        if frame.f_code.co_name != "<module>":
            yield list(variables_of(frame).values())
        yield [list(attributes(value).values()) for value in named]
    if stack and _NAMES_THE_VALUE.search(str(error)):
        yield list(_values_at_hand(stack[0][0], str(error)).values())


def _speaks_of_a_value(message: str) -> bool:
    """Whether the message's own words, and not something that it prints or quotes, name NaN or infinity."""
    return bool(_NAMES_THE_VALUE.search(_PRINTED_OR_QUOTED.sub(" ", message)))


def _evidence(message: str, running: list[RunningStatement]) -> Iterator[str]:
    """Yield each sign that a non-finite value caused the error. `running` begins with the line that raised it."""
    speaks_of_it = _speaks_of_a_value(message)
    for frame, statement in running:
        check = _finiteness_check(statement) if statement.stops or speaks_of_it else None
        if check and not _are_finite(_arguments(statement.conditions, FINITENESS_CHECK, frame)):
            yield f"It came from a check for non-finite values: {clipped(check, 120)}."
        conditions = map(ast.unparse, statement.conditions if statement.stops and speaks_of_it else ())
        if check := next(filter(_CHECK_FOR_MISSING.search, conditions), None):
            yield f"Its message is about NaN, and it came from a check for missing values: {clipped(check, 120)}."
    # Such a function may be given only flags, with the values long gone.
    function = running[0][0].f_code.co_name if running and running[0][1].stops else ""
    if speaks_of_it and _CHECKING_FUNCTION.search(function):
        yield f"It came from a check for non-finite values, {function}()."
    for library, pattern in _ONLY_FOR_NON_FINITE.items():
        if re.search(pattern, message):
            yield f"It is a message that {library} gives only for a non-finite value."
    # An exception from another process brings its traceback as text.
    for file, line in _TRACEBACK_ENTRY.findall(message)[-1:]:
        if (remote := statement_in(file, int(line))) and remote.stops and _finiteness_check(remote):
            yield "It came from a check for non-finite values in another process."
    is_from_sampling = bool(_NON_FINITE_OR_NEGATIVE.search(message))
    if running and (speaks_of_it or is_from_sampling or _REFUSES_A_VALUE.search(message)):
        yield from _values_named(running)
    if is_from_sampling and not (running and _samples_from_finite_values(*running[0])):
        yield "torch gives this message for NaN, infinite or negative probabilities, which could not be read."
    if running and speaks_of_it and not is_from_sampling:
        for name, leaf in _values_at_hand(running[0][0], message).items():
            yield f"Its message is about a non-finite value, and {_holds(name, leaf)}."
    if running:
        yield from _values_checked(*running[0])


def _branch_not_taken(error: BaseException, frames: Frames) -> str:
    """Say why a variable of the failing line was never set, if a comparison with NaN stands before its assignment."""
    is_of_none = isinstance(error, (TypeError, AttributeError)) and "NoneType" in str(error)
    for frame, failing in _running(error, frames)[:1] if is_of_none or isinstance(error, UnboundLocalError) else ():
        unset = {
            ast.unparse(node) for node in failing.reads if evaluate(node, frame) is (None if is_of_none else MISSING)
        }
        for statement in statements_up_to(frame, failing):
            name = next((name for name in map(ast.unparse, statement.writes) if name in unset), None)
            orders = (node for test in statement.conditions for node in ast.walk(test) if is_an_ordering(node))
            for order in orders if name else ():
                if any(
                    worst(leaf) == "nan" for node in references(order) for leaf in nonfinite_leaves(peek(node, frame))
                ):
                    return f"{name} is set only if {clipped(ast.unparse(order), 120)}, which NaN made false."
    return ""


def _values_named(running: list[RunningStatement]) -> Iterator[str]:
    for depth, (frame, statement) in enumerate(running):
        for node in _references(statement):
            for leaf in nonfinite_leaves(peek(node, frame)):
                # Further out, an infinity is as likely to be a mask that has nothing to do with it.
                if depth == 0 or worst(leaf) == "nan":
                    yield f"Its message is about a bad value, and {_holds(ast.unparse(node), leaf)}."


def _values_at_hand(frame: FrameType, message: str) -> dict[str, Any]:
    """Returns the frame's non-finite variables that the message names, or that are like a loss. Others may be masks."""
    words = {word for word in re.findall(r"\w+", message.lower()) if not _NAMES_THE_VALUE.fullmatch(word)}
    return {
        name: leaf
        for name, value in list(variables_of(frame).items())
        for leaf in nonfinite_leaves(value)
        if name.lower() in words or (is_tensor(leaf) and leaf.grad_fn and (leaf.numel() == 1 or worst(leaf) == "nan"))
    }


def _values_checked(frame: FrameType, statement: Statement) -> Iterator[str]:
    """Look for NaN under a check of range, which it fails as it fails every comparison."""
    if statement.stops:
        for condition in statement.conditions:
            if _ABOUT_SIZE_OR_TYPE.search(ast.unparse(condition)):
                continue
            for node in references(condition):
                value = evaluate(node, frame)
                if any(leaf is value and worst(leaf) == "nan" for leaf in nonfinite_leaves(value)):
                    yield f"It came from a check of a value, and {_holds(ast.unparse(node), value)}."


def _samples_from_finite_values(frame: FrameType, statement: Statement) -> bool:
    """Whether the line gives multinomial() a finite tensor, or reads nothing but the finite numbers that it spells."""
    arguments = _arguments(statement.expressions, _SAMPLER, frame)
    reads_data = any(not isinstance(peek(node, frame), (ModuleType, int)) for node in statement.reads)
    return _are_finite(arguments) or (bool(arguments) and not reads_data and not statement.has_constant)


def _running(error: BaseException, frames: Frames) -> list[RunningStatement]:
    """Returns the statements that were running, innermost first, without the wrappers of torch or of nanbench."""
    stack = [(frame, statement_at(frame, line)) for frame, line in traceback.walk_tb(error.__traceback__)]
    return [
        (frame, statement)
        for frame, statement in reversed(stack)
        if statement and (statement.stops or frames.owner(file_of(frame)) is not Owner.PLUMBING)
        if statement.expressions  # a bare `raise` only passes an error on
    ]


def _references(statement: Statement) -> list[ast.expr]:
    return [*statement.reads, *(node for condition in statement.conditions for node in references(condition))]


def _finiteness_check(statement: Statement) -> str | None:
    """Returns the text of a check for non-finite values that leads to the statement when it finds one."""
    texts = (ast.unparse(condition) for condition in statement.conditions if _truth_when_bad(condition) is not False)
    return next(filter(FINITENESS_CHECK.search, texts), None)


def _truth_when_bad(test: ast.expr) -> bool | None:
    """Returns a condition's truth if every check in it finds a non-finite value, or None if that does not settle it."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, (ast.Not, ast.Invert)):
        return None if (inner := _truth_when_bad(test.operand)) is None else not inner
    if isinstance(test, ast.BoolOp):
        parts, deciding = set(map(_truth_when_bad, test.values)), isinstance(test.op, ast.Or)
        return deciding if deciding in parts else None if None in parts else not deciding
    name = called_name(test) if isinstance(test, ast.Call) else getattr(test, "id", "")
    if FINITENESS_CHECK.fullmatch(name):
        return "finite" not in name
    if isinstance(test, ast.Call) and name in ("any", "all", "item", "bool"):
        return _truth_when_bad(test.args[0] if test.args else getattr(test.func, "value", test.func))
    return None


def _arguments(expressions: Iterable[ast.expr], function: re.Pattern[str], frame: FrameType) -> list[Any]:
    """Returns what each call of that function works on: its first argument, or the object whose method it is."""
    found = []
    for call in (node for expression in expressions for node in ast.walk(expression)):
        if isinstance(call, ast.Call) and function.fullmatch(called_name(call)):
            owner = evaluate(call.func.value, frame) if isinstance(call.func, ast.Attribute) else None
            takes_argument = call.args and (owner is None or isinstance(owner, ModuleType))
            found.append(evaluate(call.args[0], frame) if takes_argument else owner)
    return found


def _are_finite(values: list[Any]) -> bool:
    """Whether these are all known to be finite. One that could not be read, or holds no float, is not."""
    return bool(values) and all(list(leaves(value)) and not nonfinite_leaves(value) for value in values)


def _holds(name: str, leaf: Any) -> str:
    return f"{clipped(name, 80)} holds {worst(leaf).replace('nan', 'NaN')}"
