"""The list of detectors. Scenarios, `diagnose` and `watch()` all get each one that says it `is_needed`."""

from __future__ import annotations

import pkgutil
from typing import Any, Literal, NamedTuple


class Entry(NamedTuple):
    implementation: str
    """Its file and class in this package, which is imported only once the process has loaded `needs`."""
    needs: Literal["numpy", "torch"]
    fires: dict[str, str]
    """The names under which every trial's record lists it, each with what triggers it."""

    def load(self) -> Any:
        """Returns its class."""
        return pkgutil.resolve_name(f"nanbench.probe.detectors.{self.implementation}")


_ENV_IO = "A non-finite action, observation or reward, which is what VecCheckNan sees"
_POLICY_OUTPUT = "A non-finite policy output or log-probability"
_NUMPY_WARNING = "A numpy warning of overflow, division by zero or an invalid value"
_GRADIENTS = "A non-finite gradient after backward(), before any clipping"
_GRADIENT_SPIKE = "The raw gradient norm passes 10 times its median over the last 100 updates"
_HEADROOM = "A sampled value is heading for the limit of its type or of an operation"

# Those that need the same library get each event in this order, and the first to report harm is believed.
CATALOGUE = (
    Entry("given_values:GivenValuesDetector", "torch", {"env_io": _ENV_IO, "policy_output": _POLICY_OUTPUT}),
    Entry("numpy_warnings:NumpyWarningDetector", "numpy", {"numpy_warning": _NUMPY_WARNING}),
    Entry("loss:LossDetector", "torch", {"loss": "A non-finite loss passed to backward()"}),
    Entry("anomaly:AnomalyDetector", "torch", {}),
    Entry("recovery:RecoveryDetector", "torch", {}),
    Entry("gradients:GradientDetector", "torch", {"gradients": _GRADIENTS}),
    Entry("weights:WeightDetector", "torch", {"weights": "A non-finite weight after an optimizer step"}),
    Entry("optimizer_state:StateDetector", "torch", {"optimizer_state": "Non-finite optimizer state after a step"}),
    Entry("hazard:HazardDetector", "torch", {"hazard": "The scenario's hazard passes its alarm level"}),
    Entry("crash:CrashDetector", "numpy", {"crash": "An exception that a non-finite or refused value causes"}),
    Entry("skips:SkipDetector", "torch", {}),
    Entry("gradient_spike:GradientSpikeDetector", "torch", {"gradient_spike": _GRADIENT_SPIKE}),
    Entry("headroom:HeadroomDetector", "torch", {"headroom": _HEADROOM}),
    Entry("normalisers:NormaliserDetector", "torch", {}),
    Entry("zero_gradients:ZeroGradientDetector", "torch", {}),
)
DETECTORS = {name: checks for entry in CATALOGUE for name, checks in entry.fires.items()}
ANOMALY_DETECTOR = "detect_anomaly"
"""It runs only in a trial's replay, so it is not among `DETECTORS`."""
