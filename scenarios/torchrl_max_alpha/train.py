"""TorchRL's SAC, with a cap on its temperature, brings four joints to zero in small steps."""

import argparse

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, NormalParamExtractor, TensorDictModule
from torchrl.data import Bounded, LazyTensorStorage, ReplayBuffer
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate

JOINTS, ARMS, STEP, HORIZON = 4, 16, 0.1, 20

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

torch.manual_seed(args.seed)
device = args.device
network = torch.nn.Sequential(MLP(JOINTS, 2 * JOINTS, num_cells=[32, 32], device=device), NormalParamExtractor())
actor = ProbabilisticActor(
    TensorDictModule(network, ["observation"], ["loc", "scale"]),
    ["loc", "scale"],
    spec=Bounded(-STEP, STEP, (JOINTS,), device=device),
    default_interaction_type=InteractionType.RANDOM,
    distribution_class=TanhNormal,
    distribution_kwargs={"low": -STEP, "high": STEP},
)
critic = MLP(2 * JOINTS, 1, num_cells=[64, 64], activation_class=torch.nn.ReLU, device=device)
sac = SACLoss(actor, ValueOperator(critic, ["observation", "action"]), alpha_init=0.01, max_alpha=0.02)
sac.make_value_estimator(gamma=0.8)
targets = SoftUpdate(sac, tau=0.05)
weights = [weight for name, weight in sac.named_parameters() if name != "log_alpha"]
optimizer = torch.optim.Adam(weights, lr=3e-3)
optimizer.add_param_group({"params": [sac.log_alpha], "lr": 0.2})
buffer = ReplayBuffer(storage=LazyTensorStorage(10_000, device=device), batch_size=64)
never = torch.zeros(ARMS, 1, dtype=torch.bool, device=device)

for _ in range(13):
    angles, total = 2 * torch.rand(ARMS, JOINTS, device=device) - 1, 0.0
    for _ in range(HORIZON):
        with torch.no_grad():
            step = actor(TensorDict({"observation": angles}, [ARMS])).select("observation", "action")
        angles = (angles + step["action"]).clamp(-1, 1)
        reward = -angles.abs().sum(-1, keepdim=True)
        step["next"] = {"observation": angles, "reward": reward, "done": never, "terminated": never}
        buffer.extend(step)
        total += reward.mean().item()
    print("score:", total)
    for _ in range(50):
        losses = sac(buffer.sample())
        loss = losses["loss_actor"] + losses["loss_qvalue"] + losses["loss_alpha"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        targets.step()
