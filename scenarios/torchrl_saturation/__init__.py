"""TorchRL 0.13.3 scores SAC's fresh actions by inverting a tanh that has saturated."""

from nanbench import Command, Scenario, Upstream, Variant, folk_remedies

FIX = "https://github.com/pytorch/rl/pull/4080"
PACKAGES = (
    "torchrl==0.13.3",
    "tensordict==0.13.0",
    "hoptorch==0.1.4",
    "importlib-metadata==10.2.0",
    "orjson==3.13.0",
    "pyvers==0.2.3",
    "zipp==4.1.2",
)
UPGRADED = ("torchrl==0.14.0", "tensordict==0.14.2")

SCENARIO = Scenario(
    title="SAC whose best actions are at the bounds",
    symptom="The agent learns, and then within a few dozen updates the losses explode and turn NaN.",
    source="TorchRL pull request 4080",
    source_url=FIX,
    upstream=Upstream(
        confirmed="The merged fix scores each sample from its value before the tanh, to end SAC's exploding losses.",
        ours="We chose a task that saturates the actions, a low fixed temperature, and a standard deviation with no "
        "floor. With a floor, the loss explodes but stayed finite in our runs.",
        links={"The fix": FIX},
    ),
    config=Command("python train.py --seed {seed} --device {device}", score=r"score: (\S+)", packages=PACKAGES),
    fault_lines=tuple(f"torchrl/objectives/sac.py:{line}" for line in (54, 732, 733, 885, 887)),
    fix_lines=tuple(f"torchrl/objectives/sac.py:{line}" for line in (56, 727, 878)),
    # Its replays are long, so the quick profile has no time for the remedies.
    variants=(Variant("upgrade", "fix", "Upgrade to 0.14.0", {"packages": UPGRADED}, quick=True), *folk_remedies()),
)
