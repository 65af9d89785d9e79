"""Reproduce, trace and fix reinforcement-learning runs that go NaN.

Names load on first use, so that importing nanbench imports neither torch nor anything else.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from nanbench.checkpoints import inspect_checkpoint as inspect_checkpoint
    from nanbench.errors import DivergenceWarning as DivergenceWarning
    from nanbench.errors import InputError as InputError
    from nanbench.errors import NonFiniteError as NonFiniteError
    from nanbench.errors import NotTestable as NotTestable
    from nanbench.errors import Skip as Skip
    from nanbench.errors import WatchWarning as WatchWarning
    from nanbench.plugin.claims import Claim as Claim
    from nanbench.plugin.claims import Evidence as Evidence
    from nanbench.plugin.claims import Exhibit as Exhibit
    from nanbench.plugin.claims import Finding as Finding
    from nanbench.plugin.command import Command as Command
    from nanbench.plugin.scenario import Hazard as Hazard
    from nanbench.plugin.scenario import Scenario as Scenario
    from nanbench.plugin.scenario import Upstream as Upstream
    from nanbench.plugin.scenario import Variant as Variant
    from nanbench.plugin.scenario import folk_remedies as folk_remedies
    from nanbench.plugin.scoring import mean_return as mean_return
    from nanbench.probe.remedies import drop_nonfinite_gradients as drop_nonfinite_gradients
    from nanbench.probe.trial.interface import Trial as Trial
    from nanbench.probe.watch import watch as watch
    from nanbench.results.records import TrialRecord as TrialRecord
    from nanbench.results.store import load_results as load_results
    from nanbench.results.table import load_trials as load_trials

_EXPORTS = {
    "errors": ("DivergenceWarning", "InputError", "NonFiniteError", "NotTestable", "Skip", "WatchWarning"),
    "checkpoints": ("inspect_checkpoint",),
    "plugin.command": ("Command",),
    "probe.watch": ("watch",),
    "probe.remedies": ("drop_nonfinite_gradients",),
    "plugin.scoring": ("mean_return",),
    "probe.trial.interface": ("Trial",),
    "results.records": ("TrialRecord",),
    "results.store": ("load_results",),
    "results.table": ("load_trials",),
    "plugin.scenario": ("Hazard", "Scenario", "Upstream", "Variant", "folk_remedies"),
    "plugin.claims": ("Claim", "Evidence", "Exhibit", "Finding"),
}


def __getattr__(name: str) -> object:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"nanbench.{module}"), name)
    raise AttributeError(f"module 'nanbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _EXPORTS.values() for name in names)
