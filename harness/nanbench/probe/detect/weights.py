"""The detector of non-finite weights."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from nanbench.probe.detect import norms
from nanbench.probe.detect.checks import Check
from nanbench.probe.detect.detector import Detector
from nanbench.probe.detect.optimizers import WatchedOptimizer, traced_check
from nanbench.probe.introspect.parameters import names_of, parameters_of


class WeightDetector(Detector):
    """Reads the weights after each step. Their norms are also how a replay is known to be the same run."""

    def before_backward(self, losses: list[torch.Tensor], reached: Sequence[WatchedOptimizer]) -> None:
        if not self.ledger.observation.landmarks:
            weights = [p.detach() for watched in reached for p in parameters_of(watched.optimizer())]
            self.ledger.pass_landmark(0, Check(norms.read(weights)).total())

    def after_step(self, watched: WatchedOptimizer) -> None:
        weights = parameters_of(watched.optimizer())
        check = traced_check(self.tracer, watched.weights.read(weights), weights)
        watched.weight_norm = check.finite_norm
        if check.finite_norm is None:
            self.checks.add(check, self._judge)
        else:
            self.ledger.measure("weights", check.finite_norm)

    def _judge(self, check: Check) -> None:
        self.ledger.measure("weights", norm := check.total())
        if not math.isfinite(norm):
            self.ledger.fire("weights", clock=check.clock)
            if not self.ledger.is_harmed:
                self.ledger.harm("weights", check.bad_among(names_of(check.subjects)), check.origin)
