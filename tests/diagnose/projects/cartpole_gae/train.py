# An episode one step longer than the horizon leaves a one-sample segment whose std() is NaN.
# kind: local
# report: https://github.com/quantumiracle/Popular-RL-Algorithms/issues/45

import gymnasium as gym
import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.distributions import Categorical

LR, GAMMA, LAM, CLIP = 5e-4, 0.98, 0.95, 0.1
EPOCHS, HORIZON, EPISODES = 3, 64, 120


class PPO(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Linear(4, 128)
        self.pi_head = nn.Linear(128, 2)
        self.v_head = nn.Linear(128, 1)
        self.opt = torch.optim.Adam(self.parameters(), lr=LR)
        self.segment = []

    def pi(self, x):
        return F.softmax(self.pi_head(F.relu(self.trunk(x))), dim=-1)

    def v(self, x):
        return self.v_head(F.relu(self.trunk(x))).squeeze(-1)

    def learn(self):
        s, a, r, s2, old_p, alive = (
            torch.tensor(np.array(c), dtype=torch.float32) for c in zip(*self.segment, strict=False)
        )
        self.segment = []
        for _ in range(EPOCHS):
            with torch.no_grad():
                td_target = r + GAMMA * self.v(s2) * alive
                deltas = (td_target - self.v(s)).tolist()
            gae, acc = [], 0.0
            for d in reversed(deltas):
                acc = d + GAMMA * LAM * acc
                gae.insert(0, acc)
            advantage = torch.tensor(gae)
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-6)  # origin # fix
            ratio = self.pi(s).gather(1, a.long()[:, None]).squeeze(1) / old_p
            clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
            loss = -torch.min(ratio * advantage, clipped * advantage).mean() + F.smooth_l1_loss(self.v(s), td_target)
            self.opt.zero_grad()
            loss.backward()
            self.opt.step()


def main():
    torch.manual_seed(1)
    env, model, scores = gym.make("CartPole-v1"), PPO(), []
    for episode in range(EPISODES):
        s, _ = env.reset(seed=episode)
        done, score = False, 0
        while not done:
            for _ in range(HORIZON):
                with torch.no_grad():
                    prob = model.pi(torch.from_numpy(s))
                a = Categorical(prob).sample().item()
                s2, r, terminated, truncated, _ = env.step(a)
                model.segment.append((s, a, r / 100, s2, prob[a].item(), not terminated))
                s, score, done = s2, score + r, terminated or truncated
                if done:
                    break
            model.learn()  # fix
        scores.append(score)
        if episode % 10 == 9:
            print(f"episode {episode + 1}: average {np.mean(scores[-10:]):.1f}")


if __name__ == "__main__":
    main()
