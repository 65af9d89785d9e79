"""A tiny real failure, with a variant for each way in which a trial can end."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from nanbench import Claim, Hazard, Scenario, Skip, Variant, drop_nonfinite_gradients


@dataclass(frozen=True)
class Config:
    budget: int = 60
    lr: float = 3.0
    bounded: bool = False
    quirk: str = ""
    pause: float = 0.0


def misbehave(quirk):
    if quirk == "error":
        raise KeyError("<b>missing</b>")
    if quirk == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
    if quirk == "skip":
        raise Skip("not on this machine")
    if quirk == "hang":
        subprocess.run([sys.executable, "-c", "import time; time.sleep(600)"], check=False)
    if quirk == "leak":
        torch.set_default_dtype(torch.float64)
        (Path.home() / "litter").touch()
        Path("litter").touch()
    if quirk == "unseeded":
        torch.seed()


def train(config, trial):
    trial.note("dtype", str(torch.get_default_dtype()))
    misbehave(config.quirk)
    time.sleep(config.pause)
    device = None if config.quirk == "stray" else trial.device
    weight = torch.randn(4, device=trial.device).requires_grad_()
    optimizer = torch.optim.Adam([weight], lr=config.lr)
    while trial.running and not (config.quirk == "quit" and trial.updates == 5):
        log_std = weight.tanh() if config.bounded else weight
        std = log_std.exp()  # origin
        loss = -(std.log() * (1 + 0.1 * torch.rand(4, device=device))).sum()
        if config.quirk == "meddle" and trial.watched:
            torch.rand(1)
        trial.hazard(log_std.max())
        optimizer.zero_grad()
        loss.backward()
        if config.quirk == "guard":
            drop_nonfinite_gradients([weight])
        optimizer.step()
        trial.env_steps(10)
        trial.score(log_std.mean().item())


QUIRKS = ("error", "segfault", "skip", "hang", "leak", "quit", "guard")
SCENARIO = Scenario(
    title="A toy",
    symptom="An exponent grows until it overflows.",
    config=Config(),
    train=train,
    learned_score=0.5,
    hazard=Hazard("log_std", limit=88.7, alarm=40),
    variants=(
        Variant("tanh", "fix", "Bound it", {"bounded": True}, quick=True),
        Variant("slow", "fix", "Lower the learning rate", {"lr": 2.0}, "lower_lr", quick=True),
        *(Variant(quirk, "fix", f"Misbehave: {quirk}", {"quirk": quirk}) for quirk in QUIRKS),
    ),
    claims=(
        Claim("A lower learning rate fixes it.", lambda evidence: evidence.prevents("slow")),
        Claim("A tanh fixes it.", lambda evidence: evidence.prevents("tanh")),
    ),
    aftermath=3,
)
