import numpy as np
import pytest
import torch

from nanbench import InputError
from nanbench.checkpoints import inspect_checkpoint, survey_paths

POISONED = np.array([[1.0, np.nan, 3.0], [np.inf, 5.0, 6.0]])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("array", [POISONED, POISONED.astype(">f4"), POISONED.astype("f2"), POISONED.T])
def test_each_array_of_an_npz_is_read_under_its_name(tmp_path, save, array):
    save(tmp_path / "agent.npz", log_std=array, rewards=array, steps=np.arange(3), names=np.array(["a"]))
    checkpoint = inspect_checkpoint(tmp_path / "agent.npz")
    found = [(finding.kind, finding.name, finding.nan, finding.posinf) for finding in checkpoint.findings]
    assert (checkpoint.format, found) == ("numpy", [("poisoned", "log_std", 1, 1), ("note", "rewards", 1, 1)])


@pytest.mark.parametrize(
    ("name", "value", "verdict"),
    [
        ("theta", np.ones(3), "clean"),
        ("theta", POISONED, "poisoned"),
        ("rewards", POISONED, "clean"),
        ("agent", {"policy": {"weight": POISONED}}, "poisoned"),
    ],
)
def test_an_npy_is_named_after_its_file(tmp_path, name, value, verdict):
    np.save(tmp_path / name, value)
    assert inspect_checkpoint(tmp_path / f"{name}.npy").verdict == verdict


@pytest.mark.parametrize("size", [7, 60, 140])
def test_a_truncated_npy_is_refused(tmp_path, size):
    np.save(file := tmp_path / "theta.npy", POISONED)
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(InputError, match="damaged"):
        inspect_checkpoint(file)


def test_a_folder_of_numpy_files_has_a_last_good_one(tmp_path):
    np.save(tmp_path / "theta_1", np.ones(3))
    np.save(tmp_path / "theta_2", POISONED)
    (run,) = survey_paths([tmp_path]).runs
    assert (run.last_good.name, run.first_poisoned.name) == ("theta_1.npy", "theta_2.npy")


def test_beside_checkpoints_only_numpy_files_that_name_weights_count(tmp_path):
    for step in (1, 2):
        torch.save({"weight": torch.ones(2)}, tmp_path / f"model_{step}.pt")
    np.savez(tmp_path / "evaluations.npz", results=POISONED)
    np.savez(tmp_path / "normaliser_2.npz", obs_var=POISONED)
    survey = survey_paths([tmp_path])
    assert ([path.name for path in survey.passed_over], survey.runs[0].last_good.name) == (
        ["evaluations.npz"],
        "model_1.pt",
    )
