"""Results that a release stored must open, whole, in every later one."""

import json

from nanbench import load_results
from nanbench.results.verdicts import with_verdicts
from support import ROOT

REFERENCE = ROOT / "reports" / "reference"


def holds(loaded, stored):
    """Whether everything in `stored` is in `loaded`, which may have gained fields."""
    if isinstance(stored, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored))
    return loaded == stored


def test_the_reference_opens_with_nothing_lost_and_its_verdicts_follow_from_its_trials():
    results = load_results(REFERENCE)
    assert holds(results.model_dump(mode="json"), json.loads((REFERENCE / "results.json").read_text()))
    assert with_verdicts(results).verdicts == results.verdicts
