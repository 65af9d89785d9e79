"""highway-env 1.3 turns a target speed of 0 into -0.01, and raises a negative number to a fractional power."""

from nanbench import Command, Scenario, Upstream, Variant, folk_remedies

FIX = "https://github.com/Farama-Foundation/HighwayEnv/commit/6edea903dd5e86ec76f1360ab23c64b0ddaeb52e"
PACKAGES = (
    "highway-env==1.3",
    "gym==0.17.3",
    "matplotlib==3.7.5",
    "numpy==1.23.5",
    "pandas==1.5.3",
    "pygame==2.6.1",
    "pytz==2026.6",
    "stable-baselines3==1.5.0",
)

SCENARIO = Scenario(
    title="A driver model that is told to stand still",
    symptom="numpy warns of an invalid value in `power`, and then the collision test dies of a TypeError about None.",
    source="HighwayEnv commit 6edea90",
    source_url=FIX,
    upstream=Upstream(
        confirmed="The maintainer's commit keeps the target speed positive.",
        ours="We chose the agent. The environment is a built-in one, with its default settings.",
        links={"The fix": FIX},
    ),
    config=Command("python train.py --seed {seed} --device {device}", packages=PACKAGES),
    fault_lines=("highway_env/utils.py:33", "highway_env/vehicle/behavior.py:146"),
    fix_lines=("highway_env/utils.py:42", "highway_env/vehicle/behavior.py:146"),
    variants=(Variant("upgrade", "fix", "Upgrade to 1.4", {"packages": ("highway-env==1.4",)}), *folk_remedies()),
)
