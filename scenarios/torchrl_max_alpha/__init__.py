"""TorchRL 0.6.0 ignores SAC's `max_alpha` unless `min_alpha` is given too."""

from nanbench import Command, Scenario, Upstream, Variant, folk_remedies

PACKAGES = ("torchrl==0.6.0", "tensordict==0.6.0", "orjson==3.13.0")
UPGRADED = ("torchrl==0.7.0", "tensordict==0.7.0")

SCENARIO = Scenario(
    title="A cap on SAC's temperature that is ignored",
    symptom="The loss grows steadily for hundreds of updates, though the temperature has a cap. "
    "The agent stops learning, and later its weights are NaN.",
    source="TorchRL issue 2683",
    source_url="https://github.com/pytorch/rl/issues/2683",
    upstream=Upstream(
        confirmed="The cap was reported to be ignored, and the merged fix applies it whenever either bound is given.",
        ours="The report is of discrete SAC, and we saw no NaN mentioned in it. The divergence is from our trigger: "
        "continuous actions so narrow that the default target entropy is out of reach.",
        links={"The fix": "https://github.com/pytorch/rl/pull/2684"},
    ),
    config=Command("python train.py --seed {seed} --device {device}", score=r"score: (\S+)", packages=PACKAGES),
    learned_score=-20,  # an untrained policy scores about -40
    fault_lines=("torchrl/objectives/sac.py:811",),
    fix_lines=("torchrl/objectives/sac.py:878",),
    variants=(Variant("upgrade", "fix", "Upgrade to 0.7.0", {"packages": UPGRADED}), *folk_remedies()),
    speedups=("The temperature's learning rate is 0.2, so that it overflows in hundreds of updates.",),
)
