"""An episode length of 16k+1 leaves a last minibatch of one sample, whose unbiased std is NaN.

After the mechanism in https://github.com/DLR-RM/stable-baselines3/issues/325
"""

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(1)
env = gym.make("CartPole-v1")
actor = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
critic = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 1))
opt = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=1e-3)
best_return = torch.tensor(float("-inf"))

for episode in range(40):
    obs, _ = env.reset(seed=episode)
    states, actions, logps, done = [], [], [], False
    while not done:
        state = torch.as_tensor(obs)
        with torch.no_grad():
            dist = Categorical(logits=actor(state))
            action = dist.sample()
        obs, _, terminated, truncated, _ = env.step(action.item())
        states.append(state)
        actions.append(action)
        logps.append(dist.log_prob(action))
        done = terminated or truncated
    states, actions, logps = map(torch.stack, (states, actions, logps))
    returns = (1 - 0.95 ** torch.arange(len(states), 0, -1)) / 0.05
    advantages = returns - critic(states).squeeze(-1).detach()
    for idx in torch.randperm(len(states)).split(16):
        adv = advantages[idx]
        adv = (adv - adv.mean()) / (adv.std() + 1e-8)  # origin: std forward variance
        ratio = (Categorical(logits=actor(states[idx])).log_prob(actions[idx]) - logps[idx]).exp()
        policy_loss = -torch.min(ratio * adv, ratio.clamp(0.8, 1.2) * adv).mean()
        value_loss = (critic(states[idx]).squeeze(-1) - returns[idx]).pow(2).mean()
        loss = policy_loss + 0.5 * value_loss
        opt.zero_grad()
        loss.backward()
        opt.step()
    best_return = torch.maximum(best_return, torch.tensor(float(len(states))))
    print(f"episode {episode} length {len(states)} best {best_return.item():.0f}")
