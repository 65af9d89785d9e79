import os
from math import nan

import numpy as np
import pytest
import torch

from nanbench.checkpoints import survey_paths
from nanbench.checkpoints.survey import step_in

GOOD, LARGE, BAD = ({"weight": torch.tensor([value])} for value in (1.0, 1e9, nan))


@pytest.fixture
def write(saved):
    """Each file is older than the one before it."""

    def write_all(files):
        for age, (name, value) in enumerate(files.items()):
            os.utime(saved(value, name), (1000 - age, 1000 - age))

    return write_all


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("ckpt_0900.pt", (900,)),
        ("epoch=3-step=400.ckpt", (400,)),
        ("td3_seed7_2000_steps.zip", (2000,)),
        ("model_1000_reward_-35.2.pt", (1000,)),
        ("agent_1.5M.pt", (1_500_000,)),
        ("agent_1e6.pt", (1_000_000,)),
        ("2025-01-31_model.pt", (2025, 1, 31)),
        ("a2c_best.pt", None),
        ("seed_3", None),
    ],
)
def test_the_step_in_a_name(name, step):
    assert step_in(name) == step


def test_numbers_decide_the_order_and_other_files_are_passed_over(write, tmp_path):
    write({"ckpt_90.pt": GOOD, "ckpt_900.pt": LARGE, "ckpt_1000.pt": BAD, "ckpt_1100.pt": BAD, "best.pt": GOOD})
    (tmp_path / "config.yaml").write_text("lr: 1")
    np.savez(tmp_path / "evaluations.npz", results=[nan])
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path)
    survey = survey_paths([tmp_path])
    (run,) = survey.runs
    named = [path.name for path in (run.last_clean, run.last_good, run.first_poisoned)]
    assert (run.order, named) == ("step number", ["ckpt_90.pt", "ckpt_900.pt", "ckpt_1000.pt"])
    assert (survey.exit_code, survey.unreadable, len(survey.passed_over)) == (1, [], 3)


def test_the_model_is_the_last_good_file_beside_a_larger_optimizer(write, tmp_path):
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    write(
        {f"{name}_{step}.pt": each.state_dict() for step in (1, 2) for name, each in (("a", model), ("b", optimizer))}
    )
    assert survey_paths([tmp_path]).runs[0].last_good.name == "a_2.pt"


def test_a_poisoned_best_is_first_only_when_no_numbered_checkpoint_is_poisoned(write, tmp_path):
    write({"ckpt_1.pt": GOOD, "ckpt_2.pt": GOOD, "best.pt": BAD})
    assert survey_paths([tmp_path]).runs[0].first_poisoned.name == "best.pt"
    write({"ckpt_3.pt": BAD})
    assert survey_paths([tmp_path]).runs[0].first_poisoned.name == "ckpt_3.pt"


def test_without_numbers_the_modification_time_decides(write, tmp_path):
    write({"b.pt": BAD, "a.pt": GOOD, "c.pt": GOOD})
    (run,) = survey_paths([tmp_path]).runs
    assert (run.order, run.last_good.name) == ("modification time", "a.pt")


@pytest.mark.parametrize("kept", [0, 200])
@pytest.mark.parametrize(("second", "last_good", "code"), [(GOOD, "2.pt", 2), (BAD, "1.pt", 1)])
def test_a_run_killed_while_saving(kept, second, last_good, code, write, tmp_path):
    write({"1.pt": GOOD, "2.pt": second, "3.pt": GOOD})
    os.truncate(tmp_path / "3.pt", kept)
    survey = survey_paths([tmp_path])
    assert [failure.path.name for failure in survey.unreadable] == ["3.pt"]
    assert (survey.runs[0].last_good.name, survey.exit_code) == (last_good, code)


def test_a_step_is_good_only_if_all_its_files_are(write, tmp_path):
    write({"flat/actor_1.pt": GOOD, "flat/actor_2.pt": GOOD, "flat/critic_2.pt": BAD})
    write({"tree/step_9/actor.pt": GOOD, "tree/step_10/actor.pt": GOOD, "tree/step_10/critic.pt": BAD})
    (tmp_path / "tree/latest").symlink_to("step_10")
    last_good = [run.last_good for run in survey_paths([tmp_path]).runs]
    assert last_good == [tmp_path / "flat/actor_1.pt", tmp_path / "tree/step_9"]


def test_no_good_checkpoint_and_no_checkpoint(write, tmp_path):
    assert "no checkpoints" in survey_paths([tmp_path]).unreadable[0].error
    write({"1.pt": BAD})
    assert survey_paths([tmp_path]).runs[0].last_good is None


def test_the_last_good_checkpoint_was_read_whole(tmp_path):
    torch.save({"weight": torch.ones(2)}, tmp_path / "step_1.pt")
    torch.save({"weight": torch.ones(2), "critic": b"?" * 300}, tmp_path / "step_2.pt")
    survey = survey_paths([tmp_path])
    assert (survey.checkpoints[-1].verdict, survey.runs[0].last_good.name) == ("partly read", "step_1.pt")
