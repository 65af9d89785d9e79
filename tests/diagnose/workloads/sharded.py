"""Trains on two ranks. Arguments: the wrapper, such as fsdp1 or deepspeed-3-bf16, and none, root or root-and-save.

With a fault, rank 1 takes the root of 0 from its ninth update on, in the output whose weights rank 0 holds.
"""

import os
import sys
import tempfile

import torch
import torch.distributed as dist

WRAPPER, FAULT = sys.argv[1:]


def with_fsdp(net):
    from torch.distributed import fsdp

    if WRAPPER == "fsdp2":
        net = fsdp.fully_shard(net, mesh=dist.init_device_mesh("cpu", (2,)))
    else:
        net = fsdp.FullyShardedDataParallel(net, device_id=torch.device("cpu"), use_orig_params=WRAPPER != "fsdp1")
    optimizer = torch.optim.AdamW(net.parameters())

    def learn(loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return net, learn, torch.float32


def with_deepspeed(net):
    import deepspeed

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # compiling it takes minutes
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # it is only slow on this processor
    _, stage, precision = WRAPPER.split("-")
    config = {
        "train_batch_size": 2,
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": int(stage), "reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
        "bf16": {"enabled": precision == "bf16"},
        "fp16": {"enabled": precision == "fp16", "initial_scale_power": 18, "hysteresis": 1},
    }
    optimizer = torch.optim.AdamW([{"params": [net.weight]}, {"params": [net.bias], "weight_decay": 0}])
    engine, *_ = deepspeed.initialize(model=net, optimizer=optimizer, config=config)

    def learn(loss):
        engine.backward(loss)
        engine.step()

    return engine, learn, {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}[precision]


def work(rank, store):
    os.environ.update(DS_ACCELERATOR="cpu", RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    net, learn, dtype = (with_deepspeed if "deepspeed" in WRAPPER else with_fsdp)(torch.nn.Linear(8, 4))
    for step in range(1, 51):
        output = net(torch.rand(4, 8).to(dtype)).float()
        scale = torch.tensor([float(FAULT == "none" or rank == 0 or step < 9), 1, 1, 1])
        learn(((output.square() + 1) * scale).sqrt().sum())  # here
        if FAULT == "root-and-save" and step in (5, 50):
            from torch.distributed import checkpoint
            from torch.distributed.checkpoint.state_dict import get_model_state_dict

            checkpoint.save({"model": get_model_state_dict(net)}, checkpoint_id=f"step_{step}")
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(work, (f"{folder}/store",), nprocs=2, start_method="fork")
