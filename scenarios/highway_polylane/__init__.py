"""highway-env 1.10.2 samples the end of a lane twice if its length is a whole number of metres."""

from nanbench import Command, Scenario, Upstream, Variant, folk_remedies

FIX = "https://github.com/Farama-Foundation/HighwayEnv/commit/4a3636454bf4406b75886fbe20f1a3e3ae257145"
PACKAGES = ("highway-env==1.10.2", "pygame==2.6.1")

SCENARIO = Scenario(
    title="A NaN that waits at the end of the road",
    symptom="numpy warns of an invalid division at the first reset. Training goes on until the car first reaches "
    "the end of its lane, and then dies on a NaN mean.",
    source="HighwayEnv commit 4a36364",
    source_url=FIX,
    upstream=Upstream(
        confirmed="The merged commit drops the second sample of the lane's end.",
        ours="The trigger is ours: a road of exactly 41 m, and an observation that holds the angle to the lane. "
        "We read the commit, and not the report that it names.",
        links={"The fix": FIX},
    ),
    config=Command("python train.py --seed {seed} --device {device}", packages=PACKAGES),
    fault_lines=("highway_env/road/spline.py:106",),
    fix_lines=("highway_env/road/spline.py:103",),
    variants=(Variant("upgrade", "fix", "Upgrade to 1.11", {"packages": ("highway-env==1.11",)}), *folk_remedies()),
)
