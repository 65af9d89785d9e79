"""The machine and the libraries that a trial runs on."""

import functools
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import nanbench
from nanbench.registry import digest_of
from nanbench.results.records import Environment

OWN_SOURCE = "nanbench-source"
"""Listed as a library whose version is a digest, because nanbench's code can change while its version does not."""
_RUNS_TRIALS = ("adapters/*.py", "probe/**/*.py", "run/*.py", "replay.py", "scenario.py")
_LIBRARIES = ("nanbench", "torch", "numpy", "gymnasium")
_LIST_GPUS = (
    "import json, torch;"
    "count = torch.cuda.device_count() if torch.cuda.is_available() else 0;"
    "print(json.dumps([torch.cuda.get_device_name(index) for index in range(count)]))"
)


def library_versions(extra: Iterable[str] = ()) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in dict.fromkeys([*_LIBRARIES, *extra]):
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            versions[name] = "absent"
    return versions | {OWN_SOURCE: _own_digest()}


@functools.cache
def _own_digest() -> str:
    package = Path(nanbench.__file__).parent
    return digest_of(package, [path for pattern in _RUNS_TRIALS for path in sorted(package.glob(pattern))])


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:  # a container's share can be far below what it sees
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, round(int(quota) / int(period))))
    except (OSError, ValueError):
        return cores


def visible_gpus() -> list[str]:
    """Returns the GPUs' names. Another process asks torch, so that this one never touches CUDA."""
    return _ask_torch(os.environ.get("CUDA_VISIBLE_DEVICES"))


@functools.cache
def _ask_torch(visible_devices: str | None) -> list[str]:
    if visible_devices == "" or library_versions()["torch"].endswith("+cpu"):
        return []
    probe = subprocess.run([sys.executable, "-P", "-c", _LIST_GPUS], capture_output=True, text=True, check=False)
    return list(json.loads(probe.stdout.splitlines()[-1])) if probe.returncode == 0 else []


def gpu_ids() -> list[str]:
    """Returns what to put in CUDA_VISIBLE_DEVICES to get each visible GPU."""
    count, chosen = len(visible_gpus()), os.environ.get("CUDA_VISIBLE_DEVICES")
    return chosen.split(",")[:count] if chosen else [str(index) for index in range(count)]


def describe_environment(extra_libraries: Iterable[str] = ()) -> Environment:
    libraries = library_versions(extra_libraries)
    return Environment(
        python=libraries.pop("python"),
        platform=f"{platform.system()} {platform.machine()}",
        cpu=_cpu_model(),
        cores=available_cores(),
        gpu=", ".join(dict.fromkeys(visible_gpus())) or None,
        libraries=libraries,
    )


def _cpu_model() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.processor() or platform.machine())
