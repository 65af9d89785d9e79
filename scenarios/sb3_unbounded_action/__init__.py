"""Stable-Baselines3 1.5.0 accepts an action space with infinite bounds. The user's line is marked in train.py."""

from nanbench import Command, Scenario, Upstream, Variant, folk_remedies

PACKAGES = ("stable-baselines3==1.5.0", "gym==0.23.1", "gym-notices==0.0.8")

SCENARIO = Scenario(
    title="TD3 with an unbounded action space",
    symptom="Training runs to its end with no error, and every weight is NaN.",
    source="Stable-Baselines3 issue 897",
    source_url="https://github.com/DLR-RM/stable-baselines3/issues/897",
    upstream=Upstream(
        confirmed="From 1.6.0 on, the library only refuses such a space, so the line to change is the user's.",
        ours="The trigger is the report's. We wrote the environment, and chose the finite bounds and the sizes.",
        links={"The fix": "https://github.com/DLR-RM/stable-baselines3/pull/918"},
    ),
    config=Command("python train.py --seed {seed} --device {device}", packages=PACKAGES),
    variants=(
        Variant("bounded", "fix", "Give the actions finite bounds", {"arguments": "--bounded"}),
        *folk_remedies(),
    ),
)
