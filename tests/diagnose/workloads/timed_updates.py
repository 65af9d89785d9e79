"""Times healthy updates of a small network and of a deep, wide one, on the device that it is given."""

import hashlib
import json
import sys
import time

import torch
from torch import nn

device = torch.device(sys.argv[1])
# Layers, width, batch and updates. A CPU would take minutes over the GPU's wide one.
SIZES = {"small": (3, 64, 64, 1000), "wide": (24, 1024, 1024, 200) if device.type == "cuda" else (24, 64, 64, 100)}
WARM_UP = 10


def now():
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def train(layers, width, batch, updates):
    torch.manual_seed(0)
    net = nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(width, width), nn.Tanh()))).to(device)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-4)
    for update in range(WARM_UP + updates):
        if update == WARM_UP:
            began = now()
        inputs = torch.randn(batch, width, device=device)
        loss = (net(inputs) - inputs).square().mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
    seconds = now() - began
    weights = b"".join(parameter.detach().cpu().numpy().tobytes() for parameter in net.parameters())
    return {"seconds": seconds, "weights": hashlib.sha256(weights).hexdigest()}


print("timed:", json.dumps({name: train(*size) for name, size in SIZES.items()}))
