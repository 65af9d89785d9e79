"""Setting up a command so that the probe is attached to every Python that it starts."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import nanbench
from nanbench.errors import InputError
from nanbench.evidence.plans import RunPlan
from nanbench.plugin.command import SHELLS
from nanbench.probe.agent import process_names, startup
from nanbench.probe.agent.shared_folder import SharedFolder

# In memory where possible: on some disks, writing to a mapped file when they are full kills the writer.
_SHARED_MEMORY = "/dev/shm"
_SETS_THE_PATH = re.compile(r"(?<![^\s;&(])PYTHONPATH=")


def require_program(program: str, path: str | None = None) -> None:
    if shutil.which(program, path=path) is None:
        hint = f". Put the interpreter first: python {program}" if program.endswith(".py") else ""
        hint = f". To set a variable, begin with: env {program}" if "=" in program and " " not in program else hint
        raise InputError(f"cannot run {program!r}: there is no such program{hint}")


@contextlib.contextmanager
def shared_folder(plan: RunPlan, scratch: Path) -> Iterator[SharedFolder]:
    """Make the folder through which one run's processes get their plan and report."""
    with contextlib.ExitStack() as cleanup:
        try:
            shared = SharedFolder(Path(tempfile.mkdtemp(dir=scratch)))
            memory = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else scratch
            in_memory = tempfile.TemporaryDirectory(prefix="nanbench-", dir=memory, ignore_cleanup_errors=True)
            shared.memory.symlink_to(cleanup.enter_context(in_memory))
            shared.write_plan(plan)
            shutil.copy(startup.__file__, shared.folder / "sitecustomize.py")
        except OSError as error:
            raise InputError(f"cannot write to the temporary folder {scratch.parent}: {error.strerror}") from None
        yield shared


def attached(
    words: Sequence[str], variables: Mapping[str, str], shared: SharedFolder, seed: int, packages: Sequence[Path] = ()
) -> tuple[list[str], dict[str, str]]:
    """Returns a command and its environment variables, changed so that each Python that it starts loads the probe.

    Each also finds the `packages` before any others of their names.
    """
    first = os.pathsep.join(map(str, [shared.folder, *packages]))
    if Path(words[0]).name in ("env", *SHELLS):  # it may set a PYTHONPATH of its own in place of ours
        ours = first if Path(words[0]).name == "env" else shlex.quote(first)
        words = [_SETS_THE_PATH.sub(lambda found: f"{found[0]}{ours}{os.pathsep}", word) for word in words]
    environment = {**variables, process_names.VARIABLE: "main"}
    if environment.get("PYTHONHASHSEED", "") in ("", "random"):
        environment["PYTHONHASHSEED"] = str(seed % 2**32)
    environment["NANBENCH_PACKAGE"] = nanbench.__file__
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [first, variables.get("PYTHONPATH")]))
    return list(words), environment
