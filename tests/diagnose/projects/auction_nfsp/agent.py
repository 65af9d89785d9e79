import copy
import random
from collections import deque

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F


def mlp(n_in, n_out, width):
    return nn.Sequential(nn.Linear(n_in, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, n_out))


class NFSPAgent:
    def __init__(self, obs_dim, n_actions, cfg):
        self.cfg, self.n_actions = cfg, n_actions
        self.q = mlp(obs_dim, n_actions, cfg["width"])
        self.q_target = copy.deepcopy(self.q)
        self.average = nn.Sequential(mlp(obs_dim, n_actions, cfg["width"]), nn.Softmax(dim=-1))  # fix
        self.q_opt = torch.optim.Adam(self.q.parameters(), cfg["lr"])
        self.avg_opt = torch.optim.Adam(self.average.parameters(), cfg["lr"])
        self.replay, self.reservoir = deque(maxlen=20000), []

    @torch.no_grad()
    def act(self, obs, best_response, epsilon):
        x = torch.from_numpy(obs)
        if not best_response:
            return torch.multinomial(self.average(x), 1).item()
        action = random.randrange(self.n_actions) if random.random() < epsilon else self.q(x).argmax().item()
        self.reservoir.append((obs, action))
        return action

    def _batch(self, store):
        rows = random.sample(store, self.cfg["batch"])
        return [torch.as_tensor(np.array(col)) for col in zip(*rows, strict=False)]

    def learn(self):
        if min(len(self.replay), len(self.reservoir)) < self.cfg["batch"]:
            return None
        s, a, r, s2, done = self._batch(self.replay)
        with torch.no_grad():
            target = r.float() + self.cfg["gamma"] * self.q_target(s2).max(1).values * ~done
        q_loss = F.smooth_l1_loss(self.q(s).gather(1, a[:, None]).squeeze(1), target)
        self.q_opt.zero_grad()
        q_loss.backward()
        self.q_opt.step()

        s, a = self._batch(self.reservoir)
        probs = self.average(s)  # fix
        log_probs = probs.gather(1, a[:, None]).log()  # origin # fix
        sl_loss = -log_probs.mean()
        self.avg_opt.zero_grad()
        sl_loss.backward()
        self.avg_opt.step()
        return q_loss.item(), sl_loss.item()
