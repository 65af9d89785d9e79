"""MaskablePPO reports invalid values, with nothing invalid. The faulty line and its fix are in distribution.py."""

from nanbench import Claim, Evidence, Finding, Hazard, NotTestable, Scenario, Upstream, Variant

from .config import Config

FIRST_ITERATION = 16


def _stops_the_learning(evidence: Evidence) -> Finding:
    unvalidated, fixed = evidence["no_validation"], evidence["drop_cache"]
    if unvalidated.median_score is None or not fixed.scores:
        raise NotTestable("One of the two has no run that reached the budget.")
    return Finding(
        not unvalidated.failed and unvalidated.median_score < min(fixed.scores),
        f"Without validation, {unvalidated.describe()}, and the median return was {unvalidated.median_score:.3g}. "
        f"With the fix it was {fixed.median_score:.3g}.",
    )


SCENARIO = Scenario(
    title="MaskablePPO's invalid values, with nothing invalid",
    symptom="The agent is learning well when the run dies on probabilities that fail torch's Simplex() check. "
    "No value is NaN or infinite.",
    source="sb3-contrib issue 322",
    source_url="https://github.com/Stable-Baselines-Team/stable-baselines3-contrib/issues/322",
    upstream=Upstream(
        confirmed="A merged fix, with a regression test, drops the cached probabilities before masking. "
        "It was released in 2.8.0.",
        ours="We wrote the task, and put the old masking back through a subclass.",
        links={"The fix": "https://github.com/Stable-Baselines-Team/stable-baselines3-contrib/pull/326"},
    ),
    config=Config(),
    train="train:train",
    random_score="train:random_score",
    learned_score=4.0,
    hazard=Hazard("distance from 1 of the sum of the cached probabilities that are validated", limit=1e-6),
    variants=(
        Variant("drop_cache", "fix", "Drop the cached probabilities before masking", {"drop_cache": True}, quick=True),
        Variant("grad_clip_0.05", "fix", "Clip the gradient norm at 0.05", {"grad_clip": 0.05}, "clip", quick=True),
        Variant("lr_3e-3", "fix", "Lower the learning rate to 3e-3", {"lr": 3e-3}, "lower_lr"),
        Variant(
            "skip_bad_updates", "fix", "Skip updates with non-finite gradients", {"skip_bad_updates": True}, "skip"
        ),
        Variant("no_validation", "workaround", "Turn all of the distribution's checks off", {"validate_args": False}),
        Variant("slots_400", "control", "A tenth as many actions", {"slots": 400}),
    ),
    claims=(
        Claim("It needs many actions.", lambda evidence: evidence.prevents("slots_400")),
        Claim(
            "It comes only after some training.",
            lambda evidence: evidence.in_most_failures(
                lambda trial: (trial.failed_at or 0) > FIRST_ITERATION, "The first iteration passed without the error"
            ),
        ),
        Claim("validate_args=False stops the error, but also the learning.", _stops_the_learning),
    ),
    differences=(
        "Today's library has the fix, so a subclass masks the old way.",
        "The report had about a thousand actions, in its author's own task. Here a job picks one of 4,000 slots.",
        "Rounding is the cause, so the update of the failure depends on the processor more than in other scenarios.",
    ),
    speedups=("lr 1e-2 (the default is 3e-4) and 4,000 actions soon make the probabilities uneven enough.",),
    requires=("stable-baselines3", "sb3-contrib"),
)
