"""Telling the user's code from a library's."""

import sys

import torch

from nanbench.probe.introspect.frames import Frames, Owner, phase_of
from nanbench.probe.source.index import may_be_the_users


def test_what_pip_put_in_a_target_folder_is_a_library_and_the_users_files_beside_it_are_not(tmp_path, monkeypatch):
    for name in ("gym_lib/core.py", "torch/optim/adam.py", "train.py", "mine/model.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("pass\n")
    listings = {
        "gym_lib-1.0.dist-info/RECORD": "gym_lib/core.py,sha256=x,5\n\n",
        "torch-2.3.0.dist-info/RECORD": "torch/optim/adam.py,sha256=x,5\r\n",
        "mine.egg-info/SOURCES.txt": "mine/model.py\n",  # an editable install leaves this
    }
    for name, text in listings.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    frames = Frames()
    owners = [
        frames.owner(str(tmp_path / name))
        for name in ("gym_lib/core.py", "torch/optim/adam.py", "train.py", "mine/model.py")
    ]
    assert owners == [Owner.LIBRARY, Owner.TORCH, Owner.USER, Owner.USER]
    assert frames.display(str(tmp_path / "gym_lib/core.py")) == "gym_lib/core.py"


def test_an_environment_may_be_a_module_and_a_trainer_is_none():
    class Pendulum(torch.nn.Module):
        def reset(self): ...

        def step(self):
            return phase_of(sys._getframe(), "data")

    class Trainer(Pendulum):
        def train(self): ...

    assert (Pendulum().step(), Trainer().step()) == ("env", "data")


def test_only_pips_own_folders_make_a_file_installed():
    files = ("/home/me/rl-packages/train.py", "/env/lib/site-packages/gym/core.py", "/usr/lib/dist-packages/gym.py")
    assert list(map(may_be_the_users, files)) == [True, False, False]
