"""Register allocation as graph colouring, by two agents that take turns."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from .config import Config

HEAVIEST = 10.0
LONGEST_RANGE = 0.24
# After its features, each node's row has its spill weight, whether it is uncoloured, and its live range.
EXTRA_COLUMNS = 4


def _vector(size: int) -> Box:
    return Box(-np.inf, np.inf, (size,), np.float32)


class Colouring(MultiAgentEnv):
    """Nodes are live ranges, and ranges that overlap cannot share a colour.

    `pick` chooses a node. Its action also carries the GCN's embedding of every node. `paint` then gives the node
    a colour or spills it. Both earn the node's weight if it gets a colour, and lose it if not.
    """

    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__()
        self.config: Config = env_config["config"]
        nodes, size, colours = self.config.nodes, self.config.embedding, self.config.colours
        self.possible_agents = self.agents = ["pick", "paint"]
        self.observation_spaces = {
            "pick": _vector(nodes * (size + EXTRA_COLUMNS)),
            "paint": _vector(size + colours + 2),
        }
        self.action_spaces = {"pick": _vector(1 + nodes * size), "paint": Discrete(colours + 1)}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        nodes, rng = self.config.nodes, self.np_random
        self.start = rng.random(nodes)
        self.end = self.start + LONGEST_RANGE * rng.random(nodes)
        self.weight = HEAVIEST ** rng.random(nodes)
        self.features = rng.normal(size=(nodes, self.config.embedding))
        self.colour = np.full(nodes, -1)
        return {"pick": self._graph()}, {}

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        if "pick" in actions:
            return {"paint": self._pick(actions["pick"])}, {}, {"__all__": False}, {"__all__": False}, {}
        reward = self._paint(int(actions["paint"]))
        done = bool((self.colour >= 0).all())
        observations = {} if done else {"pick": self._graph()}
        return observations, {"pick": reward, "paint": reward}, {"__all__": done}, {"__all__": False}, {}

    def legal_colours(self) -> np.ndarray:
        """The last choice, spilling, always is."""
        overlaps = (self.start < self.end[self.node]) & (self.start[self.node] < self.end)
        taken = self.colour[overlaps].tolist()
        return np.array([*(colour not in taken for colour in range(self.config.colours)), True])

    def _pick(self, action: np.ndarray) -> np.ndarray:
        self.node, embeddings = int(action[0]), action[1:].reshape(self.config.nodes, -1)
        if self.config.feedback:
            self.features = embeddings  # THE LOOP: the GCN will be applied to its own output, once per node
        parts = [embeddings[self.node], [self.weight[self.node] / HEAVIEST], self.legal_colours()]
        return np.concatenate(parts, dtype=np.float32)

    def _paint(self, colour: int) -> float:
        spill = self.config.colours
        self.colour[self.node] = colour if self.legal_colours()[colour] else spill
        gain = self.weight[self.node] * (-1 if self.colour[self.node] == spill else 1)
        return float(np.sign(gain) * np.log1p(abs(gain)) if self.config.symlog_reward else gain / HEAVIEST)

    def _graph(self) -> np.ndarray:
        rows = np.column_stack([self.features, self.weight, self.colour < 0, self.start, self.end])
        return rows.astype(np.float32).ravel()
