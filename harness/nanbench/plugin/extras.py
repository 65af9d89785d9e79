"""What to install for a scenario that needs more than nanbench's own dependencies."""

import importlib.metadata
import shlex
import sys
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def missing(distributions: Sequence[str]) -> list[str]:
    return [name for name in distributions if not any(importlib.metadata.distributions(name=name))]


def extra_with(distribution: str) -> str | None:
    """Returns the smallest of nanbench's extras that brings this distribution, if one does."""
    for own in importlib.metadata.distributions(name="nanbench"):
        optional = [each for each in map(Requirement, own.requires or ()) if each.marker]
        brings = {
            extra: [canonicalize_name(r.name) for r in optional if r.marker and r.marker.evaluate({"extra": extra})]
            for extra in own.metadata.get_all("Provides-Extra") or ()
        }
        fitting = (extra for extra, names in brings.items() if canonicalize_name(distribution) in names)
        return min(fitting, key=lambda extra: len(brings[extra]), default=None)
    return None


def install_command(distributions: Sequence[str]) -> str:
    """Returns a command that installs them: through nanbench's extras, which hold versions that work, if it can."""
    extras = {name: extra_with(name) for name in distributions}
    own = dict.fromkeys(filter(None, extras.values()))
    targets = [name for name, extra in extras.items() if not extra]
    if own:
        targets.insert(0, f"nanbench[{','.join(own)}]")
    return shlex.join([sys.executable, "-m", "pip", "install", *targets])
