# The micro batch is larger than the mini batch, so the integer accumulation count is 0 and the loss is divided by it.
# kind: config
# report: https://github.com/verl-project/verl/issues/405

import copy
from pathlib import Path

import torch
import yaml
from actor import Actor, token_log_probs
from model import TinyLM


@torch.no_grad()
def generate(model, ids, n_tokens, temperature):
    for _ in range(n_tokens):
        probs = (model(ids)[:, -1] / temperature).softmax(-1)
        ids = torch.cat([ids, probs.multinomial(1)], dim=1)
    return ids


def main():
    cfg = yaml.safe_load(Path("config.yaml").read_text())
    torch.manual_seed(cfg["seed"])
    group, length = cfg["rollout"]["n"], cfg["data"]["prompt_len"]
    model = TinyLM(vocab=6)
    reference = copy.deepcopy(model).requires_grad_(False)
    actor = Actor(model, cfg["actor"], group)
    for step in range(cfg["trainer"]["steps"]):
        prompts = torch.randint(0, 6, (cfg["data"]["prompts_per_step"], length)).repeat_interleave(group, 0)
        ids = generate(model, prompts, length, cfg["rollout"]["temperature"])
        score = (ids[:, length:] == prompts.sort(1).values).float().mean(1).view(-1, group)
        adv = (score - score.mean(1, keepdim=True)) / (score.std(1, keepdim=True) + 1e-6)
        with torch.no_grad():
            batch = {
                "ids": ids,
                "adv": adv.flatten(),
                "old_logp": token_log_probs(model, ids, length),
                "ref_logp": token_log_probs(reference, ids, length),
            }
        print(f"step:{step} score:{score.mean():.3f}", actor.update(batch))


if __name__ == "__main__":
    main()
