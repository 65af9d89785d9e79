"""Tianshou 0.4.10 divides PPO's advantages by their standard deviation, with no epsilon."""

from nanbench import Command, Scenario, Upstream, Variant, folk_remedies

FIX = "https://github.com/thu-ml/tianshou/pull/780"
PACKAGES = (
    "tianshou==0.4.10",
    "gym==0.23.1",
    "gym-notices==0.0.8",
    "h5py==3.16.0",
    "llvmlite==0.50.0",
    "numba==0.68.1",
    "tensorboard==2.22.0",
)

SCENARIO = Scenario(
    title="PPO that dies once it has learned",
    symptom="The reward climbs to its maximum, and then the run dies on NaN probabilities.",
    source="Tianshou pull request 780",
    source_url=FIX,
    upstream=Upstream(
        confirmed="The merged fix adds an epsilon to the standard deviation.",
        ours="The trigger is ours: a bandit, in which a converged policy gives every sample the same advantage.",
        links={"The fix": FIX},
    ),
    # Compiling would take longer than the training does.
    config=Command("env NUMBA_DISABLE_JIT=1 python train.py --seed {seed} --device {device}", packages=PACKAGES),
    fault_lines=("tianshou/policy/modelfree/ppo.py:116",),
    fix_lines=("tianshou/policy/modelfree/ppo.py:110",),
    variants=(Variant("upgrade", "fix", "Upgrade to 0.4.11", {"packages": ("tianshou==0.4.11",)}), *folk_remedies()),
)
