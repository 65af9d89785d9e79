"""A broken normaliser is known by what the code does with it, whatever it is called."""

import runpy

import pytest

import nanbench

pytestmark = [pytest.mark.xdist_group("torch"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
SCRIPT = """
import numpy as np, torch

class Scaler:
    def __init__(self):
        self.{name} = np.ones({size}, np.float32)

    def scaled(self, x):
        mixed = 0.99 * self.{name} + 0.01 * x * x
        self.{name} = mixed
        return {scaled}

weight, scaler = torch.ones(2, requires_grad=True), Scaler()
optimizer, high = torch.optim.SGD([weight], lr=0.01), np.float32(limits())
for step in range(150):
    x = np.ones({size}, np.float32)
    x[0] = np.float32("{value}") if step == {at} else 1
    inputs = torch.as_tensor(np.nan_to_num(scaler.scaled(x)[:2], posinf=0) / high).clamp(-5, 5)
    optimizer.zero_grad()
    (weight * inputs - 2).square().sum().backward()
    optimizer.step()
"""


def harm_of(folder, name, value, at=10, size=2, scaled="x / np.sqrt(self.{name})"):
    source = SCRIPT.format(name=name, value=value, at=at, size=size, scaled=scaled.format(name=name))
    (folder / "train.py").write_text(source)
    try:
        with nanbench.watch():
            runpy.run_path(str(folder / "train.py"), {"limits": lambda: [1, "inf"]})
    except nanbench.NonFiniteError as error:
        return error.harm.kind, error.harm.tensors
    return None


@pytest.mark.parametrize("name", ["var", "level"])
@pytest.mark.parametrize(("value", "at"), [("1e30", 10), ("1e30", 0), ("nan", 10)])
def test_one_that_divides_is_harm(tmp_path, name, value, at):
    assert harm_of(tmp_path, name, value, at) == ("normaliser", [f"scaler.{name}"])


def test_so_is_one_for_large_images(tmp_path):
    assert harm_of(tmp_path, "level", "1e30", size=3 * 224 * 224) == ("normaliser", ["scaler.level"])


@pytest.mark.parametrize("name", ["var", "level"])
@pytest.mark.parametrize("value", ["1e30", "nan"])
def test_a_statistic_that_divides_nothing_is_none_and_nor_is_an_infinite_bound(tmp_path, name, value):
    assert harm_of(tmp_path, name, value, scaled="np.ones(2)") is None


def test_a_nan_that_divides_only_what_is_logged_is_none(tmp_path):
    assert harm_of(tmp_path, "var", "nan", scaled="print(x / self.{name}) or np.ones(2)") is None
