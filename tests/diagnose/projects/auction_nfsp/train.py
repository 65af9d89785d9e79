# Unscaled budgets of about 1000 saturate the softmax, and log() of a probability of exactly 0 gives -inf.
# kind: local
# report: https://github.com/quantumiracle/MARS/issues/1

import csv
import random
from pathlib import Path

import torch
from agent import NFSPAgent
from game import BiddingGame

cfg = {"width": 64, "lr": 1e-3, "batch": 32, "gamma": 0.99, "eta": 0.2, "episodes": 150, "seed": 4}


def main():
    random.seed(cfg["seed"])
    torch.manual_seed(cfg["seed"])
    game = BiddingGame(cfg["seed"])
    agents = [NFSPAgent(game.obs_dim, game.n_actions, cfg) for _ in range(2)]
    with Path("progress.csv").open("w", newline="") as f:
        log = csv.writer(f)
        log.writerow(["episode", "player", "q_loss", "sl_loss"])
        for episode in range(cfg["episodes"]):
            epsilon = max(0.05, 1 - episode / 100)
            modes = [random.random() < cfg["eta"] for _ in agents]
            views, done = game.reset(), False
            while not done:
                actions = [ag.act(v, m, epsilon) for ag, v, m in zip(agents, views, modes, strict=False)]
                nxt, rewards, done = game.step(actions)
                for p, ag in enumerate(agents):
                    ag.replay.append((views[p], actions[p], rewards[p], nxt[p], done))
                views = nxt
            for p, ag in enumerate(agents):
                for _ in range(3):
                    losses = ag.learn()
                if losses:
                    log.writerow([episode, p, *losses])
                if episode % 10 == 0:
                    ag.q_target.load_state_dict(ag.q.state_dict())
                    print(episode, p, losses)


if __name__ == "__main__":
    main()
