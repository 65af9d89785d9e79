"""The errors and warnings that failing runs printed, and the scenarios that printed each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from nanbench.plugin.terms import BASELINE
from nanbench.probe.detectors.catalogue import ANOMALY_DETECTOR, DETECTORS
from nanbench.results.records import TrialRecord
from nanbench.results.verdicts import Study

_UNSEEN_BY_USERS = {ANOMALY_DETECTOR, *DETECTORS} - {"crash", "numpy_warning"}
"""The detectors whose messages are no symptoms, since a plain run does not print them."""
_NUMBER = re.compile(r"(?<!\w)(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?!\w)")
NO_ERROR = "No error and no warning: the run goes on, or ends normally"
BAD_LOSS = "The loss is NaN or inf"


def in_a_plain_run(trial: TrialRecord) -> Iterator[str]:
    messages = {name: text for name, text in trial.messages.items() if name not in _UNSEEN_BY_USERS}
    for name, message in messages.items():
        if name == "numpy_warning":
            yield f"RuntimeWarning: {trial.numpy_warning}"
        else:
            yield _without_shapes(message.partition("\n")[0]).rstrip(": ")
    if not messages.keys() & {"crash", "numpy_warning"}:
        yield NO_ERROR
    if trial.detections.get("loss") is not None:
        yield BAD_LOSS


def under_anomaly_detection(trial: TrialRecord) -> Iterator[str]:
    if message := trial.messages.get(ANOMALY_DETECTOR):
        yield "RuntimeError: " + re.sub(r"\d+th output", "... output", message.partition("\n")[0])


def symptom_index(
    studies: Sequence[Study], symptoms_of: Callable[[TrialRecord], Iterator[str]] = in_a_plain_run
) -> dict[str, dict[str, list[str]]]:
    """Map what each failing run printed to the scenarios and variants that printed it, the most widespread first."""
    index: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    arms = (arm for study in studies for arm in study.arms.values())
    printed = [(message, arm) for arm in arms for trial in arm.failed for message in symptoms_of(trial)]
    general = _without_varying_numbers({message for message, _ in printed})
    for message, arm in printed:
        if arm.variant.name not in (names := index[general[message]][arm.study.scenario.name]):
            names.append(arm.variant.name)
    of_baselines = {symptom: sum(BASELINE in names for names in places.values()) for symptom, places in index.items()}
    return {symptom: index[symptom] for symptom in sorted(index, key=lambda symptom: (-of_baselines[symptom], symptom))}


def _without_varying_numbers(messages: set[str]) -> dict[str, str]:
    """Map messages that differ only in their numbers, such as a time, to one that has dots for those."""
    pieces = {message: _NUMBER.split(message) for message in messages}  # the numbers are at the odd places
    alike = defaultdict(list)
    for parts in pieces.values():
        alike[tuple(parts[::2])].append(parts)
    general = {
        words: "".join(same[0] if len(set(same)) == 1 else "..." for same in zip(*group, strict=True))
        for words, group in alike.items()
    }
    return {message: general[tuple(parts[::2])] for message, parts in pieces.items()}


def _without_shapes(message: str) -> str:
    """Returns the message without its shapes, which differ from run to run and would split one error into many."""
    while True:
        message, count = re.subn(r"\([^()]*[\d\0][^()]*\)", "\0", message)
        if not count:
            return message.replace("\0", "(...)")
