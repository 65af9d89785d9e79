"""Comparing scenarios: detectors, folk remedies, and the errors that lead to each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from nanbench.probe.detect.catalogue import ANOMALY_DETECTOR, DETECTORS
from nanbench.results.detections import DetectorResult, detector_results
from nanbench.results.records import TrialRecord
from nanbench.results.verdicts import Arm, Study
from nanbench.terms import Remedy

REMEDIES = {"clip": "Clip gradients", "lower_lr": "Lower the learning rate", "skip": "Skip bad updates"}
_UNSEEN_BY_USERS = (ANOMALY_DETECTOR, "headroom", "gradient_spike")
"""Their messages are no symptoms, since a plain run does not print them."""
NO_ERROR = "No error and no warning: the run goes on, or ends normally"


def detector_matrix(studies: Sequence[Study]) -> dict[str, list[DetectorResult | None]]:
    """Returns a row for each detector. A cell is None where the scenario does not have it."""
    columns = [{result.name: result for result in detector_results(study)} for study in studies]
    names = dict.fromkeys([*DETECTORS, ANOMALY_DETECTOR, *(name for column in columns for name in column)])
    rows = {name: [column.get(name) for column in columns] for name in names}
    return {name: row for name, row in rows.items() if any(row)}


def remedy_row(study: Study) -> list[list[Arm]]:
    return [[arm for arm in study.arms.values() if arm.variant.remedy == remedy] for remedy in get_args(Remedy)]


def symptom_index(studies: Sequence[Study]) -> dict[str, dict[str, list[str]]]:
    """Map what each failing run printed to the scenarios and variants that printed it."""
    index: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for study in studies:
        for name, arm in study.arms.items():
            for symptom in dict.fromkeys(symptom for trial in arm.failed for symptom in _symptoms(trial)):
                if name not in index[symptom][study.scenario.name]:
                    index[symptom][study.scenario.name].append(name)
    return dict(sorted(index.items(), key=lambda item: (item[0] == NO_ERROR, item[0])))


def _symptoms(trial: TrialRecord) -> Iterator[str]:
    messages = {name: text for name, text in trial.messages.items() if name not in _UNSEEN_BY_USERS}
    for name, message in messages.items():
        if name == "numpy_warning":
            yield f"RuntimeWarning: {trial.numpy_warning}"
        else:
            yield _without_shapes(message.partition("\n")[0]).rstrip(": ")
    if not messages.keys() & {"crash", "numpy_warning"}:
        yield NO_ERROR


def _without_shapes(message: str) -> str:
    """Returns the message without its shapes, which differ from run to run and would split one error into many."""
    while True:
        message, count = re.subn(r"\([^()]*[\d\0][^()]*\)", "\0", message)
        if not count:
            return message.replace("\0", "(...)")
