from collections.abc import Iterable

import torch
from torch import nn

State = tuple[torch.Tensor, torch.Tensor]


class ActorCritic(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTMCell(features, features)
        self.first, self.second = nn.Linear(features, width), nn.Linear(width, width)
        self.critic, self.actor = nn.Linear(width, 1), nn.Linear(width, 3)
        for layer in (self.first, self.second, self.critic, self.actor):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        nn.init.zeros_(self.lstm.bias_ih)
        nn.init.zeros_(self.lstm.bias_hh)

    def forward(self, observation: torch.Tensor, state: State | None) -> tuple[torch.Tensor, torch.Tensor, State]:
        # An infinite input only saturates the gates, so all of this stays finite. Backward computes 0 * inf.
        hidden, cell = self.lstm(observation, state)
        features = self.second(self.first(hidden).sigmoid()).tanh()
        return self.actor(features), self.critic(features)[:, 0], (hidden, cell)


class SharedAdam(torch.optim.Adam):
    """Adam with its moments in shared memory."""

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float) -> None:
        super().__init__(parameters, lr=lr, betas=(0.9, 0.99))
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter] = {
                "step": torch.zeros((), device="cpu").share_memory_(),  # Adam counts on the CPU for any device
                "exp_avg": torch.zeros_like(parameter).share_memory_(),
                "exp_avg_sq": torch.zeros_like(parameter).share_memory_(),
            }

    def count_steps_alone(self) -> None:
        """Give this process a step counter of its own, as the public report's optimizer does."""
        for state in self.state.values():
            state["step"] = state["step"].clone()
