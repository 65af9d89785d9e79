"""Giving RLlib as little of Ray as it needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import ray
import torch

_OBJECT_STORE_BYTES = 200 * 2**20


@contextmanager
def no_cluster() -> Iterator[None]:
    """Keep RLlib from starting a cluster.

    Building an Algorithm calls `ray.put`, which would start a cluster. Only remote runners read the result.
    """
    with (
        mock.patch.object(ray, "put", lambda value: value),
        # The new stack would also ask the cluster which GPU to use. A trial sees only its own.
        mock.patch("ray.air._internal.torch_utils.get_devices", lambda: [torch.device("cuda", 0)]),
    ):
        yield


@contextmanager
def loopback_cluster(cpus: int, gpus: int, scratch: Path) -> Iterator[None]:
    """Run a private cluster that talks to nothing else. The trial's server has set the variables that Ray needs."""
    # Without this file in the home folder, Ray asks cloud metadata services where it is running.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    with mock.patch.dict(os.environ, HOME=str(scratch)):
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            include_dashboard=False,
            log_to_driver=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(scratch),
        )
        try:
            yield
        finally:
            ray.shutdown()
