import torch

from nanbench.adapters.rsl_rl import Task

ENVS, JOINTS = 128, 4


class Reach(Task):
    """Each joint moves most of the way to its action. The reward is 1 less the mean distance to a goal."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(ENVS, JOINTS, episode_length=20, device=device)
        self.joints = torch.zeros(ENVS, JOINTS, device=device)
        self.goal = torch.zeros(ENVS, JOINTS, device=device)

    def restart(self, which: torch.Tensor) -> None:
        self.joints[which] = 0
        self.goal[which] = 2 * torch.rand(int(which.sum()), JOINTS, device=self.device) - 1

    def observe(self) -> torch.Tensor:
        return torch.cat([self.joints, self.goal], dim=1)

    def advance(self, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        self.joints += 0.8 * (actions - self.joints)
        rewards = 1 - (self.joints - self.goal).abs().mean(dim=1)
        return rewards, torch.zeros_like(rewards, dtype=torch.bool)
