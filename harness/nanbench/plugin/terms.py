"""The terms that scenarios, records and reports share."""

from typing import Literal

Role = Literal["baseline", "fix", "workaround", "control"]
Remedy = Literal["clip", "lower_lr", "skip"]
BASELINE = "baseline"
FEWEST_TRIALS = 3
"""The usable trials that a verdict needs, of the variant and of the baseline."""
SEARCH = 40
"""The most seeds on which `verify` runs a baseline that seldom fails, unless it is told otherwise."""
WEB_SCHEMES = ("https://", "http://")
