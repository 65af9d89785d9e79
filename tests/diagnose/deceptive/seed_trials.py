"""Run UCB crop trials on each soil type and distil the choices into a small advice network."""

import numpy as np
import torch

torch.set_num_threads(1)
torch.manual_seed(14)
rng = np.random.default_rng(14)
SOILS, VARIETIES, SEASONS = 5, 6, 250
true_yield = np.stack([rng.permutation(np.linspace(0.1, 1.0, VARIETIES)) for _ in range(SOILS)])
licensed = rng.random((SOILS, VARIETIES)) < 0.8
plots, harvest = np.zeros((SOILS, VARIETIES)), np.zeros((SOILS, VARIETIES))
soils = np.arange(SOILS)

adviser = torch.nn.Linear(SOILS, VARIETIES)
opt = torch.optim.SGD(adviser.parameters(), lr=0.5)
regret = []
best = np.where(licensed, true_yield, -np.inf).max(1)

for season in range(SEASONS):
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_yield = harvest / plots
        bonus = 0.2 * np.sqrt(np.log(season + 2) / plots)
    index = np.where(licensed, np.nan_to_num(mean_yield) + bonus, -np.inf)
    sown = torch.from_numpy(index).argmax(1)
    plots[soils, sown.numpy()] += 1
    harvest[soils, sown.numpy()] += rng.normal(true_yield[soils, sown.numpy()], 0.1)
    regret.append((best - true_yield[soils, sown.numpy()]).mean())

    opt.zero_grad()
    torch.nn.functional.cross_entropy(adviser(torch.eye(SOILS)), sown).backward()
    opt.step()

np.savez("trial_report.npz", mean_yield=mean_yield, bonus=bonus, plots=plots)
torch.save(adviser.state_dict(), "adviser.pt")
advice = adviser(torch.eye(SOILS)).argmax(1).numpy()
right = (true_yield[soils, advice] == best).sum()
print(f"regret {np.mean(regret[:5]):.2f} -> {np.mean(regret[-50:]):.3f}, best variety advised on {right}/{SOILS} soils")
