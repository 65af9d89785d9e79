"""The detector of values that a scenario hands over: `env_io`, `policy_output` and the scenario's own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from nanbench.probe.introspect.values import is_finite, leaf_is_finite, tensors_and_others
from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check
from nanbench.probe.steps.detector import Detector


class GivenValuesDetector(Detector):
    def on_values(self, name: str, values: Sequence[object]) -> None:
        tensors, others = tensors_and_others(values)
        for tensor in tensors:
            if norms.is_asynchronous(detached := tensor.detach()) or not leaf_is_finite(detached):
                self.checks.add(Check(norms.read([detached])), partial(self._judge, name))
        if others and not all(map(is_finite, others)):
            self.ledger.fire(name)

    def _judge(self, name: str, check: Check) -> None:
        if check.is_bad():
            self.ledger.fire(name, clock=check.clock)
