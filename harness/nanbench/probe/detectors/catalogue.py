"""The list of detectors. Scenarios, `diagnose` and `watch()` all get each one that says it `is_needed`."""

from __future__ import annotations

import pkgutil
from typing import Any, Literal, NamedTuple


class CatalogueEntry(NamedTuple):
    implementation: str
    """The detector's file and class in this package, imported only once the process has loaded `needs`."""
    needs: Literal["numpy", "torch"]
    fires: dict[str, str]
    """The names under which every trial's record lists the detector, each with what triggers it."""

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
    CatalogueEntry("given_values:GivenValuesDetector", "torch", {"env_io": _ENV_IO, "policy_output": _POLICY_OUTPUT}),
    CatalogueEntry("numpy_warnings:NumpyWarningDetector", "numpy", {"numpy_warning": _NUMPY_WARNING}),
    CatalogueEntry("hidden_values:HiddenValueDetector", "numpy", {}),
    CatalogueEntry("loss:LossDetector", "torch", {"loss": "A non-finite loss passed to backward()"}),
    CatalogueEntry("anomaly:AnomalyDetector", "torch", {}),
    CatalogueEntry("recovery:RecoveryDetector", "torch", {}),
    CatalogueEntry("gradients:GradientDetector", "torch", {"gradients": _GRADIENTS}),
    CatalogueEntry("weights:WeightDetector", "torch", {"weights": "A non-finite weight after an optimizer step"}),
    CatalogueEntry(
        "optimizer_state:StateDetector", "torch", {"optimizer_state": "Non-finite optimizer state after a step"}
    ),
    CatalogueEntry("hazard:HazardDetector", "torch", {"hazard": "The scenario's hazard passes its alarm level"}),
    CatalogueEntry("crash:CrashDetector", "numpy", {"crash": "An exception that a non-finite or refused value causes"}),
    CatalogueEntry("skips:SkipDetector", "torch", {}),
    CatalogueEntry("gradient_spike:GradientSpikeDetector", "torch", {"gradient_spike": _GRADIENT_SPIKE}),
    CatalogueEntry("headroom:HeadroomDetector", "torch", {"headroom": _HEADROOM}),
    CatalogueEntry("runaway:RunawayDetector", "torch", {}),
    CatalogueEntry("operation:OperationDetector", "numpy", {}),
    CatalogueEntry("normalisers:NormaliserDetector", "torch", {}),
    CatalogueEntry("other_weights:OtherWeightsDetector", "torch", {}),
    CatalogueEntry("zero_gradients:ZeroGradientDetector", "torch", {}),
)
DETECTORS = {name: checks for entry in CATALOGUE for name, checks in entry.fires.items()}
ANOMALY_DETECTOR = "detect_anomaly"
"""The name of torch's own check, which runs only in a trial's replay, and so is not among `DETECTORS`."""
