"""Lightning accumulates four batches in bfloat16, where a squashed action reaches exactly 1."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader


class Policy(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 2))

    def training_step(self, states, _):
        action = self.body(states).tanh()
        correction = torch.log1p(-action.square())  # origin: log1p forward logarithm
        return -(action + 1e-4 * correction).float().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


lightning.seed_everything(1)
quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
trainer = lightning.Trainer(
    max_epochs=20, accelerator="cpu", precision="bf16-mixed", accumulate_grad_batches=4, **quiet
)
trainer.fit(Policy(), DataLoader(torch.randn(256, 3), batch_size=8, shuffle=True))
