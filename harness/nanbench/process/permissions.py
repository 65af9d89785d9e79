"""What the user allows a contained run, and what such a run was refused."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

ALLOW_NETWORK = "--allow-network"
UNCONTAINED = "--uncontained"
_MOST_REFUSALS, _MOST_NAMED = 1000, 3
# Neither of these comes to the supervisor: Landlock refuses the first, and the library itself the second.
_READ_A_DEVICE = re.compile(r"(/dev/[\w/.-]+).*Permission denied|Permission denied.*?(/dev/[\w/.-]+)")
_HUB_IS_OFFLINE = re.compile(r"HF_HUB_OFFLINE|offline[ -]mode", re.IGNORECASE)


@dataclass(frozen=True)
class Permissions:
    """What a command may do beyond changing its private copy, when nanbench runs it again."""

    writable: tuple[Path, ...] = ()
    """The absolute paths that the command may write to, with their links resolved."""
    network: bool = False
    uncontained: bool = False

    @property
    def options(self) -> list[str]:
        """The options that ask for these permissions, as they are typed."""
        words = [word for path in self.writable for word in ("--allow-write", str(path))]
        if self.network:
            words.append(ALLOW_NETWORK)
        if self.uncontained:
            words.append(UNCONTAINED)
        return words

    def allows_writing(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.writable))


@dataclass
class Refusal:
    """One thing that a contained run tried to do, and was kept from."""

    action: str
    """What the run tried, as in "a write to /data/log.csv"."""
    option: str
    """The option that allows the action."""
    name: str = ""
    """The word by which an error message would speak of the action."""
    first: float = field(default_factory=time.monotonic)
    last: float = field(default_factory=time.monotonic)


class Refusals:
    """Collects a run's refusals, each once."""

    def __init__(self) -> None:
        self._by_action: dict[str, Refusal] = {}

    def add(self, action: str, option: str, name: str = "") -> None:
        if known := self._by_action.get(action):
            known.last = time.monotonic()
            return
        if len(self._by_action) == _MOST_REFUSALS:
            del self._by_action[next(iter(self._by_action))]
        self._by_action[action] = Refusal(action, option, name)

    def add_write(self, path: Path, to_allow: Sequence[Path], remark: str = "") -> None:
        self.add(f"a write to {path}{remark}", shlex.join(Permissions(tuple(to_allow)).options), path.name)

    def add_from_output(self, output: str, permissions: Permissions) -> None:
        """Add the refusals that only the run's last words can tell of."""
        if device := _READ_A_DEVICE.search(output):
            path = device[1] or device[2]
            self.add(f"the device {path}", f"--allow-write {path}", path)
        if not permissions.network and (offline := _HUB_IS_OFFLINE.search(output)):
            self.add("a download", ALLOW_NETWORK, offline[0])

    def in_order(self) -> list[Refusal]:
        """Returns the refusals, with the most recent last."""
        return sorted(self._by_action.copy().values(), key=lambda refusal: refusal.last)


def last_refusal(refusals: Sequence[Refusal], output: str) -> str:
    """Returns a sentence on the refusal that is likeliest to have stopped a run, or "" if it had none."""
    named = [refusal for refusal in refusals if refusal.name and refusal.name in output[-1000:]]
    return f"Before that, it was refused {describe_refusals((named or refusals)[-1:])}" if refusals else ""


def describe_refusals(refusals: Sequence[Refusal]) -> str:
    """Returns the end of a sentence that names the first few refusals, and then the options that allow those."""
    shown, more = refusals[:_MOST_NAMED], len(refusals) - _MOST_NAMED
    actions = ", ".join(refusal.action for refusal in shown) + (f" and {more:,} more" if more > 0 else "")
    return f"{actions}. To allow that, add {' '.join(dict.fromkeys(refusal.option for refusal in shown))}"
