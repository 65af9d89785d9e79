"""The loop of training.py as a scenario."""

from dataclasses import dataclass

from nanbench import Scenario, Variant

from . import training


@dataclass(frozen=True)
class Config:
    budget: int = training.UPDATES
    habit: str = "normaliser"


def train(config, trial):
    training.run(config.habit, lambda _: trial.running)
    trial.score(1.0)


SCENARIO = Scenario(
    title="A loop",
    symptom="It depends on the habit.",
    config=Config(),
    train=train,
    learned_score=0.5,
    variants=[
        Variant(habit, "fix", habit, {"habit": habit})
        for habit in ("healthy", "normaliser", "idle_infinity", "samples")
    ],
    aftermath=2,
)
