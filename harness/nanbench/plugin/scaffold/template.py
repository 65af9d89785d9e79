"""A bandit whose policy gets so sure that a probability rounds to 0. Replace it with a failure of your own."""

from dataclasses import dataclass

import torch

from nanbench import Claim, Scenario, Trial, Variant

ARMS = 4  # arm k pays k, so a random policy earns 1.5


@dataclass(frozen=True)
class Config:
    budget: int = 300
    lr: float = 0.05
    use_log_softmax: bool = False
    grad_clip: float | None = None


def train(config: Config, trial: Trial) -> None:
    layers = torch.nn.Linear(8, 64), torch.nn.ReLU(), torch.nn.Linear(64, ARMS)
    policy = torch.nn.Sequential(*layers).to(trial.device)
    optimizer = torch.optim.Adam(policy.parameters(), lr=config.lr)
    while trial.running:
        logits = policy(3 * torch.randn(32, 8, device=trial.device))
        if config.use_log_softmax:
            log_probs = logits.log_softmax(-1)  # THE FIX
        else:
            log_probs = logits.softmax(-1).log()  # THE FAULT: softmax can round to 0, whose log is -inf
        arms = torch.multinomial(log_probs.exp(), 1)
        rewards = arms.float()
        loss = -(log_probs.gather(1, arms) * (rewards - rewards.mean())).mean()
        optimizer.zero_grad()
        loss.backward()
        if config.grad_clip is not None:
            torch.nn.utils.clip_grad_norm_(policy.parameters(), config.grad_clip)
        optimizer.step()
        # Loss, gradients, weights and optimizer state are watched for you. These add the rest.
        trial.env_steps(len(rewards), rewards)
        trial.policy_output(log_probs)
        trial.score(rewards.mean().item())


SCENARIO = Scenario(
    title="A policy that takes the log of a softmax",
    symptom="The policy learns, and then every weight turns NaN while the loss is still finite.",
    config=Config(),
    train=train,
    learned_score=2.5,
    variants=(
        Variant("log_softmax", "fix", "Stay in log space", {"use_log_softmax": True}),
        Variant("grad_clip", "fix", "Clip the gradient norm at 1", {"grad_clip": 1.0}, remedy="clip"),
    ),
    claims=(Claim("Clipping gradients fixes it.", lambda evidence: evidence.prevents("grad_clip")),),
)
