"""The detector of non-finite raw gradients, which do harm once a step is taken with them."""

from __future__ import annotations

import math

from nanbench.probe.introspect.parameters import names_of
from nanbench.probe.steps.checks import Check
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.optimizers import WatchedOptimizer


class GradientDetector(Detector):
    def on_gradients(self, watched: WatchedOptimizer, gradients: Check) -> None:
        if gradients.finite_norm is None:
            self.checks.add(gradients, self._judge)
        else:
            self.ledger.measure("gradients", gradients.finite_norm)

    def on_gradients_used(self, watched: WatchedOptimizer, gradients: Check) -> None:
        self.checks.add(gradients, self._judge_use)

    def _judge(self, check: Check) -> None:
        self.ledger.measure("gradients", norm := check.total())
        if not math.isfinite(norm) and not self.ledger.has_fired("gradients"):
            if check.subjects:
                self.ledger.record_gradient_pattern(dict(zip(names_of(check.subjects), check.numbers(), strict=True)))
            self.ledger.fire("gradients", clock=check.clock)

    def _judge_use(self, check: Check) -> None:
        if not (self.ledger.is_harmed or check.is_rewritten):
            self.ledger.harm("gradients", check.bad_among(names_of(check.subjects)), check.origin)
