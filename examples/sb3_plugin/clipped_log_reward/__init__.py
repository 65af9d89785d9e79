"""Stable-Baselines3 PPO, rewarded by the log of an error that clipping makes exactly 0."""

from dataclasses import dataclass

from nanbench import Claim, Scenario, Variant


@dataclass(frozen=True)
class Config:
    budget: int = 120
    lr: float = 3e-3
    error_floor: float = 0.0
    grad_clip: float = 0.5


SCENARIO = Scenario(
    title="A log reward at the edge of the action space",
    symptom="The return climbs, and just as the policy gets good the run dies on a NaN mean.",
    config=Config(),
    train="train:train",
    random_score="train:random_score",
    learned_score=2.0,
    variants=(
        Variant("floor_the_error", "fix", "Add 0.01 to the error inside the log", {"error_floor": 0.01}),
        Variant("grad_clip_0.05", "fix", "Clip the gradient norm ten times tighter", {"grad_clip": 0.05}, "clip"),
    ),
    claims=(
        Claim(
            "VecCheckNan would have caught it before the weights did.",
            lambda evidence: evidence.in_most_failures(
                lambda trial: trial.fired_before("env_io", "weights"), "A reward was infinite first"
            ),
        ),
    ),
    requires=("stable-baselines3",),
)
