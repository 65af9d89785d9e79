"""A short run whose 32 environments each have a process. Arguments: how those start, then optionally the steps."""

import sys

import gymnasium as gym
import psutil
from pairing import wait_for_the_other


def main():
    import torch  # here, so that a spawned environment does not load it

    torch.manual_seed(0)
    policy = torch.nn.Linear(4, 2)
    optimizer = torch.optim.Adam(policy.parameters())
    wait_for_the_other()
    envs = gym.make_vec("CartPole-v1", 32, vectorization_mode="async", vector_kwargs={"context": sys.argv[1]})
    observations, _ = envs.reset(seed=0)
    for _ in range(int(sys.argv[2]) if len(sys.argv) > 2 else 500):
        distribution = torch.distributions.Categorical(logits=policy(torch.as_tensor(observations)))
        actions = distribution.sample()
        observations, _, has_fallen, _, _ = envs.step(actions.numpy())
        optimizer.zero_grad()
        (distribution.log_prob(actions) * torch.as_tensor(has_fallen)).mean().backward()
        optimizer.step()
    processes = [psutil.Process(process.pid) for process in envs.processes]
    print("environments_cpu_seconds", sum(sum(process.cpu_times()[:2]) for process in processes))
    print("environments_memory", sum(process.memory_full_info().pss for process in processes))
    envs.close()


if __name__ == "__main__":
    main()
