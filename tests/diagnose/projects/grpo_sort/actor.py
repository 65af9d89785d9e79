import torch


def token_log_probs(model, ids, response_len):
    logits = model(ids[:, :-1])[:, -response_len:]
    return logits.log_softmax(-1).gather(-1, ids[:, -response_len:, None]).squeeze(-1)


class Actor:
    def __init__(self, model, cfg, group_size):
        self.model, self.cfg = model, cfg
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=cfg["lr"])
        self.mini_batch_size = cfg["mini_batch_size"] * group_size
        self.accumulation = self.mini_batch_size // cfg["micro_batch_size"]  # fix

    def _loss(self, batch, rows):
        logp = token_log_probs(self.model, batch["ids"][rows], batch["old_logp"].size(1))
        ratio = (logp - batch["old_logp"][rows]).exp()
        adv, eps = batch["adv"][rows, None], self.cfg["clip_ratio"]
        pg = torch.max(-adv * ratio, -adv * ratio.clamp(1 - eps, 1 + eps)).mean()
        gap = batch["ref_logp"][rows] - logp
        return pg + self.cfg["kl_coef"] * (gap.exp() - gap - 1).mean()

    def update(self, batch):
        metrics = {}
        for mini in torch.arange(len(batch["ids"])).split(self.mini_batch_size):
            self.optimizer.zero_grad()
            for micro in mini.split(self.cfg["micro_batch_size"]):
                policy_loss = self._loss(batch, micro)
                loss = policy_loss / self.accumulation  # origin
                loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.cfg["grad_clip"])
            self.optimizer.step()
            metrics = {"pg_loss": policy_loss.item(), "grad_norm": norm.item()}
        return metrics
