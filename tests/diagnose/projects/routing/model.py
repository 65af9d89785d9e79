import math

import torch
import torch.nn as nn
from problem import RouteState


class AttentionPolicy(nn.Module):
    def __init__(self, dim=32):
        super().__init__()
        self.embed = nn.Linear(3, dim)
        self.encoder = nn.TransformerEncoderLayer(dim, 4, 64, dropout=0.0, batch_first=True)
        self.query = nn.Linear(2 * dim + 1, dim)
        self.key = nn.Linear(dim, dim, bias=False)

    def forward(self, coords, demand):
        nodes = self.encoder(self.embed(torch.cat([coords, demand[..., None]], -1)))
        keys, graph = self.key(nodes), nodes.mean(1)
        state, log_likelihood = RouteState(coords, demand), 0.0
        while not state.finished().all():
            context = torch.cat([graph, nodes[state.rows, state.node], 1 - state.load[:, None]], -1)
            scores = (keys @ self.query(context)[..., None]).squeeze(-1) / math.sqrt(keys.size(-1))
            scores = (10 * torch.tanh(scores)).masked_fill(state.blocked(), -math.inf)
            log_p = torch.log_softmax(scores, -1)  # origin
            choice = log_p.exp().multinomial(1).squeeze(1)
            log_likelihood = log_likelihood + log_p[state.rows, choice]
            state.move(choice)
        return state.length, log_likelihood
