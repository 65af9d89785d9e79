"""The environment of hexapod_gait.py."""

import torch


class Walker:
    """A batch of six-legged walkers that follow a commanded stride."""

    def __init__(self, count):
        self.count = count
        self.joints = torch.zeros(count, 6)
        self.last_action = torch.zeros(count, 6)
        self.command = torch.randn(count, 6).sign()

    def observe(self):
        return torch.cat([self.joints, self.command, self.last_action], 1)  # fix

    def step(self, action):
        action = action.detach()  # fix
        torque = (action - self.joints).clamp(-1, 1)
        self.joints = (self.joints + 0.2 * torque).clamp(-1.5, 1.5)
        tracking = (self.joints * self.command).mean(1)
        smoothness = (action - self.last_action).square().mean(1)
        self.last_action = action  # fix
        return self.observe(), tracking - 1e-4 * smoothness
