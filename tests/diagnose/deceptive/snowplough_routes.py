"""Q-learning for snowplough junction choices; ships an average of the weights that favours good checkpoints."""

from collections import deque

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

torch.set_num_threads(1)
torch.manual_seed(5)
JUNCTIONS, EXITS, STEPS = 16, 4, 200
snowiest = torch.randint(EXITS, (JUNCTIONS,))
maps = torch.eye(JUNCTIONS)
recent = deque([0.0], maxlen=8)


@torch.no_grad()
def cleared(model):
    return (model(maps).argmax(1) == snowiest).float().mean().item()


def favour_good(averaged, current, _count):
    scores = torch.tensor(list(recent))
    rank = (scores[-1] - scores.min()) / (scores.max() - scores.min())  # origin # fix
    return averaged + (0.1 + 0.4 * rank) * (current - averaged)


def main():
    q = nn.Sequential(nn.Linear(JUNCTIONS, 32), nn.ReLU(), nn.Linear(32, EXITS))
    shipped = AveragedModel(q, avg_fn=favour_good)
    opt = torch.optim.RMSprop(q.parameters(), lr=2e-3)
    for step in range(1, STEPS + 1):
        at = torch.randint(JUNCTIONS, (32,))
        values = q(maps[at])
        turn = torch.where(torch.rand(32) < 0.4, torch.randint(EXITS, (32,)), values.argmax(1))
        loss = nn.functional.smooth_l1_loss(values[torch.arange(32), turn], (turn == snowiest[at]).float())
        opt.zero_grad()
        loss.backward()
        opt.step()
        if step % 5 == 0:
            recent.append(cleared(q))
            shipped.update_parameters(q)
    torch.save(shipped.module.state_dict(), "plough.pt")
    finite = all(p.isfinite().all() for p in shipped.parameters())
    print(f"online score {cleared(q):.2f}, shipped score {cleared(shipped):.2f}, shipped weights finite {finite}")


main()
