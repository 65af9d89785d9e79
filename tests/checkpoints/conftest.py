import pytest
import torch
from torch import nn

from nanbench.checkpoints import inspect_checkpoint


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))


@pytest.fixture
def optimizer(model):
    adam = torch.optim.Adam(model.parameters())
    model(torch.randn(5, 3)).square().sum().backward()
    adam.step()
    return adam


@pytest.fixture
def saved(tmp_path):
    """Writes a value with torch.save and returns the path."""

    def save(value, name="model.pt", **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(value, path, **options)
        return path

    return save


@pytest.fixture
def kinds():
    """The kind of each finding in a checkpoint, by name."""
    return lambda path, **options: {
        finding.name: finding.kind for finding in inspect_checkpoint(path, **options).findings
    }
