"""AgileRL 1.0.10 normalises the advantages of a last minibatch that holds one sample."""

from nanbench import Command, Scenario, Upstream, Variant, folk_remedies

FIX = "https://github.com/AgileRL/AgileRL/pull/257"
PACKAGES = ("agilerl==1.0.10", "accelerate==1.16.0", "dill==0.4.1", "safetensors==0.8.0")

SCENARIO = Scenario(
    title="PPO on episodes of any length",
    symptom="After some episodes, and at no regular time, the run dies on NaN probabilities.",
    source="AgileRL pull request 257",
    source_url=FIX,
    upstream=Upstream(
        confirmed="The merged fix skips a minibatch that holds one sample.",
        ours="We learn from whole episodes in minibatches of 4, so that one is soon left over. The fix indents the "
        "whole update under its test, and we count only the statement that makes the NaN.",
        links={"The fix": FIX},
    ),
    config=Command("python train.py --seed {seed} --device {device}", packages=PACKAGES),
    fault_lines=("agilerl/algorithms/ppo.py:595",),
    fix_lines=("agilerl/algorithms/ppo.py:579", "agilerl/algorithms/ppo.py:596"),
    variants=(Variant("upgrade", "fix", "Upgrade to 1.0.11", {"packages": ("agilerl==1.0.11",)}), *folk_remedies()),
)
