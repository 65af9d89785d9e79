"""The folders of torch.distributed.checkpoint, and files that hold more than one save."""

import io
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict

from nanbench.checkpoints import inspect_checkpoint, survey_paths
from nanbench.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:Detected an existing")


def save(folder, spoil=lambda net, optimizer: None):
    net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 1))
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.ones(3)).backward()
    optimizer.step()
    spoil(net, optimizer)
    model, state = get_state_dict(net, optimizer)
    whole = {"model": model, "optimizer": state, "metrics": {"rewards": torch.tensor([torch.nan]), "step": 3}}
    dcp.save(whole, storage_writer=dcp.FileSystemWriter(folder, thread_count=2), no_dist=True)
    return folder


def test_a_sound_folder_is_clean_and_every_tensor_is_read(tmp_path):
    checkpoint = inspect_checkpoint(save(tmp_path))
    assert (checkpoint.format, checkpoint.verdict, checkpoint.tensors) == ("torch.distributed.checkpoint", "clean", 17)
    assert [(each.kind, each.name) for each in checkpoint.findings] == [("note", "metrics.rewards")]


@pytest.mark.parametrize("name", ["0.weight", "0.bias", "1.weight", "1.bias"])
def test_nan_is_found_wherever_it_lies_in_the_files(tmp_path, name):
    save(tmp_path / "step_100")
    save(tmp_path / "step_200", lambda net, _: net.get_parameter(name).data.fill_(torch.nan))
    survey = survey_paths([tmp_path])
    assert (survey.runs[0].last_good, survey.runs[0].first_poisoned) == (tmp_path / "step_100", tmp_path / "step_200")
    assert survey.checkpoints[1].findings[0].name == f"model.{name}"


def test_an_infinite_moment_is_a_frozen_weight(tmp_path):
    save(tmp_path, lambda net, optimizer: optimizer.state[net[1].bias]["exp_avg_sq"].fill_(torch.inf))
    finding = inspect_checkpoint(tmp_path).findings[0]
    assert (finding.kind, finding.name) == ("frozen", "optimizer.state.1.bias.exp_avg_sq")


@pytest.mark.parametrize(
    ("file", "keeps", "said"),
    [(".metadata", None, "did not finish"), ("__0_1.distcp", None, "is missing"), ("__0_0.distcp", 2000, "truncated")],
)
def test_a_save_that_was_cut_short_is_never_the_last_good_one(tmp_path, file, keeps, said):
    save(tmp_path / "step_1")
    path = save(tmp_path / "step_2") / file
    path.write_bytes(path.read_bytes()[:keeps]) if keeps else path.unlink()
    survey = survey_paths([tmp_path])
    assert (survey.runs[0].last_good, survey.exit_code) == (tmp_path / "step_1", 2)
    assert said in survey.unreadable[0].error


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = save(tmp_path_factory.mktemp("saved"))
    return folder, (folder / ".metadata").read_bytes()


@settings(suppress_health_check=[HealthCheck.too_slow])
@given(st.data())
def test_a_damaged_index_is_read_or_refused(saved, data):
    folder, index = saved
    damaged = bytearray(index)
    damaged[data.draw(st.integers(0, len(index) - 1))] = data.draw(st.integers(0, 255))
    (folder / ".metadata").write_bytes(damaged)
    survey = survey_paths([folder])
    assert len(survey.checkpoints) + len(survey.unreadable) == 1


def test_one_ranks_file_is_refused_by_itself(tmp_path):
    with pytest.raises(InputError, match="inspect its folder"):
        inspect_checkpoint(save(tmp_path) / "__0_0.distcp")


WRITERS = {
    "torch.save": torch.save,
    "legacy": lambda state, file: torch.save(state, file, _use_new_zipfile_serialization=False),
    "safetensors": lambda state, file: file.write(safetensors.torch.save(state)),
    "npz": lambda state, file: np.savez(file, **state),
    "npy": lambda state, file: np.save(file, state["weight"]),
    "npy of objects": lambda state, file: np.save(file, {"weight": state["weight"].numpy()}),
    "pickle": lambda state, file: pickle.dump({"weight": state["weight"].numpy()}, file),
}


@pytest.mark.parametrize("first", WRITERS)
@pytest.mark.parametrize("second", WRITERS)
@pytest.mark.parametrize("values", [(torch.nan, 1.0), (1.0, torch.nan)])
def test_two_saves_in_one_file_are_both_read_or_refused(tmp_path, first, second, values):
    content = b""
    for writer, value in zip((first, second), values, strict=True):
        WRITERS[writer]({"weight": torch.full((2, 2), value)}, file := io.BytesIO())
        content += file.getvalue()
    (path := tmp_path / "model.pt").write_bytes(content)
    assert survey_paths([path]).exit_code == (1 if first == second == "pickle" else 2)


def test_a_zip_is_refused_if_some_of_its_checkpoints_would_not_be_read(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "run.zip", "w") as archive:
        for name, value in (("policy.pth", 1.0), ("critic.pt", torch.nan)):
            torch.save({"weight": torch.full((2, 2), value)}, file := io.BytesIO())
            archive.writestr(name, file.getvalue())
    with pytest.raises(InputError, match=r"critic\.pt would not be read"):
        inspect_checkpoint(path)
