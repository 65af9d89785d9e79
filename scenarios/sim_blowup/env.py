from pathlib import Path

import mujoco
import numpy as np
import torch

from nanbench.adapters.rsl_rl import Task

from .config import Config

ENVS, ACTION_SECONDS, GOAL_SPEED = 32, 0.2, 40.0


class Whirl(Task):
    """An arm of two links, rewarded for spinning its hub at the goal speed. A non-finite state ends an episode."""

    def __init__(self, config: Config, seed: int, device: torch.device) -> None:
        super().__init__(ENVS, num_actions=2, episode_length=50, device=device)
        self.config, self.rng = config, np.random.default_rng(seed)
        self.model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("arm.xml")))
        self.model.opt.timestep = config.time_step
        self.arms = [mujoco.MjData(self.model) for _ in range(ENVS)]

    def restart(self, which: torch.Tensor) -> None:
        for index in which.nonzero().flatten().tolist():
            mujoco.mj_resetData(self.model, self.arms[index])
            self.arms[index].qpos[:] = self.rng.uniform(-1, 1, 2)

    def state(self) -> torch.Tensor:
        """Returns the hub's and the elbow's angles, and then their speeds."""
        rows = np.array([(*arm.qpos, *arm.qvel) for arm in self.arms])
        return torch.as_tensor(rows, dtype=torch.float32, device=self.device)

    def observe(self) -> torch.Tensor:
        state = self.state()
        elbow, speeds = state[:, 1:2], state[:, 2:]
        return torch.cat([elbow.sin(), elbow.cos(), (speeds / 20).clamp(-5, 5)], dim=1)

    def advance(self, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        substeps = round(ACTION_SECONDS / self.config.time_step)
        for arm, torques in zip(self.arms, actions.cpu().numpy(), strict=True):
            arm.ctrl[:] = torques
            # THE FIX: twice as many, with half the time step
            mujoco.mj_step(self.model, arm, substeps)  # THE FAULT: these steps are too long for a fast arm
        state = self.state()
        broken = ~state.isfinite().all(dim=1)
        rewards = torch.exp(-2 * (state[:, 2] / GOAL_SPEED - 1).square())
        if self.config.broken_reward == "zeroed":
            rewards = rewards.nan_to_num(0.0)
        elif self.config.broken_reward == "multiplied":
            rewards = rewards * ~broken
        return rewards, broken
