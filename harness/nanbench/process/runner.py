"""The one runner of a user's command: it starts it, contains it if it has a private copy, waits, and stops it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from nanbench.errors import InputError
from nanbench.probe.script.shared_folder import SharedFolder
from nanbench.process.attaching import attached, require_program
from nanbench.process.containment.supervisor import Supervisor
from nanbench.process.output import Output
from nanbench.process.permissions import UNCONTAINED, Permissions, Refusal
from nanbench.process.private_copy import PrivateCopy
from nanbench.process.processes import SECONDS_FOR_LEFTOVERS, Leftover, family, leftovers, stop, suspend
from nanbench.process.script_run import ScriptRun
from nanbench.process.stopping import Standstill, StopRule
from nanbench.process.surroundings import caches_in_place, surround

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Launch:
    """How to start a command. With only `words` and `variables`, it runs as if the user had typed it."""

    words: Sequence[str]
    variables: Mapping[str, str]
    stdin: int | None = None
    output: Output | None = None
    """Takes all that it prints."""
    copy: PrivateCopy | None = None
    """It runs there, and is contained unless `permissions` say otherwise."""
    permissions: Permissions = field(default_factory=Permissions)


class Listener:
    """Follows a run for whoever started it."""

    def on_poll(self, runner: Runner) -> None:
        """Called many times a second while the run lasts."""

    def is_enough(self, runner: Runner) -> bool:
        """Whether to stop the run now, although its `StopRule` is not met."""
        return False

    def on_hold(self) -> None:
        """Called when a process is held at its harm."""

    def on_save(self, path: str) -> None:
        """Called when stopping has to wait for this file to be written."""


class Runner:
    """Runs a command once, with the probe attached by the plan in `shared`."""

    def __init__(self, launch: Launch, shared: SharedFolder, listener: Listener) -> None:
        self._launch, self._listener, self._plan = launch, listener, shared.read_plan()
        self._supervisor: Supervisor | None = None
        self._is_stuck = self._is_held = False
        self.shared, self.rule = shared, StopRule(self._plan)
        self.left: list[Leftover] = []
        """The processes that have outlived the command so far."""

    @property
    def has_ended(self) -> bool:
        """Whether the command's own process had ended when it was last polled."""
        return self.process.returncode is not None

    def members(self) -> list[psutil.Process]:
        """Returns all of the run's processes."""
        command = [] if self.has_ended else [self.process.pid]
        return family(self.shared.folder, [*command, *(self._supervisor.roots() if self._supervisor else [])])

    def run(self) -> ScriptRun:
        """Run the command until it ends or is to be stopped. Raises InputError if it cannot be started."""
        launch, shared = self._launch, self.shared
        with contextlib.ExitStack() as containment:
            self.process = self._start(containment)
            if launch.output and self.process.stdout:
                launch.output.start(self.process.stdout)
            was_stopped = True
            try:
                was_stopped = self._wait()
            finally:
                exit_code = self.process.poll()
                # Only the user's own run may leave a process behind.
                if was_stopped or launch.copy or self._plan.replay:
                    stop(self.members, self._listener.on_save, launch.copy.mirror if launch.copy else None)
                    self.process.wait()
        if launch.output:
            launch.output.finish()
        left = [] if was_stopped else self.left
        refusals = self._refusals(exit_code)
        return ScriptRun(shared.reports(), shared.searches(), exit_code, was_stopped, left, refusals, self._is_stuck)

    def _start(self, containment: contextlib.ExitStack) -> subprocess.Popen[bytes]:
        launch, copy, shared = self._launch, self._launch.copy, self.shared
        words, variables = launch.words, launch.variables
        if copy:
            memory, permissions = shared.memory.resolve(), launch.permissions
            if not permissions.uncontained:
                own = [copy.mirror, shared.folder.resolve(), self._plan.out.resolve(), memory]
                supervisor = Supervisor(
                    [*own, *caches_in_place(variables)], copy.original, permissions, pretend=bool(self._plan.replay)
                )
                self._supervisor = containment.enter_context(supervisor)
            words, variables = copy.redirect(words, variables, surround(copy, variables, permissions, memory / "t"))
            with contextlib.chdir(copy.path):
                require_program(words[0], variables.get("PATH"))
        words, environment = attached(words, variables, shared, self._plan.seed)
        stdout, stderr = (subprocess.PIPE, subprocess.STDOUT) if launch.output else (None, None)
        folder: Path | None = copy.path if copy else None

        def spawn() -> subprocess.Popen[bytes]:
            try:
                return subprocess.Popen(
                    words, cwd=folder, env=environment, stdin=launch.stdin, stdout=stdout, stderr=stderr
                )
            except OSError as error:
                raise InputError(f"cannot run {launch.words[0]!r}: {error.strerror}") from None

        try:
            return self._supervisor.start(spawn) if self._supervisor else spawn()
        except OSError as error:
            raise InputError(
                f"cannot contain the command: {error.strerror}. To run it anyway, add {UNCONTAINED}"
            ) from None

    def _wait(self) -> bool:
        """Returns whether the run has to be stopped, and has not ended by itself."""
        ended_at, standstill = None, Standstill(self.shared, self.members)
        while not self.rule.is_met(self.shared):
            for pid in self.rule.hung():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            if self.process.poll() is not None:
                self.left, ended_at = leftovers(self.shared), ended_at or time.monotonic()
                may_train = any(each.may_train for each in self.left)
                is_awaited = may_train and time.monotonic() < ended_at + SECONDS_FOR_LEFTOVERS
                if not (is_awaited or (self.left and self.rule.awaits_a_search)):
                    return self.rule.is_met(self.shared)
            if self.rule.is_stopping and not (self._is_held or self._plan.trial):
                self._hold()
            self._listener.on_poll(self)
            self._is_stuck = self._supervisor is not None and standstill.is_due_to(self._supervisor.refusals)
            if self._is_stuck or self._listener.is_enough(self):
                break
            time.sleep(_POLL_SECONDS)
        return True

    def _hold(self) -> None:
        """Suspend the rest of the run while the harmed processes search, so that it saves nothing meanwhile."""
        self._is_held = True
        self._listener.on_hold()
        if not self.rule.has_peers:
            suspend(self.members(), but={search.pid for search in self.shared.searches()})

    def _refusals(self, exit_code: int | None) -> list[Refusal]:
        if self._supervisor is None:
            return []
        if exit_code and self._launch.output:
            self._supervisor.refusals.add_from_output(self._launch.output.tail[-1000:], self._launch.permissions)
        return self._supervisor.refusals.in_order()
