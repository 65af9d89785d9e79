"""What the public report said, each with its test."""

import statistics
from typing import cast

from nanbench import Claim, Evidence, Finding, NotTestable, TrialRecord

# Below this, exp(log_std) squared is 0 in float32.
UNDERFLOW = -52.0
A_JUMP = 10.0
LAST_UPDATES = 24


def _gradients_give_no_warning(evidence: Evidence) -> Finding:
    jumps = [jump for trial in evidence.failures() if (jump := _last_jump(trial)) is not None]
    if not jumps:
        raise NotTestable("The failures came too soon to have earlier gradients to compare with.")
    quiet = sum(jump < A_JUMP for jump in jumps)
    return Finding(
        2 * quiet > len(jumps),
        f"In {quiet} of {len(jumps)} failures, the gradient norm of the last {LAST_UPDATES} updates stayed under "
        f"{A_JUMP:g} times its earlier peak (median ratio {statistics.median(jumps):.2g}).",
    )


def _last_jump(trial: TrialRecord) -> float | None:
    end = trial.failed_at or 0
    norms = trial.curves.get("gradient_norm", [])
    earlier = [norm for update, norm in norms if update < end - LAST_UPDATES]
    last = [norm for update, norm in norms if end - LAST_UPDATES <= update < end]
    return max(last) / max(earlier) if last and any(earlier) else None


def _std_underflows(evidence: Evidence) -> Finding:
    lows = [cast(float, trial.facts.get("lowest_log_std", 0.0)) for trial in evidence.failures()]
    lowest = f"The lowest log_std in {len(lows)} failures was {min(lows):.3g}; the variance is 0 below {UNDERFLOW:g}."
    if min(lows) > UNDERFLOW:
        raise NotTestable(f"{lowest} The entropy bonus pushes it up here, so this run cannot rule underflow out.")
    return Finding(True, lowest)


def _go_bad_together(trial: TrialRecord) -> bool:
    updates = [trial.detections.get(name) for name in ("loss", "kl", "entropy")]
    fired = [update for update in updates if update is not None]
    return len(fired) == len(updates) and max(fired) - min(fired) <= 1


CLAIMS = (
    Claim(
        "An action's log-probability turns NaN while the weights still look normal.",
        lambda evidence: evidence.in_most_failures(
            lambda trial: trial.fired_before("policy_output", "weights"),
            "A log-probability or policy output was non-finite before any weight",
        ),
    ),
    Claim("Gradients give no warning.", _gradients_give_no_warning),
    Claim(
        "grad_clip 10 and 0.5 do not prevent it.",
        lambda evidence: evidence.does_not_prevent("grad_clip_10", "grad_clip_0.5"),
    ),
    Claim("A learning rate of 1e-5 does not prevent it.", lambda evidence: evidence.does_not_prevent("lr_1e-5")),
    Claim("A smaller MLP does not diverge.", lambda evidence: evidence.prevents("small_net")),
    Claim("A tanh on the output fixes it.", lambda evidence: evidence.prevents("tanh_head")),
    Claim("std can also underflow to 0.", _std_underflows),
    Claim(
        "Total loss, KL and entropy go bad together.",
        lambda evidence: evidence.in_most_failures(
            _go_bad_together, "All three were non-finite within one update of each other"
        ),
    ),
    Claim(
        "There is no NaN once the surrogate term is removed.",
        lambda evidence: evidence.prevents("no_surrogate"),
    ),
)
