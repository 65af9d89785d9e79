"""Loads the libraries once, and then forks where a new Python would be started.

That goes for nanbench, and for each script, second run and trial server that nanbench starts in turn. The child
is a real child, under any containment, and it loads the probe from its PYTHONPATH as a new Python would. Only the
libraries were imported before it began, and its hash seed and its command line in /proc are the server's.
"""

import atexit
import contextlib
import ctypes
import functools
import gc
import importlib
import json
import lzma
import os
import pkgutil
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import types
import weakref
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

LIBRARIES = (
    "torch torch._dynamo gymnasium pandas scipy.stats networkx matplotlib.figure matplotlib.backends.backend_svg "
    "stable_baselines3"
)
NEEDS_TORCH = re.compile(rb"(import|from) ([\w ]+, )*(torch|stable_baselines3)")
REAL_START, EXIT_AT_ONCE = subprocess.Popen.__init__, os._exit
PATH = [entry for entry in sys.path if entry not in os.environ.get("PYTHONPATH", "").split(os.pathsep)]


def read_at_start(variables):
    """Returns the variables that only a new Python could obey."""
    names = (name for name in variables if name.startswith(("PYTHON", "OMP_")))
    return {name: variables[name] for name in names if name not in ("PYTHONPATH", "PYTHONHASHSEED", "PYTHONUNBUFFERED")}


AT_START = read_at_start(os.environ)


def can_fork(words, folder, variables):
    if len(words) < 2 or words[0] != sys.executable or read_at_start(variables) != AT_START:
        return False
    if words[1:3] == ["-m", "nanbench"] or words[1:4] == ["-P", "-m", "nanbench.bench.server"]:
        return True
    script = Path(folder or "", words[1])
    return script.suffix == ".py" and script.is_file() and bool(NEEDS_TORCH.search(script.read_bytes()))


def start(process, words, *args, **options):
    """Stands in for `Popen.__init__`."""
    variables = dict(options.get("env") or os.environ)
    if not isinstance(words, list) or not can_fork(words, options.get("cwd"), variables):
        return REAL_START(process, words, *args, **options)
    options["preexec_fn"] = functools.partial(become, words, variables, options.get("pass_fds", ()))
    # The thread that forks is the child's main thread, and a new one has none of its parent's calls on its stack.
    thread = threading.Thread(target=REAL_START, args=(process, words, *args), kwargs=options, name="MainThread")
    thread.daemon = False
    thread.start()
    return thread.join()


def become(words, variables, descriptors):
    """Run the program in place of this process, as exec() would."""
    gc.freeze()
    gc.enable()
    forget_the_parent(descriptors)
    set_variables(variables)
    sys.orig_argv, is_the_command = words, words[1:3] == ["-m", "nanbench"]
    sys.path[:] = [*map(os.path.abspath, filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))), *PATH]
    if not is_the_command:
        for name, module in list(sys.modules.items()):
            if name.startswith("nanbench") or not (
                name in LOADED or "/lib/python" in str(vars(module).get("__file__"))
            ):
                del sys.modules[name]
    if "-m" not in words[1:3]:
        subprocess.Popen.__init__ = REAL_START
    sys.modules.pop("sitecustomize", None)
    importlib.invalidate_caches()
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("sitecustomize")
    if "-m" in words[1:3]:
        run_module(words[words.index("-m") + 1 :], os.curdir if is_the_command else None)
    run_script(words[1:])


def forget_the_parent(descriptors):
    for descriptor in {int(entry.name) for entry in Path("/proc/self/fd").iterdir()} - {0, 1, 2, *descriptors}:
        with contextlib.suppress(OSError):
            os.close(descriptor)
    for finalizer in weakref.finalize._registry.keys() - FINALIZERS:
        finalizer.atexit = False
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_IGN)
    tempfile.tempdir = None
    KEPT.extend([sys.stdin, sys.stdout, sys.stderr, sys.modules["__main__"], dict(sys.modules)])
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)


def set_variables(variables):
    """Set them in /proc too, by which nanbench knows a run's processes."""
    os.environ.clear()
    os.environ.update(variables)
    first, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    block = b"".join(os.fsencode(f"{name}={value}\0") for name, value in variables.items())
    assert len(block) < end - first
    ctypes.memmove(first, block.ljust(end - first, b"\0"), end - first)
    sys.stdout.reconfigure(line_buffering=bool(variables.get("PYTHONUNBUFFERED")))


def run_module(words, folder):
    sys.argv, code = words, 0
    if folder:
        sys.path.insert(0, str(Path(folder).absolute()))
    try:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        code = stop.code or 0
    sys.stdout.flush()
    os._exit(code)


def run_script(words):
    """Have Python's own C code run it, and report its exception. Then end as the interpreter would."""
    sys.argv, script = words, Path(words[0]).absolute()
    sys.path.insert(0, str(script.resolve().parent))
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    file = ctypes.c_void_p(libc.fopen(bytes(script), b"rb"))
    has_failed = ctypes.pythonapi.PyRun_SimpleFileExFlags(file, bytes(script), 1, None)
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        ctypes.pythonapi.Py_Exit(1)
    # The rest of Python's own ending takes the libraries apart, which would be a third of a short script's time.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.settrace(None)
    vars(main).clear()
    gc.collect()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    libc.fflush(None)
    EXIT_AT_ONCE(1 if has_failed else 0)


def load(recording):
    for name in LIBRARIES.split():
        importlib.import_module(name)
    for module in pkgutil.walk_packages(importlib.import_module("nanbench").__path__, "nanbench."):
        if module.name.split(".")[1] not in ("__main__", "adapters", "probe") and "bench.cluster" not in module.name:
            importlib.import_module(module.name)
    torch = sys.modules["torch"]
    weight = torch.ones(1, requires_grad=True)
    weight.grad = torch.ones(1)
    torch.optim.Adam([weight]).step()  # the first step imports more
    explain_once(recording)
    gc.collect()
    gc.freeze()


def explain_once(file):
    """Build the schemas, templates and lexers that every diagnosis needs."""
    from nanbench.analysis.conclusion import explain
    from nanbench.report.diagnosis import write_diagnosis_report
    from nanbench.results.recording import unpack

    with tempfile.TemporaryDirectory() as folder:
        write_diagnosis_report(explain(unpack(json.loads(lzma.decompress(file.read_bytes())))), Path(folder))


def serve(connection):
    with contextlib.suppress(EOFError):
        while True:
            words, folder, variables, given = connection.recv()
            stdout, stderr = recv_handle(connection), recv_handle(connection)
            stdin = {"stdin": subprocess.DEVNULL} if given is None else {"input": given.encode()}
            done = subprocess.run(words, cwd=folder, env=variables, stdout=stdout, stderr=stderr, **stdin)
            os.close(stdout)
            os.close(stderr)
            connection.send(done.returncode)
    os._exit(0)


if __name__ == "warm":
    load(Path(sys.argv[1]).parents[1] / "diagnose" / "recordings" / "causes" / "logstd_head.json.xz")
    LOADED, FINALIZERS, KEPT = set(sys.modules), set(weakref.finalize._registry), []
    subprocess.Popen.__init__ = start
    serve(Connection(int(sys.argv[2])))
