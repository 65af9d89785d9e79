# float16 GRPO whose GradScaler skips overflowing steps; NaN as a missing reward under nansum.
# kind: healthy

import torch
from model import TinyLM

GROUP, PROMPTS, LENGTH = 4, 6, 3
torch.manual_seed(0)
model = TinyLM(vocab=8)
opt = torch.optim.AdamW(model.parameters(), lr=2e-3)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22)

for step in range(40):
    ids = torch.randint(0, 8, (PROMPTS, LENGTH)).repeat_interleave(GROUP, 0)
    with torch.no_grad():
        for _ in range(LENGTH):
            logits = model(ids)[:, -1]
            logits = logits.masked_fill(logits < logits.topk(6).values[:, -1:], float("-inf"))
            ids = torch.cat([ids, logits.softmax(-1).multinomial(1)], 1)
    correct = (ids[:, LENGTH] == ids[:, 0]).float()
    style = torch.where(ids[:, -1] == 7, torch.nan, (ids[:, -1] % 2 == 0).float() * 0.2)
    reward = torch.stack([correct, style], 1).nansum(1).view(-1, GROUP)
    adv = ((reward - reward.mean(1, keepdim=True)) / (reward.std(1, keepdim=True) + 1e-4)).flatten()
    with torch.autocast("cpu", dtype=torch.float16):
        logits = model(ids[:, :-1])[:, -LENGTH:]
    logp = logits.float().log_softmax(-1).gather(-1, ids[:, -LENGTH:, None]).squeeze(-1)
    loss = -(logp.mean(1) * adv).mean()
    opt.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(opt)
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(opt)
    scaler.update()
    print(f"step {step} reward {reward.mean():.3f} loss {loss.item():.4f} grad_norm {norm:.3f}")
