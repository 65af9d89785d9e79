"""REINFORCE learns to keep its lane on a highway-env road that is drawn through waypoints."""

import argparse

import torch
from highway_env.envs.common.abstract import AbstractEnv
from highway_env.road.lane import PolyLaneFixedWidth
from highway_env.road.road import Road, RoadNetwork

EPISODES = 4
SETTINGS = {
    "observation": {
        "type": "Kinematics",
        "features": ["lat_off", "ang_off"],
        "vehicles_count": 1,
        "absolute": True,
        "normalize": False,
    },
    "action": {"type": "ContinuousAction", "longitudinal": False},
    "simulation_frequency": 4,
    "policy_frequency": 4,
}


class Waypoints(AbstractEnv):
    def _reset(self) -> None:
        network = RoadNetwork()
        network.add_lane("a", "b", PolyLaneFixedWidth([(0, 0), (8, 0), (32, 7), (40, 7)], width=5))
        self.road = Road(network, np_random=self.np_random)
        self.vehicle = self.action_type.vehicle_class(self.road, [1, self.np_random.uniform(-1, 1)], speed=10)
        self.road.vehicles.append(self.vehicle)

    def _reward(self, action: object) -> float:
        return float(1 / (1 + self.vehicle.lane_offset[1] ** 2))

    def _is_terminated(self) -> bool:
        return not self.vehicle.on_road

    def _is_truncated(self) -> bool:
        return bool(self.time >= 4.5)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

torch.manual_seed(args.seed)
env = Waypoints(SETTINGS)
env.reset(seed=args.seed)
policy = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)).to(args.device)
optimizer = torch.optim.Adam(policy.parameters(), lr=1e-2)
for _ in range(24):
    log_probs, returns = [], []
    for _ in range(EPISODES):
        observation, _ = env.reset()
        rewards, is_over = [], False
        while not is_over:
            mean = 0.2 * policy(torch.as_tensor(observation[0], device=args.device))
            steering = torch.distributions.Normal(mean, 0.15)
            action = steering.sample()
            observation, reward, terminated, truncated, _ = env.step(action.cpu().numpy())
            log_probs.append(steering.log_prob(action))
            rewards.append(reward)
            is_over = terminated or truncated
        returns += [sum(each * 0.8**k for k, each in enumerate(rewards[start:])) for start in range(len(rewards))]
    outcomes = torch.tensor(returns, device=args.device)
    loss = -(torch.cat(log_probs) * (outcomes - outcomes.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
