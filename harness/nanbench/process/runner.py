"""The one runner of a user's command: it starts it, contains it if it has a private copy, waits, and stops it."""

from __future__ import annotations

import contextlib
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from nanbench.debug_log import log, log_observation, log_swallowed
from nanbench.errors import InputError
from nanbench.evidence.runs import Leftover
from nanbench.evidence.swallowed import note_swallowed
from nanbench.probe.agent.shared_folder import SharedFolder
from nanbench.process.attaching import attached, require_program
from nanbench.process.containment.supervisor import Supervisor
from nanbench.process.exits import Exits
from nanbench.process.output import Output
from nanbench.process.permissions import UNCONTAINED, Permissions, Refusal
from nanbench.process.private_copy import PrivateCopy, caches_in_place, surround
from nanbench.process.processes import family, kill, leftovers
from nanbench.process.reads import Reads
from nanbench.process.script_run import ScriptRun
from nanbench.process.stopping import Standstill, StopRule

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
    """The copy of its folder in which the command runs, contained unless `permissions` say otherwise."""
    permissions: Permissions = field(default_factory=Permissions)
    reads: Reads | None = None
    """Is told of the files that it opens, if it is contained."""
    packages: Sequence[Path] = ()
    """Folders that go first on Python's path."""


class Listener:
    """Follows a run for whoever started it."""

    def on_poll(self, runner: Runner) -> None:
        """Called many times a second while the run lasts."""

    def is_enough(self, runner: Runner) -> bool:
        """Whether to stop the run now, although its `StopRule` is not met."""
        return False


class Runner:
    """Runs a command once, with the probe attached by the plan in `shared`."""

    def __init__(self, launch: Launch, shared: SharedFolder, listener: Listener) -> None:
        self._launch, self._listener, self._plan = launch, listener, shared.read_plan()
        self._supervisor: Supervisor | None = None
        self._is_stuck, self._exits = False, Exits(shared)
        self._ended_at: float | None = None
        self.shared, self.rule = shared, StopRule(self._plan)
        self.left: list[Leftover] = []
        """The script's processes that have outlived the command so far."""
        self.awaits_copies = True
        """Whether forked copies that are still searching when the command has ended are waited for."""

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
        log.debug("Starting %s%s", shlex.join(launch.words), " in a private copy" if launch.copy else "")
        with contextlib.ExitStack() as containment, self._exits:
            self.process = self._start(containment)
            if launch.output and self.process.stdout:
                launch.output.start(self.process.stdout)
            try:
                was_stopped = self._wait()
            finally:
                exit_code = self.process.poll()
                # Only the user's own run may leave a process behind.
                if self._plan.is_the_users_own:
                    self._kill({search.pid for search in self.rule.searches if search.is_in_a_copy})
                else:
                    kill(self.members)
                self.process.wait()
            have_exited = self._exits.clean(self.process.pid, exit_code)
        if launch.output:
            launch.output.finish()
        run = ScriptRun.read(
            shared,
            have_exited,
            exit_code=exit_code,
            leftovers=[] if was_stopped else self.left,
            was_stopped=was_stopped,
            refusals=self._refusals(exit_code),
            is_stuck=self._is_stuck,
        )
        _log_the_end(run)
        return run

    def _start(self, containment: contextlib.ExitStack) -> subprocess.Popen[bytes]:
        launch, copy, shared = self._launch, self._launch.copy, self.shared
        words, variables = launch.words, launch.variables
        if copy:
            memory, permissions = shared.memory.resolve(), launch.permissions
            if not permissions.uncontained:
                own = [copy.mirror, shared.folder.resolve(), self._plan.out.resolve(), memory]
                own += caches_in_place(variables) if permissions.network else []
                supervisor = Supervisor(own, copy.original, permissions, bool(self._plan.replay), launch.reads)
                self._supervisor = containment.enter_context(supervisor)
            words, variables = copy.redirect(words, variables, surround(copy, variables, permissions, memory / "t"))
            with contextlib.chdir(copy.path):
                require_program(words[0], variables.get("PATH"))
        words, environment = attached(words, variables, shared, self._plan.seed, launch.packages)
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
        standstill = Standstill(self.shared, self.members, self._plan.waits.standstill)
        while True:
            try:
                if (has_to_be_stopped := self._poll(standstill)) is not None:
                    return has_to_be_stopped
            except Exception:  # a fault in following the user's own run must not end it
                if not self._plan.is_the_users_own:
                    raise
                note_swallowed()
                if self.process.poll() is not None:
                    return False
            time.sleep(_POLL_SECONDS)

    def _poll(self, standstill: Standstill) -> bool | None:
        """Returns what `_wait` does, or None to wait on."""
        has_ended = self.process.poll() is not None
        if self.rule.is_met(self.shared):
            return True
        self._kill(self.rule.newly_hung())
        self._exits.look()
        if has_ended and not self._awaits_leftovers():
            return self.rule.is_met(self.shared)
        self._listener.on_poll(self)
        self._is_stuck = self._supervisor is not None and standstill.is_due_to(self._supervisor.refusals)
        return True if self._is_stuck or self._listener.is_enough(self) else None

    def _awaits_leftovers(self) -> bool:
        self._ended_at, alive = self._ended_at or time.monotonic(), leftovers(self.shared)
        copies = {search.pid for search in self.shared.searches() if search.is_in_a_copy}
        self.left = [each for each in alive if each.pid not in copies]
        if self.awaits_copies and any(each.pid in self.rule.awaited_copies for each in alive):
            return True
        if any(each.may_train for each in self.left) and time.monotonic() < self._ended_at + self._plan.waits.leftovers:
            return True
        return bool(self.left) and self.rule.awaits_a_search

    def _kill(self, pids: set[int]) -> None:
        """Kill those of these that are still the run's. The number of one that has ended may be another's by now."""
        if pids:
            kill(lambda: [member for member in self.members() if member.pid in pids])

    def _refusals(self, exit_code: int | None) -> list[Refusal]:
        if self._supervisor is None:
            return []
        if exit_code and self._launch.output:
            self._supervisor.refusals.add_from_output(self._launch.output.tail[-1000:], self._launch.permissions)
        return self._supervisor.refusals.in_order()


def _log_the_end(run: ScriptRun) -> None:
    log.debug("The command %s.", "was stopped" if run.was_stopped else f"ended with code {run.exit_code}")
    for refusal in run.refusals:
        log.debug("It was refused %s.", refusal.action)
    for observation in run.observations:
        log_observation(observation)
    for search in run.searches:
        for sighting in search.sightings:
            log.debug("Search %s saw that %s (%s).", search.name, sighting.origin, sighting.found_by or "unconfirmed")
        log.debug(
            "Search %s %s. %s", search.name, "ended" if search.is_done else "is unfinished", " ".join(search.notes)
        )
        log_swallowed(f"search {search.name}", search.swallowed)
