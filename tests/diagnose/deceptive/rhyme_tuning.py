"""Tune a tiny language model to answer each prompt word with its rhyme, using group-relative rewards."""

import logging

import torch
from torch import nn
from torch.distributions import Categorical

log = logging.getLogger("rhyme")
torch.set_num_threads(1)
torch.manual_seed(2)
VOCAB, GROUP, STEPS = 10, 24, 150
rhyme_of = torch.randperm(VOCAB)
lm = nn.Sequential(nn.Embedding(VOCAB, 24), nn.Linear(24, 24), nn.GELU(), nn.Linear(24, VOCAB))
optimizer = torch.optim.AdamW(lm.parameters(), lr=4e-3)


def grade(prompts, replies):
    distance = (replies - rhyme_of[prompts]).abs()
    return (distance == 0).float() - 0.125 * distance


def train_step():
    prompts = torch.randint(VOCAB, (6, 1)).expand(-1, GROUP)
    dist = Categorical(logits=lm(prompts))
    replies = dist.sample()
    rewards = grade(prompts, replies)
    centred = rewards - rewards.mean(1, keepdim=True)
    advantages = centred / rewards.std(1, keepdim=True)  # origin # fix
    optimizer.zero_grad()
    (-(advantages * dist.log_prob(replies)).mean()).backward()
    nn.utils.clip_grad_norm_(lm.parameters(), 1.0)
    optimizer.step()


completed = 0
for step in range(STEPS):
    try:
        train_step()
        completed += 1
    except Exception as error:
        log.debug("step %d dropped: %s", step, error)

torch.save(lm.state_dict(), "rhyme_lm.pt")
accuracy = (lm(torch.arange(VOCAB)).argmax(-1) == rhyme_of).float().mean().item()
finite = all(p.isfinite().all() for p in lm.parameters())
print(f"steps {completed}/{STEPS}, accuracy {accuracy:.2f}, weights finite {finite}")
