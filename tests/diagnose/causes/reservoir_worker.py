"""Control a reservoir gate with the simulator in a worker process."""

# kind: carried
# fault: root
import multiprocessing as mp

import numpy as np
import torch


def worker(conn):
    rng = np.random.default_rng(23)
    level, day = np.full(8, 4.0), 0
    while (gate := conn.recv()) is not None:
        day += 1
        inflow = max(0.0, 0.3 - day / 600) * rng.random(8)
        level = level + inflow - 0.05 * gate - 0.03
        power = gate * np.sqrt(level)  # fix
        level = np.minimum(level, 5.0)
        conn.send((level, power))


def main():
    torch.manual_seed(23)
    ours, theirs = mp.Pipe()
    proc = mp.get_context("fork").Process(target=worker, args=(theirs,), daemon=True)
    proc.start()
    net = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    opt = torch.optim.Adam(net.parameters(), lr=3e-3)
    level = np.full(8, 4.0)
    for step in range(400):
        dist = torch.distributions.Bernoulli(logits=net(torch.tensor(level).float()[:, None])[:, 0])
        gate = dist.sample()
        ours.send(gate.numpy())
        level, power = ours.recv()
        reward = torch.tensor(power).float()
        loss = -(dist.log_prob(gate) * (reward - reward.mean())).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        if step % 50 == 0:
            print(step, "power", reward.mean().item())
    ours.send(None)
    proc.join()


if __name__ == "__main__":
    main()
