"""Once the entropy bonus switches on, probability 0 times log-probability -inf of a masked action is NaN.

After the mechanism in https://github.com/huggingface/trl/pull/7263
"""

import torch
from torch import nn

torch.manual_seed(0)
CARDS, TABLES = 10, 64
policy = nn.Sequential(nn.Linear(2 * CARDS, 64), nn.ReLU(), nn.Linear(64, CARDS))
opt = torch.optim.Adam(policy.parameters(), lr=1e-2)


def deal():
    hand = torch.rand(TABLES, CARDS).argsort(dim=1) < 4
    lead = torch.randint(CARDS, (TABLES,))
    return hand, lead


for it in range(40):
    hand, lead = deal()
    obs = torch.cat([hand, nn.functional.one_hot(lead, CARDS)], dim=1).float()
    logits = policy(obs).masked_fill(~hand, float("-inf"))
    log_probs = torch.log_softmax(logits, dim=-1)
    gumbel = -torch.empty_like(logits).exponential_().log()
    card = (log_probs.detach() + gumbel).argmax(dim=-1)
    reward = (card > lead).float() - 0.05 * card
    chosen = log_probs.gather(1, card[:, None]).squeeze(1)
    loss = -(chosen * (reward - reward.mean())).mean()
    if chosen.mean() > -0.9:
        entropy = -(log_probs.exp() * log_probs).sum(dim=-1)  # origin: mul forward mask
        loss = loss - 0.02 * entropy.mean()
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
    opt.step()
    print(f"iter {it} reward {reward.mean():.3f}")
