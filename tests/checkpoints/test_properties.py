import io
import pickle
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nanbench.checkpoints import inspect_checkpoint, output, survey_paths
from nanbench.checkpoints.judge import scan
from nanbench.checkpoints.read import dtypes
from nanbench.checkpoints.read.pickles import read_pickle
from nanbench.checkpoints.read.tree import Node
from nanbench.checkpoints.read.workspace import Region, Workspace

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
plain_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=9),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=12,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "file"


@pytest.fixture(scope="module")
def samples():
    layer = torch.nn.Linear(2, 2)
    adam = torch.optim.Adam(layer.parameters())
    layer(torch.ones(2)).sum().backward()
    adam.step()
    value = {"module": layer, "adam": adam.state_dict(), "array": np.ones(3)}
    files = [safetensors.torch.save(layer.state_dict()), pickle.dumps(value)]
    for zipped in (True, False):
        buffer = io.BytesIO()
        torch.save(value, buffer, _use_new_zipfile_serialization=zipped)
        files.append(buffer.getvalue())
    return files


def built(value):
    if isinstance(value, Node):
        return {key: built(item) for key, item in value.pairs}
    return type(value)(map(built, value)) if isinstance(value, list | tuple) else value


@settings(quick, max_examples=50)
@given(value=plain_values, protocol=st.integers(0, 5))
def test_the_reader_agrees_with_pickle(value, protocol):
    result, rest = read_pickle(Region.of(pickle.dumps(value, protocol) + b"after"), Workspace())
    assert (built(result), rest.read()) == (value, b"after")


@quick
@given(
    axes=st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6)), max_size=3),
    offset=st.integers(0, 5),
    dtype=st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    chunk=st.integers(1, 40),
)
def test_counts_agree_with_torch_for_any_view_and_chunk_size(path, axes, offset, dtype, chunk):
    storage = torch.arange(64).to(dtype)
    storage[::5], storage[1::7], storage[2::9] = torch.nan, torch.inf, -torch.inf
    view = storage.as_strided([size for size, _ in axes], [stride for _, stride in axes], offset)
    torch.save({"weight": view}, path)
    with mock.patch.object(scan, "_CHUNK", chunk):
        found = [(f.nan, f.posinf, f.neginf, f.largest) for f in inspect_checkpoint(path).findings]
    finite = view[view.isfinite()].tolist()
    expected = (view.isnan().sum(), view.isposinf().sum(), view.isneginf().sum(), max(finite, default=None))
    assert found == ([] if view.isfinite().all() else [expected])


@pytest.mark.parametrize("name", [name for name in dtypes.BY_NAME if name.startswith("float8")])
def test_every_float8_value_agrees_with_torch(name):
    expected = torch.arange(256, dtype=torch.uint8).view(getattr(torch, name)).float()
    np.testing.assert_array_equal(dtypes.BY_NAME[name].decode(bytes(range(256)), False).ravel(), expected)


@settings(quick, max_examples=300)
@given(which=st.integers(0, 3), random=st.randoms(use_true_random=True))
def test_a_corrupted_file_is_either_reported_or_refused(path, samples, which, random):
    content = bytearray(samples[which])
    for _ in range(random.randint(1, 3)):
        content[random.randrange(len(content))] = random.randrange(256)
    path.write_bytes(content)
    survey = survey_paths([path])
    assert len(survey.checkpoints) + len(survey.unreadable) == 1
    assert output.as_json(survey)
