"""The value is born in a data loader's worker process."""

import numpy as np
import torch
from torch import nn


class Demonstrations(torch.utils.data.Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        distance = np.float32([abs(index - 170)])
        return np.log(distance)  # origin: numpy.log data logarithm


if __name__ == "__main__":
    net = nn.Linear(1, 1)
    opt = torch.optim.Adam(net.parameters())
    for batch in torch.utils.data.DataLoader(Demonstrations(), batch_size=2, num_workers=1):
        opt.zero_grad()
        net(batch).sum().backward()
        opt.step()
