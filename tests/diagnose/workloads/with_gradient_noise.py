"""Runs the script that it is given with a new error in each gradient's last digit, as a GPU's kernels leave."""

import random
import runpy
import sys

from torch.optim.optimizer import register_optimizer_step_pre_hook

unrepeatable = random.SystemRandom()


def perturb(optimizer, *_):
    gradients = (parameter.grad for group in optimizer.param_groups for parameter in group["params"])
    for gradient in gradients:
        if gradient is not None:
            gradient *= unrepeatable.uniform(1 - 1e-6, 1 + 1e-6)


register_optimizer_step_pre_hook(perturb)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
