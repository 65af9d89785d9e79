import os
import zlib
from math import nan

import numpy as np
import pytest
import torch

from nanbench.checkpoints import inspect_checkpoint
from nanbench.errors import InputError


class Call:
    def __init__(self, function, *arguments):
        self.reduced = (function, arguments)

    def __reduce__(self):
        return self.reduced


class Compressed:
    def __init__(self, values):
        self.weight = values

    def __getstate__(self):
        return zlib.compress(self.weight.tobytes())

    def __setstate__(self, state):
        self.weight = np.frombuffer(zlib.decompress(state))


@pytest.fixture
def hidden():
    return Compressed(np.append(np.random.default_rng(0).random(200), nan))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("in_object_array", [True, False])
def test_a_payload_runs_only_with_trust(zipped, in_object_array, saved, tmp_path):
    marker = tmp_path / "ran"
    payload = Call(os.mkdir, str(marker))
    value = {"w": torch.tensor([nan]), "extra": np.array([payload]) if in_object_array else payload}
    path = saved(value, _use_new_zipfile_serialization=zipped)
    checkpoint = inspect_checkpoint(path)
    assert checkpoint.poisoned
    assert "did not call posix.mkdir" in checkpoint.findings[-1].detail
    assert not marker.exists()
    assert inspect_checkpoint(path, trust=True).poisoned
    assert marker.exists()


def test_a_file_of_nothing_but_a_payload_is_refused(saved, tmp_path):
    with pytest.raises(InputError, match="--trust"):
        inspect_checkpoint(saved(Call(os.mkdir, str(tmp_path / "ran"))))
    assert not (tmp_path / "ran").exists()


def test_opaque_data_is_not_called_clean_and_trust_reaches_it(hidden, model, optimizer, saved, kinds):
    records = np.array([(1, nan)], dtype=[("a", int), ("w", float)])
    path = saved({"model": model, "optimizer": optimizer, "layer": hidden, "table": records})
    assert inspect_checkpoint(path).verdict == "partly read"
    assert kinds(path) == {"layer": "unread", "table": "unread"}
    assert kinds(path, trust=True) == {"layer.weight": "poisoned", "table.w": "poisoned"}


def test_trust_falls_back_when_a_class_is_missing(hidden, saved, monkeypatch):
    path = saved({"w": torch.tensor([nan]), "layer": hidden})
    monkeypatch.delitem(globals(), "Compressed")
    checkpoint = inspect_checkpoint(path, trust=True)
    assert checkpoint.poisoned
    assert "loading it failed" in checkpoint.findings[-1].detail
