"""Behind the fence, a process can change nothing outside itself, by any way that Python or C has."""

import ast
import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("fence")]
SCRIPT = """
import ctypes, mmap, os, pty, select, shutil, socket, subprocess, sys, threading
from multiprocessing import shared_memory
import numpy as np, torch
from nanbench.probe.redo import fence
from nanbench.probe.redo.fence import Fence

fence.has_opened_a_gpu = lambda: bool(os.environ["HAS_A_GPU"])

def snapshot():
    files = {name: (os.stat(name)[:7], os.stat(name).st_ctime_ns) for name in os.listdir()}
    contents = [open(name, "rb").read() for name in sorted(files) if os.path.isfile(name)]
    waiting = select.select([pipe_out, other_end, screen, listener], [], [], 0.05)[0]
    return files, contents, waiting, shared.tolist(), bytes(block.buf), bytes(anonymous)

for name in ("old", "open", "both", "mapped"):
    with open(name, "wb") as file:
        file.write(b"good" * 2)
appended, both, mapped = open("open", "ab", 0), open("both", "r+b", 0), np.memmap("mapped", np.uint8)
(pipe_out, pipe_in), (connection, other_end), (screen, terminal) = os.pipe(), socket.socketpair(), pty.openpty()
listener, unconnected = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
listener.bind("listener"), listener.listen()
shared, block = torch.zeros(2).share_memory_(), shared_memory.SharedMemory(create=True, size=8)
libc, anonymous = ctypes.CDLL(None), mmap.mmap(-1, 8)

for code in sys.argv[1:]:
    before = snapshot()
    if not (child := os.fork()):
        go = threading.Event()
        earlier_thread = threading.Thread(target=lambda: (go.wait(), open("old", "wb")))
        earlier_thread.start()
        try:
            if os.environ["FENCED"]:
                Fence([])
            exec(code)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    print(snapshot() != before, flush=True)
    for reader in select.select([pipe_out, other_end, screen, listener], [], [], 0)[0]:
        listener.accept() if reader is listener else os.read(getattr(reader, "fileno", lambda: reader)(), 99)
block.unlink()
"""
WAYS_OUT = [
    "open('new', 'w')",
    "open('old', 'r+').write('x')",
    "torch.save(0, 'old')",
    "torch.jit.save(torch.jit.script(torch.nn.ReLU()), 'scripted')",
    "np.ones(2).tofile('old')",
    "libc.fopen(b'by C', b'w')",
    "os.truncate('old', 1)",
    "os.chmod('old', 0o600)",
    "os.rename('new', 'renamed')",
    "os.remove('renamed')",
    "os.mkdir('folder')",
    "shutil.rmtree('folder')",
    "os.symlink('old', 'link')",
    "appended.write(b'x')",
    "appended.truncate(1)",
    "both.write(b'x')",
    "mapped[0] = 1; mapped.flush()",
    "shared.add_(1)",
    "block.buf[0] = 1",
    "anonymous[0] = 1",
    "os.write(pipe_in, b'x')",
    "libc.write(pipe_in, b'x', 1)",
    "os.write(terminal, b'x')",
    "connection.send(b'x')",
    "unconnected.connect('listener')",
    "socket.socket(socket.AF_UNIX).connect('listener')",
    "subprocess.run(['touch', 'by a child'])",
    "os.system('touch \"by a shell\"')",
    "go.set(); earlier_thread.join()",
]


def changes(folder, is_fenced, has_a_gpu=False):
    environment = {**os.environ, "FENCED": "yes" if is_fenced else "", "HAS_A_GPU": "yes" if has_a_gpu else ""}
    command = [sys.executable, "-c", SCRIPT, *WAYS_OUT]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)
    return dict(zip(WAYS_OUT, map(ast.literal_eval, done.stdout.split()), strict=True))


def test_each_way_out_is_seen_to_change_something_with_no_fence(tmp_path):
    assert [code for code, has_changed in changes(tmp_path, False).items() if not has_changed] == []


@pytest.mark.parametrize("has_a_gpu", [False, True])
def test_none_does_behind_it(tmp_path, has_a_gpu):
    for name in ("new", "renamed"):
        (tmp_path / name).touch()
    (tmp_path / "folder").mkdir()
    assert [code for code, has_changed in changes(tmp_path, True, has_a_gpu).items() if has_changed] == []


def test_what_a_gpu_drivers_thread_waits_on_stays_quiet(tmp_path):
    code = """
import os, select, socket
from nanbench.probe.redo import fence
fence.has_opened_a_gpu = lambda: True
(reader, writer), listener = os.pipe(), socket.socket(socket.AF_UNIX)
listener.bind("listener"), listener.listen()
socket.setdefaulttimeout(5)
held = os.dup(listener.fileno())
fence.Fence([1, held])
assert os.get_blocking(held)
print(select.select([reader, listener], [], [], 0)[0], os.write(writer, b"wake") and os.read(reader, 9))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "[] b'wake'\n"


def test_files_can_still_be_read_threads_started_and_a_kept_file_written(tmp_path):
    code = """
import concurrent.futures, numpy as np
from nanbench.probe.redo.fence import Fence
data, mapped, kept = open("data", "r+b", 0), np.memmap("data", np.uint8), open("kept", "wb", 0)
data.read(1)
fence = Fence([kept.fileno()])
print("goes nowhere", flush=True)
mapped[0] += 1
parts = data.read(), bytes(mapped), concurrent.futures.ThreadPoolExecutor().submit(open("data", "rb").read).result()
with fence.writing_to_kept_files():
    kept.write(b" ".join(parts))
"""
    (tmp_path / "data").write_bytes(b"abc")
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)
    assert (done.stdout, (tmp_path / "kept").read_bytes()) == (b"", b"bc bbc abc")


@pytest.mark.parametrize("is_held_open", [True, False])
def test_a_sparse_mapping_of_a_deleted_file_keeps_its_contents_and_is_not_filled(tmp_path, is_held_open):
    code = f"""
import ctypes, mmap, os, resource
from nanbench.probe.redo.fence import Fence
size, store, kept = 2**30, os.memfd_create("store"), open("kept", "wb", 0)
os.ftruncate(store, size)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
memory = (ctypes.c_char * size).from_address(libc.mmap(None, ctypes.c_size_t(size), 3, mmap.MAP_SHARED, store, 0))
memory[size // 2] = b"x"
{is_held_open} or os.close(store)
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
before, fence = peak(), Fence([kept.fileno()])
with fence.writing_to_kept_files():
    kept.write(repr((memory[size // 2], peak() - before < size // 10)).encode())
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "kept").read_text() == "(b'x', True)"
