import json
import os
import pickle
import zipfile
from math import nan

import pytest
import safetensors.torch
import torch

from nanbench.checkpoints import inspect_checkpoint
from nanbench.errors import InputError


def safetensors_with(header):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(8)


def described(shape, offsets):
    return safetensors_with({"w": {"dtype": "F32", "shape": shape, "data_offsets": offsets}})


REFUSED = {
    "empty": (b"", "empty"),
    "text": (b"step,loss\n1,nan\n", "not a torch.save"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "no tensors": (pickle.dumps({"a": 1}), "no tensors"),
    "deep lists": (b"\x80\x02" + b"]" * 50_000 + b"a" * 49_999 + b".", "nested"),
    "deep marks": (b"\x80\x02" + b"(" * 50_000, "nested"),
    "deep tuples": (b"\x80\x02)" + b"\x85" * 50_000 + b".", "nested"),
    "deep key": (b"\x80\x02})" + b"\x85" * 200_000 + b"Ns.", "no tensors"),
    "deep rebuilds": (
        b"\x80\x02ctorch._utils\n_rebuild_parameter\nq\0" + b"h\0" * 5000 + b"N" + b"\x85R" * 5001 + b".",
        "nested",
    ),
    "huge memo index": (b"\x80\x02Nr\xff\xff\xff\xff.", "no tensors"),
    "lying length": (b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"), "truncated"),
    "lying header length": (b"\xff\xff\xff\xff\0\0\0\0{}", "header claims"),
    "deep header": (safetensors_with(b'{"a":' * 50_000), "nested"),
    "lying shape": (described([2**40], [0, 8]), "does not match"),
    "lying offsets": (described([4], [0, 16]), "truncated"),
    "negative shape": (described([-1, -2], [0, 8]), "impossible shape"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused(case, tmp_path):
    content, reason = REFUSED[case]
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError) as refusal:
        inspect_checkpoint(tmp_path / "file")
    assert reason in str(refusal.value).removeprefix(str(tmp_path))


@pytest.mark.parametrize("layout", ["zip", "legacy", "safetensors"])
def test_a_file_cut_anywhere_is_refused(layout, model, saved):
    path = saved(model.state_dict(), _use_new_zipfile_serialization=layout == "zip")
    whole = safetensors.torch.save(model.state_dict()) if layout == "safetensors" else path.read_bytes()
    for length in range(len(whole) - 1, 9, -37):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=": truncated"):
            inspect_checkpoint(path)


def test_a_fifo_and_a_missing_file(tmp_path):
    os.mkfifo(tmp_path / "pipe.pt")
    with pytest.raises(InputError, match="not a regular file"):
        inspect_checkpoint(tmp_path / "pipe.pt")
    with pytest.raises(InputError, match="No such file"):
        inspect_checkpoint(tmp_path / "missing.pt")


def test_an_archive_that_expands_enormously(tmp_path):
    archive = zipfile.ZipFile(tmp_path / "model.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("policy.pth", "w") as member:
        for _ in range(600):
            member.write(bytes(2**20))
    with pytest.raises(InputError, match="zip bomb"):
        inspect_checkpoint(tmp_path / "model.zip")


def test_cycles_and_shared_references_are_entered_once(saved):
    value = [torch.tensor([nan])]
    value.append(value)
    for _ in range(100):
        value = [value, value]
    assert len(inspect_checkpoint(saved(value)).findings) == 1


def test_views_that_repeat_a_small_storage(saved):
    (finding,) = inspect_checkpoint(saved(torch.tensor([nan]).expand(2**50))).findings
    assert finding.nan == 2**50
    with pytest.raises(InputError, match="far more values"):
        inspect_checkpoint(saved(torch.ones(4000).as_strided((1000,) * 4, (1,) * 4)))
