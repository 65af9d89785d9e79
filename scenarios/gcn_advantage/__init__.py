"""Overflow in advantage standardization, then NaN from a GCN. The faulty line and its fix are in model.py."""

from nanbench import Hazard, Scenario, Variant

from .claims import CLAIMS, EXHIBITS
from .config import Config

SCENARIO = Scenario(
    title="Overflow while standardizing advantages, then NaN from a GCN",
    symptom="numpy warns of an overflow inside RLlib's advantage standardization, "
    "and then the graph layer's output holds NaN, in the learner.",
    source="Ray forum: multi-agent PPO with PyTorch Geometric, on ray 2.2",
    reconstruction=True,
    illustrates="feedback",
    mechanism="network_feedback",
    config=Config(),
    train="train:train",
    random_score="train:random_score",
    learned_score=3.0,
    # The square of 1.8e19 is the largest float32.
    hazard=Hazard("largest embedding", limit=1.8e19, alarm=1e3, log_scale=True),
    variants=(
        Variant("tanh_embedding", "fix", "Put a tanh on the GCN's output", {"bound": "tanh"}, quick=True),
        Variant("layer_norm_features", "fix", "Layer-norm the features that are fed back", {"bound": "layer_norm"}),
        Variant(
            "float64_standardize",
            "fix",
            "Standardize advantages in float64",
            {"float64_standardize": True},
            quick=True,
        ),
        Variant("grad_clip_1", "fix", "Clip the gradient norm at 1", {"grad_clip": 1.0}, "clip", quick=True),
        Variant("lr_1e-3", "fix", "Lower the learning rate to 1e-3", {"lr": 1e-3}, "lower_lr"),
        Variant(
            "skip_bad_updates",
            "fix",
            "Skip updates with non-finite gradients",
            {"skip_bad_updates": True},
            "skip",
        ),
        Variant("symlog_reward", "fix", "Squash rewards with symlog", {"symlog_reward": True}),
        Variant("vf_clip_1", "fix", "Clip the value loss at 1", {"vf_clip": 1.0}),
        Variant(
            "scaled_spill_weight",
            "fix",
            "Scale the spill weight that the GCN reads",
            {"scale_spill_weight": True},
        ),
        Variant("no_feedback", "workaround", "Stop feeding embeddings back", {"feedback": False}),
        Variant(
            "no_clip_call",
            "control",
            "Keep RLlib from calling clip_grad_norm_",
            {"call_clip": False},
            quick=True,
        ),
    ),
    claims=CLAIMS,
    exhibits=EXHIBITS,
    differences=(
        "A later revision of the reporter's code feeds the GCN's output back through a tanh. That the failing "
        "revision had no tanh is our guess.",
        "The environment is a small interval-graph colouring, not a compiler's register allocator.",
        "The report used several rollout workers. Here there are none, unless you pass --set env_runners=2.",
    ),
    speedups=(
        "lr 1e-2 raises the GCN weight's spectral radius in tens of iterations, where the report took about 2,000.",
        "Batch 512 from 8 environments, with 4 epochs, makes iterations short.",
        "gamma 0.9, and value heads that do not train the shared layers, let a cured run learn within the budget.",
    ),
    requires=("ray", "torch-geometric"),
)
