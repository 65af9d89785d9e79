"""TorchRL's SAC pushes four carts along a wind that changes at every step, so its best actions are at the bounds."""

import argparse

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, TensorDictModule
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate

CARTS, ENVS = 4, 256


class Policy(torch.nn.Module):
    def __init__(self, device: str) -> None:
        super().__init__()
        self.network = MLP(CARTS, 2 * CARTS, num_cells=[64, 64, 64], activation_class=torch.nn.ReLU, device=device)

    def forward(self, observation: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_std = self.network(observation).chunk(2, dim=-1)
        return mean, log_std.exp()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

torch.manual_seed(args.seed)
device = args.device
actor = ProbabilisticActor(
    TensorDictModule(Policy(device), ["observation"], ["loc", "scale"]),
    ["loc", "scale"],
    distribution_class=TanhNormal,
    default_interaction_type=InteractionType.RANDOM,
)
critic = MLP(2 * CARTS, 1, num_cells=[64, 64], activation_class=torch.nn.ReLU, device=device)
q_value = ValueOperator(critic, ["observation", "action"])
sac = SACLoss(actor, q_value, alpha_init=0.01, fixed_alpha=True, target_entropy=-CARTS)
sac.make_value_estimator(gamma=0.9)
targets = SoftUpdate(sac, tau=0.02)
optimizer = torch.optim.Adam(sac.parameters(), lr=2e-3)
buffer = ReplayBuffer(storage=LazyTensorStorage(10_000, device=device), batch_size=64)
never = torch.zeros(ENVS, 1, dtype=torch.bool, device=device)
wind = torch.randn(ENVS, CARTS, device=device)

for _ in range(16):
    with torch.no_grad():
        step = actor(TensorDict({"observation": wind}, [ENVS])).select("observation", "action")
    reward = (wind * step["action"]).sum(-1, keepdim=True)
    wind = torch.randn(ENVS, CARTS, device=device)
    step["next"] = {"observation": wind, "reward": reward, "done": never, "terminated": never}
    buffer.extend(step)
    print("score:", reward.mean().item())
    for _ in range(25):
        losses = sac(buffer.sample())
        loss = losses["loss_actor"] + losses["loss_qvalue"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        targets.step()
