"""torch.autograd.detect_anomaly, as one detector among the others."""

from __future__ import annotations

import warnings

import torch


def anomaly_in(losses: list[torch.Tensor], parameters: list[torch.Tensor]) -> str | None:
    """Its message, if any. The check raises, so it gets a backward pass of its own that leaves the gradients alone."""
    learnable = [parameter for parameter in parameters if parameter.requires_grad]
    if not learnable:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with torch.autograd.detect_anomaly():
                ones = [torch.ones_like(loss) for loss in losses]
                torch.autograd.grad(losses, learnable, ones, retain_graph=True, allow_unused=True)
        except RuntimeError as error:
            if "returned nan values" not in str(error):
                raise
            return str(error)
    return None
