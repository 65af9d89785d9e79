"""What the public threads said, each with its test, and what skipping costs."""

import statistics
from typing import cast

from nanbench import Claim, Evidence, Exhibit, Finding, TrialRecord


def _spoils_every_weight(trial: TrialRecord) -> bool:
    return trial.updates == trial.failed_at and trial.facts.get("share_of_nan_weights") == 1


def _warns_without_naming_nan(evidence: Evidence) -> Finding:
    def holds(trial: TrialRecord) -> bool:
        about_it = [text for text in cast(list[str], trial.facts.get("warnings", [])) if "mini-batch" in text]
        return bool(about_it) and not any("nan" in text.lower() for text in about_it)

    return evidence.in_most_failures(holds, "PPO warned of a truncated minibatch, with no word of NaN,")


def _skipping(evidence: Evidence) -> list[tuple[str, float, float | None]]:
    arms = [evidence[name] for name in ("length_guard", "skip_bad_updates")]
    dropped = [statistics.median(trial.bad_gradient_updates for trial in arm.trials) for arm in arms]
    return [(arm.variant.name, count, arm.median_score) for arm, count in zip(arms, dropped, strict=True)]


def _cost_of_skipping(evidence: Evidence) -> str:
    fix, skipping = evidence["length_guard"], evidence["skip_bad_updates"]
    if skipping.failed or not skipping.scores or not fix.scores:
        return f"The two cannot be compared. With skipping, {skipping.describe()}."
    if statistics.median(skipping.scores) < min(fix.scores):
        return "Yes. Its median return is below that of every run with the fix."
    return (
        "No. It counts as a mask because the NaN is still made, but its median return is as high as some fixed runs'."
    )


CLAIMS = (
    Claim(
        "One sample is enough to spoil every weight.",
        lambda evidence: evidence.in_most_failures(
            _spoils_every_weight,
            "Every weight was NaN after the first bad update",
        ),
    ),
    Claim("The eps in the denominator does not help.", lambda evidence: evidence.does_not_prevent("eps_1e-2")),
    Claim("A rollout that divides evenly avoids it.", lambda evidence: evidence.prevents("even_rollout")),
    Claim("The library warns beforehand, but not of NaN.", _warns_without_naming_nan),
)

EXHIBITS = (
    Exhibit(
        "Does skipping do any harm here?",
        "Each dropped update held a single sample. The figures are medians over the seeds.",
        ("Variant", "Updates dropped", "Final return"),
        _skipping,
        _cost_of_skipping,
    ),
)
