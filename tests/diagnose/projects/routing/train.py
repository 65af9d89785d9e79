# Demands read from a file are not divided by the capacity, so every node is masked and log_softmax of an all -inf row
# is NaN.
# kind: data
# report: https://github.com/ai4co/rl4co/issues/137

import argparse

import torch
from model import AttentionPolicy
from problem import generate, read_instance


def reinforce(policy, opt, coords, demand, samples):
    cost, log_likelihood = policy(coords.repeat_interleave(samples, 0), demand.repeat_interleave(samples, 0))
    cost = cost.view(-1, samples)
    advantage = cost - cost.mean(1, keepdim=True)
    loss = (advantage.flatten() * log_likelihood).mean()
    opt.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
    opt.step()
    return cost.mean().item()


def main():
    p = argparse.ArgumentParser()
    p.add_argument("--pretrain_steps", type=int, default=60)
    p.add_argument("--finetune_steps", type=int, default=30)
    p.add_argument("--instance", default="depot_north.txt")
    p.add_argument("--lr", type=float, default=1e-3)
    opts = p.parse_args()
    torch.manual_seed(1234)
    policy = AttentionPolicy()
    opt = torch.optim.Adam(policy.parameters(), opts.lr)
    for step in range(opts.pretrain_steps):
        cost = reinforce(policy, opt, *generate(8, 10), samples=4)
        if step % 10 == 0:
            print(f"pretrain {step}: {cost:.3f}")
    torch.save(policy.state_dict(), "pretrained.pt")
    coords, demand = read_instance(opts.instance)
    for step in range(opts.finetune_steps):
        cost = reinforce(policy, opt, coords, demand, samples=16)
        if step % 10 == 0:
            print(f"finetune {step}: {cost:.3f}")


if __name__ == "__main__":
    main()
