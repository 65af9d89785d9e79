"""The Autonomous Learning Library 0.5.0 corrects SAC's log-probability with the scaled action."""

from nanbench import Command, Scenario, Upstream, Variant, folk_remedies

PACKAGES = (
    "autonomous-learning-library==0.5.0",
    "gym==0.23.1",
    "gym-notices==0.0.8",
    "numpy==1.26.4",
    "opencv-python-headless==4.8.1.78",
)

SCENARIO = Scenario(
    title="SAC with actions wider than [-1, 1]",
    symptom="SAC dies on a NaN mean just after its first updates, but only in tasks whose actions can exceed 1.",
    source="Autonomous Learning Library issue 139",
    source_url="https://github.com/cpnota/autonomous-learning-library/issues/139",
    upstream=Upstream(
        confirmed="The report names the line, and the merged fix takes the logarithm from the action before scaling.",
        ours="The trigger is the report's. We chose the task, the batch size and the policy's learning rate.",
        links={"The fix": "https://github.com/cpnota/autonomous-learning-library/pull/140"},
    ),
    config=Command("python train.py --seed {seed} --device {device}", packages=PACKAGES),
    fault_lines=("all/policies/soft_deterministic.py:42", "all/policies/soft_deterministic.py:44"),
    fix_lines=("all/policies/soft_deterministic.py:75",),
    variants=(
        Variant("upgrade", "fix", "Upgrade to 0.5.2", {"packages": ("autonomous-learning-library==0.5.2",)}),
        *folk_remedies(),
    ),
)
