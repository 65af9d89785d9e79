import io
import pickle
import zipfile
from collections import deque, namedtuple
from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from nanbench.checkpoints import inspect_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
Pair = namedtuple("Pair", "first second")
LAYOUTS = {
    "zip": {},
    "legacy": {"_use_new_zipfile_serialization": False},
    "protocol 5": {"pickle_protocol": 5},
    "protocol 1": {"pickle_protocol": 1},
}


class Subclass(torch.Tensor):
    pass


def poison(model):
    model[2].weight.data[0, 1] = nan
    return model


@pytest.mark.parametrize("layout", LAYOUTS)
def test_state_dicts_and_whole_modules_give_the_same_names(layout, model, saved, kinds):
    assert inspect_checkpoint(saved(model.state_dict(), **LAYOUTS[layout])).verdict == "clean"
    poison(model)
    for value in (model.state_dict(), model):
        assert kinds(saved({"net": value}, **LAYOUTS[layout])) == {"net.2.weight": "poisoned"}


def test_any_nesting(saved, kinds):
    bad = [torch.tensor([1.0, nan]) for _ in range(5)]
    value = {"a": [(0, {7: bad[0]})], "b": deque([bad[1]]), "c": SimpleNamespace(d=bad[2]), ("e", 1): bad[3]}
    value["f"] = Pair(None, [bad[4]])
    assert set(kinds(saved(value))) == {"a[0][1][7]", "b[0]", "c.d", "e/1", "f[0]"}
    assert kinds(saved(bad[0])) == {"(top level)": "poisoned"}


def test_nesting_as_deep_as_torch_can_save(saved):
    value = torch.tensor([nan])
    for _ in range(200):
        value = {"inner": value}
    assert inspect_checkpoint(saved(value)).poisoned


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8", "<c8"])
@pytest.mark.parametrize("size", [4, 3000])
def test_numpy_values_need_no_trust(protocol, dtype, size, saved):
    array = np.full((size, 2), -2.5, dtype).T
    array[1, 3] = inf
    others = [np.float32(1), np.array(["a"]), np.array([{}], object), np.empty(0), np.random.default_rng(0)]
    value = {"w": array, "others": [*others, np.random.get_state(), torch.get_rng_state()]}
    (finding,) = inspect_checkpoint(saved(value, pickle_protocol=protocol)).findings
    assert (finding.name, finding.nan, finding.posinf, finding.largest) == ("w", 0, 1, 2.5)


@pytest.mark.parametrize(
    "convert",
    [
        lambda tensor: tensor.to_sparse(),
        lambda tensor: tensor.to_sparse_csr(),
        lambda tensor: tensor.as_subclass(Subclass),
        lambda tensor: nn.Parameter(tensor),
        lambda tensor: tensor.to(torch.complex32),
        lambda tensor: tensor.to(torch.complex128),
        lambda tensor: torch.nested.nested_tensor(list(tensor)),
    ],
)
def test_kinds_of_tensor(convert, saved):
    (finding,) = inspect_checkpoint(saved({"w": convert(torch.tensor([[0, nan], [3, 0]]))})).findings
    assert (finding.kind, finding.nan, finding.largest) == ("poisoned", 1, 3)


def test_only_the_elements_of_a_view_count(saved, kinds):
    grid = torch.ones(4, 4)
    grid[1, 1] = nan
    views = {"row": grid[2], "column": grid[:, 0], "corners": grid[::3, ::3], "diagonal": grid.diagonal()}
    assert kinds(saved(views)) == {"diagonal": "poisoned"}


def test_tensors_in_a_plain_pickle_and_in_embedded_bytes(model, saved, kinds, tmp_path):
    (tmp_path / "plain.pkl").write_bytes(pickle.dumps(poison(model).state_dict()))
    assert kinds(tmp_path / "plain.pkl") == {"2.weight": "poisoned"}
    buffer = io.BytesIO()
    torch.save(model.state_dict(), buffer)
    assert kinds(saved({"blob": buffer.getvalue()})) == {"blob.2.weight": "poisoned"}


def test_a_checkpoint_that_was_zipped_again_with_compression(model, saved, kinds, tmp_path):
    original = zipfile.ZipFile(saved(poison(model).state_dict()))
    with original, zipfile.ZipFile(tmp_path / "small.pt", "w", zipfile.ZIP_DEFLATED) as copy:
        for name in original.namelist():
            copy.writestr(name, original.read(name))
    assert kinds(tmp_path / "small.pt") == {"2.weight": "poisoned"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_safetensors_by_content_not_by_name(dtype, model, kinds, tmp_path):
    tensors = poison(model).state_dict()
    tensors["2.weight"] = tensors["2.weight"].to(dtype)
    safetensors.torch.save_file(tensors, tmp_path / "model.pt", metadata={"note": "x"})
    assert kinds(tmp_path / "model.pt") == {"2.weight": "poisoned"}


def test_safetensors_whose_length_field_looks_like_a_pickle(tmp_path):
    files = (safetensors.torch.save({"w": torch.ones(1)}, {"pad": "x" * pad}) for pad in range(640))
    (tmp_path / "model").write_bytes(next(data for data in files if data.startswith(b"\x80\x02")))
    assert inspect_checkpoint(tmp_path / "model").format == "safetensors"


def test_torchscript(model, kinds, tmp_path):
    path = tmp_path / "scripted.pt"
    model.register_buffer("future", torch.full((3, 3), -inf).triu(1))
    torch.jit.script(poison(model)).save(path)
    assert inspect_checkpoint(path).format == "TorchScript"
    assert kinds(path) == {"2.weight": "poisoned", "future": "note"}
    torch.jit.freeze(torch.jit.trace(model.eval(), torch.ones(2, 3), check_trace=False)).save(path)
    assert inspect_checkpoint(path).poisoned


def test_stable_baselines3(tmp_path):
    from stable_baselines3 import SAC

    agent = SAC("MlpPolicy", "Pendulum-v1", buffer_size=20, learning_starts=4, policy_kwargs={"net_arch": [4]})
    agent.learn(6).save(tmp_path / "sac_6_steps")
    healthy = inspect_checkpoint(tmp_path / "sac_6_steps.zip")
    assert (healthy.format, healthy.findings) == ("Stable-Baselines3", ())

    agent.log_ent_coef.data.fill_(-inf)
    agent.critic.optimizer.state[agent.critic.qf1[0].weight]["exp_avg_sq"][0, 0] = inf
    agent.save(tmp_path / "bad")
    assert [(f.kind, f.name, f.parameter) for f in inspect_checkpoint(tmp_path / "bad.zip").findings] == [
        ("poisoned", "pytorch_variables.pth:log_ent_coef", None),
        ("frozen", "critic.optimizer.pth:state[4].exp_avg_sq", "critic.qf1.0.weight"),
    ]

    agent.replay_buffer.timeouts[:] = nan
    agent.save_replay_buffer(tmp_path / "saved.pkl")
    replay = inspect_checkpoint(tmp_path / "saved.pkl")
    assert (replay.verdict, replay.holds_model) == ("clean", False)
