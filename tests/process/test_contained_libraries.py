"""The libraries that people train with work in a contained run."""

import sys

import pytest

from process_support import contained
from verify_support import contents, printed_by, write

pytestmark = pytest.mark.slow
PROGRAMS = {
    "ray": """
import numpy, ray
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=80 * 2**20)
@ray.remote
class Worker:
    def total(self, array): return int(array.sum())
print("result", ray.get(Worker.remote().total.remote(ray.put(numpy.ones(10**6)))) // 500_000)
""",
    "ddp": """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
model(torch.tensor([4.0 * dist.get_rank()])).backward()
if dist.get_rank() == 0:
    print(f"result {int(model.module.weight.grad)}", flush=True)
dist.barrier()
dist.destroy_process_group()
""",
    "subprocesses_and_tensorboard": """
import glob, gymnasium, torch
from stable_baselines3.common.vec_env import SubprocVecEnv
from torch.utils.tensorboard import SummaryWriter
if __name__ == "__main__":
    envs = SubprocVecEnv([lambda: gymnasium.make("CartPole-v1")] * 2)
    envs.reset()
    (rewards,) = torch.utils.data.DataLoader(envs.step([0, 1])[1], batch_size=2, num_workers=1)
    envs.close()
    with SummaryWriter() as writer:
        writer.add_scalar("reward", rewards.sum(), 0)
    print("result", int(rewards.sum()) * len(glob.glob("runs/*/events.*")))
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_runs_to_its_result_and_leaves_nothing_behind(tmp_path, name):
    project = write(tmp_path / "project", {"train.py": PROGRAMS[name], "../home/.profile": ""})
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"] if name == "ddp" else []
    before = contents(tmp_path)
    done = contained(project, sys.executable, *launcher, "train.py", variables={"HOME": tmp_path / "home"})
    assert (done.run.exit_code, "result 2\n" in done.output, contents(tmp_path)) == (0, True, before), done.output


def test_a_cached_hugging_face_model_loads_and_a_missing_one_names_the_option(tmp_path, monkeypatch):
    pytest.importorskip("huggingface_hub")
    model, commit = tmp_path / "home/.cache/huggingface/hub/models--ours--tiny", "0" * 40
    write(model, {"refs/main": commit})
    tiny = "GPT2Model(GPT2Config(n_layer=1, n_head=1, n_embd=2, vocab_size=4, bos_token_id=0, eos_token_id=0))"
    snapshot = model / "snapshots" / commit
    printed_by(f"from transformers import GPT2Config, GPT2Model; {tiny}.save_pretrained('{snapshot}')")
    for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    code = """
from transformers import AutoModel
print("width", AutoModel.from_pretrained("ours/tiny").config.n_embd)
AutoModel.from_pretrained("ours/absent")
"""
    done = contained(write(tmp_path / "project", {"train.py": ""}), code, variables={"HOME": tmp_path / "home"})
    assert ("width 2" in done.output, done.options) == (True, {"--allow-network"}), done.output
