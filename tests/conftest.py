import contextlib
import gc
import os
import shutil
import signal

import pytest
from hypothesis import settings

import cuda_like
from nanbench.bench.environment import gpu_ids
from nanbench.cli.main import run

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_AUTO_CONNECT="0", OMP_NUM_THREADS="1")


CUDA_LIKE = pytest.param("cuda-like", marks=pytest.mark.cuda_like)
FUSED = pytest.param("cuda-like-fused", marks=pytest.mark.cuda_like)
CUDA = pytest.param("cuda", marks=pytest.mark.cuda)


def pytest_addoption(parser):
    parser.addoption("--cuda-like", choices=["foreach", "fused"], help="start every script in the CUDA-like mode")
    parser.addoption("--afresh", default="", metavar="SETS", help="record these sets of programs, or all, anew")


def pytest_configure(config):
    if optimizers := config.getoption("--cuda-like"):
        os.environ.update(cuda_like.variables(optimizers))


def pytest_runtest_setup(item):
    # nanbench searches the heap for modules and optimizers, and this one holds the libraries of every test.
    gc.collect()
    gc.freeze()
    if item.get_closest_marker("cuda") and not gpu_ids():
        pytest.skip("no CUDA device is visible")


def on_device(name):
    import torch

    is_simulated = name.startswith("cuda-like")
    mode = cuda_like.simulated(name.endswith("fused")) if is_simulated else contextlib.nullcontext()
    with mode, torch.device("cpu" if is_simulated else name):
        yield name


@pytest.fixture(params=["cpu", CUDA_LIKE, FUSED, CUDA])
def any_device(request):
    """Runs the test with each kind of device as the default one."""
    yield from on_device(request.param)


@pytest.fixture(params=[CUDA_LIKE, CUDA])
def gpu(request):
    yield from on_device(request.param)


@pytest.fixture(params=["cpu", CUDA_LIKE])
def cpu_and_cuda_like(request):
    yield from on_device(request.param)


@pytest.fixture(params=[CUDA_LIKE, CUDA])
def gpu_variables(request):
    """The environment of a script that trains on `os.environ["DEVICE"]`."""
    return {"DEVICE": "cuda"} if request.param == "cuda" else {"DEVICE": "cpu", **cuda_like.variables()}


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder. Returns its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        code = run([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return call


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None)
    if path is None:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)
