"""The detector of values that a scenario hands over: `env_io`, `policy_output` and the scenario's own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch

from nanbench.probe.detect import norms
from nanbench.probe.detect.checks import Check
from nanbench.probe.detect.detector import Detector
from nanbench.probe.introspect.values import has_finite_sum, is_finite, tensors_and_others


class GivenValuesDetector(Detector):
    def on_values(self, name: str, values: Sequence[object]) -> None:
        tensors, others = tensors_and_others(values)
        if tensors:
            self._check_tensors(name, [tensor.detach() for tensor in tensors])
        if not all(map(is_finite, others)):
            self.ledger.fire(name)

    def _check_tensors(self, name: str, tensors: list[torch.Tensor]) -> None:
        doubtful = [tensor for tensor in tensors if norms.is_asynchronous(tensor) or not has_finite_sum(tensor)]
        if doubtful:
            self.checks.add(Check(norms.read(doubtful)), partial(self._judge, name))

    def _judge(self, name: str, check: Check) -> None:
        if check.is_bad():
            self.ledger.fire(name, clock=check.clock)
