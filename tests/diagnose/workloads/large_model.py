"""A few updates of a language model's policy with 82 million parameters. Arguments: dtype, optimizer, `watched`."""

import contextlib
import sys
import zlib

import torch
from torch import nn

import nanbench


class OwnAdamW(torch.optim.AdamW):
    pass


OPTIMIZERS = {
    "AdamW": lambda weights: torch.optim.AdamW(weights, lr=1e-5, eps=1e-4),
    "fused AdamW": lambda weights: torch.optim.AdamW(weights, lr=1e-5, fused=True),
    "SGD": lambda weights: torch.optim.SGD(weights, lr=1e-5, momentum=0.9),
    "a subclass of AdamW": lambda weights: OwnAdamW(weights, lr=1e-5),
}
DTYPE, OPTIMIZER, MODE = sys.argv[1:]
VOCABULARY, WIDTH = 50_257, 768
torch.manual_seed(0)
torch.set_default_dtype(getattr(torch, DTYPE))
embedding = nn.Embedding(VOCABULARY, WIDTH)
nn.init.normal_(embedding.weight, std=0.02)
layers = [nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, dropout=0.0, batch_first=True) for _ in range(6)]
policy = nn.Sequential(embedding, *layers)
optimizer = OPTIMIZERS[OPTIMIZER](policy.parameters())
with nanbench.watch() if MODE == "watched" else contextlib.nullcontext():
    for _ in range(4):
        tokens = torch.randint(VOCABULARY, (1, 4))
        log_probs = (policy(tokens) @ embedding.weight.T).float().log_softmax(-1)
        loss = -(log_probs.gather(-1, tokens[..., None]) * torch.randn(1, 4, 1)).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimizer.step()
print([zlib.crc32(weight.detach().view(torch.uint8).numpy()) for weight in policy.parameters()])
