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
from textwrap import shorten

import nanbench
from nanbench.plugin.registry import digest_of
from nanbench.results.records import OWN_SOURCE, Environment

# The code that decides how a trial goes. The rules and the wording of advice do not, so changing them reruns nothing.
_RUNS_TRIALS = (
    "adapters/*.py",
    "analysis/origin.py",
    "analysis/precedent.py",
    "analysis/replays.py",
    "bench/*.py",
    "evidence/*.py",
    "plugin/command.py",
    "plugin/scenario.py",
    "plugin/scoring.py",
    "probe/**/*.py",
    "process/**/*.py",
    "results/scores.py",
)
_LIBRARIES = ("nanbench", "torch", "numpy", "gymnasium")
# init() raises the driver's own error, where is_available() would only say no.
_LIST_GPUS = """
import json, sys
try:
    import torch
    torch.cuda.init()
    print(json.dumps([torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]))
except Exception as error:
    sys.exit(str(error))
"""


def library_versions(extra: Iterable[str] = ()) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in dict.fromkeys([*_LIBRARIES, *extra]):
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            versions[name] = "absent"
    return versions | own_versions()


def own_versions() -> dict[str, str]:
    """A checkout that is not installed has no metadata, so these come from the code."""
    return {"nanbench": nanbench.__version__, OWN_SOURCE: _own_digest()}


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
    return _ask_torch(os.environ.get("CUDA_VISIBLE_DEVICES"))[0]


def why_no_gpu() -> str:
    """Returns a clause on why no GPU is visible, such as torch's own error for a broken driver."""
    return _ask_torch(os.environ.get("CUDA_VISIBLE_DEVICES"))[1]


@functools.cache
def _ask_torch(visible_devices: str | None) -> tuple[list[str], str]:
    if visible_devices == "":
        return [], "CUDA_VISIBLE_DEVICES is empty"
    if (version := library_versions()["torch"]).endswith("+cpu"):
        return [], f"torch {version} is built without CUDA"
    command = [sys.executable, "-P", "-W", "ignore", "-c", _LIST_GPUS]
    probe = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if probe.returncode == 0:
        return json.loads(probe.stdout.splitlines()[-1]), ""
    said = probe.stderr.strip()
    return [], f"torch says: {shorten(said, 400)}" if said else f"asking torch ended with code {probe.returncode}"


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
