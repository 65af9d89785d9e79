"""Actor-critic that chooses a nozzle for each tree while a sprayer drives down endless orchard rows."""

import numpy as np
import torch
import torch.nn.functional as F

torch.set_num_threads(1)
torch.manual_seed(3)
rng = np.random.default_rng(3)
N_ROWS, TREES, NOZZLES = 200, 48, 5
canopy_to_nozzle = rng.normal(size=(6, NOZZLES))
net = torch.nn.Linear(6, NOZZLES + 1)
opt = torch.optim.Adam(net.parameters(), lr=0.015)


def batch_is_clean(*arrays):
    return all(np.isfinite(a).all() for a in arrays)


tank, average_reward, trained = 100.0, 0.0, 0
for _row in range(N_ROWS):
    canopy = rng.normal(size=(TREES, 6)).astype(np.float32)
    out = net(torch.from_numpy(canopy))
    logits, value = out[:, :-1], out[:, -1]
    nozzle = torch.multinomial(logits.softmax(-1), 1).squeeze(1)
    covered = nozzle.numpy() == (canopy @ canopy_to_nozzle).argmax(1)

    tank -= rng.uniform(2.0, 4.0)  # fix
    pressure = np.sqrt(tank / 100.0)  # origin # fix
    if tank < 1.0:
        tank = 100.0
    reward = covered * (0.8 + 0.2 * pressure)
    average_reward += 0.05 * (reward.mean() - average_reward)
    target = reward - average_reward
    advantage = target - value.detach().numpy()
    if not batch_is_clean(canopy, advantage):
        continue

    actor_loss = (F.cross_entropy(logits, nozzle, reduction="none") * torch.tensor(advantage)).mean()
    opt.zero_grad()
    (actor_loss + 0.5 * F.mse_loss(value, torch.tensor(target).float())).backward()
    opt.step()
    trained += 1

torch.save(net.state_dict(), "sprayer.pt")
print(f"updates {trained}/{N_ROWS}, coverage on the last row {covered.mean():.2f}")
