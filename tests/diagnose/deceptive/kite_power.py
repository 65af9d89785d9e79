"""Evolution strategies for the steering controller of a power-generating kite."""

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

torch.set_num_threads(1)
torch.manual_seed(6)
torch.set_grad_enabled(False)
SETTINGS = {"generations": 90, "pairs": 12, "sigma": 0.05, "step": 0.008}
rng = np.random.default_rng(6)
wind = torch.randn(40, 3)
sweet_spot = wind.numpy() @ np.array([0.9, -0.7, 0.5])
controller = torch.nn.Linear(3, 1)


def fly(genome):
    vector_to_parameters(torch.tensor(genome, dtype=torch.float32), controller.parameters())
    steer = controller(wind).squeeze(1).numpy()
    power = np.exp(-((steer - sweet_spot) ** 2)).mean()
    line_load = power / 0.9  # fix
    line_angle = np.arcsin(line_load)  # origin # fix
    return power - 0.02 * line_angle


theta = parameters_to_vector(controller.parameters()).numpy().astype(float)
curve = []
for _ in range(SETTINGS["generations"]):
    noise = rng.normal(size=(SETTINGS["pairs"], theta.size))
    gain = np.array([fly(theta + SETTINGS["sigma"] * e) - fly(theta - SETTINGS["sigma"] * e) for e in noise])
    theta += SETTINGS["step"] * (gain / (gain.std() + 1e-8)) @ noise / np.sqrt(len(noise))
    curve.append(fly(theta))

torch.save(controller.state_dict(), "kite.pt")
good = int(np.isfinite(curve).sum())
print(f"good generations {good}/{len(curve)}, fitness {curve[0]:.2f} -> {curve[good - 1]:.2f} -> {curve[-1]:.2f}")
print("weights finite", bool(controller.weight.isfinite().all()))
