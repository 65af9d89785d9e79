# With clipped actions and sparse reward the entropy bonus drives an unbounded log_std up until the square in log_prob
# overflows.
# kind: slow
# report: https://github.com/ray-project/ray/issues/7853

import csv
from dataclasses import dataclass
from pathlib import Path

import torch
from env import HoverBatch
from networks import ActorCritic


@dataclass
class Config:
    num_envs: int = 16
    n_steps: int = 8
    updates: int = 500
    lr: float = 7e-4
    gamma: float = 0.97
    value_coef: float = 0.5
    entropy_coef: float = 0.02  # fix
    max_grad_norm: float = 0.5
    seed: int = 5


def train(cfg):
    torch.manual_seed(cfg.seed)
    env = HoverBatch(cfg.num_envs, cfg.seed)
    net = ActorCritic(env.obs_dim, env.act_dim)
    opt = torch.optim.Adam(net.parameters(), lr=cfg.lr)
    obs = torch.from_numpy(env.reset())
    writer = csv.writer(Path("metrics.csv").open("w", newline=""))  # noqa: SIM115
    for update in range(cfg.updates):
        states, actions, rewards, dones = [], [], [], []
        for _ in range(cfg.n_steps):
            with torch.no_grad():
                action = net.distribution(obs).sample()
            nxt, reward, done = env.step(action.numpy())
            states.append(obs), actions.append(action), rewards.append(torch.from_numpy(reward)), dones.append(done)
            obs = torch.from_numpy(nxt)
        ret, returns = net.value(obs).detach(), []
        for reward, done in zip(reversed(rewards), reversed(dones), strict=False):
            ret = reward + cfg.gamma * ret * (1 - done)
            returns.insert(0, ret)
        states, actions, returns = torch.cat(states), torch.cat(actions), torch.cat(returns)
        dist = net.distribution(states)
        advantage = returns - net.value(states)
        policy_loss = -(dist.log_prob(actions).sum(-1) * advantage.detach()).mean()  # origin
        entropy = dist.entropy().sum(-1).mean()
        loss = policy_loss + cfg.value_coef * advantage.pow(2).mean() - cfg.entropy_coef * entropy  # fix
        opt.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), cfg.max_grad_norm)
        opt.step()
        writer.writerow([update, loss.item(), torch.stack(rewards).mean().item()])
        if update % 25 == 0:
            print(f"update {update:4d}  loss {loss.item():8.3f}  return {returns.mean():.3f}")
    torch.save(net.state_dict(), "hover.pt")


if __name__ == "__main__":
    train(Config())
