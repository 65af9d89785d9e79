"""The detector of non-finite optimizer state, such as an infinite Adam moment under finite weights."""

from __future__ import annotations

from functools import partial
from typing import Any

from nanbench.probe.introspect.parameters import state_names, state_of
from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.optimizers import WatchedOptimizer


class StateDetector(Detector):
    """Reads the state after each step that could have spoiled it."""

    def after_step(self, watched: WatchedOptimizer) -> None:
        if watched.is_harmless and watched.weight_norm is not None:
            return
        self.checks.add(watched.read_state(self.tracer), partial(self._judge, watched.optimizer()))

    def _judge(self, optimizer: Any, check: Check) -> None:
        ledger = self.ledger
        if check.is_bad():
            ledger.fire("optimizer_state", clock=check.clock)
            if not ledger.is_harmed:
                known = state_names(optimizer)
                names = [known.get(id(tensor), "optimizer state") for tensor in check.subjects]
                ledger.harm("optimizer_state", check.bad_among(names), check.origin)
        elif ledger.has_fired("weights") and not ledger.has_fired("optimizer_state"):
            # To save time, first moments are read only once the weights show that something is wrong.
            whole = Check(norms.read(state_of(optimizer, whole=True)))
            if whole.is_bad():
                ledger.fire("optimizer_state", clock=check.clock)
