"""The plugin contract. A scenario's package defines `SCENARIO`, an instance of `Scenario`."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, get_args

from nanbench.evidence.operations import Fault, Mechanism
from nanbench.names import canonical
from nanbench.plugin.claims import Claim, Exhibit
from nanbench.plugin.command import Command
from nanbench.plugin.pins import Pin, pins_in
from nanbench.plugin.terms import BASELINE, WEB_SCHEMES, Remedy, Role

if TYPE_CHECKING:
    from nanbench.probe.trial.interface import Trial

_VARIANT_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_LINE_OF_A_PACKAGE = re.compile(r"\w[\w/-]*\.py:[1-9]\d*")


@dataclass(frozen=True)
class Variant:
    """A named change to the config."""

    name: str
    role: Role
    summary: str
    changes: Mapping[str, Any] = field(default_factory=dict)
    remedy: Remedy | None = None
    """Which folk remedy this is, if any. The overview compares them across scenarios."""
    quick: bool = False
    """Whether the quick profile runs this variant. If no variant says so, all are run."""
    hazard_is_harmless: bool = False
    """The change makes the hazard's quantity harmless, so passing its limit does not count as masking."""


def folk_remedies() -> list[Variant]:
    """Returns the three folk remedies as variants of a `Command`. They act on every optimizer, at its step."""
    return [
        Variant("clip", "fix", "Clip the gradient norm at 1", {"grad_clip": 1.0}, remedy="clip"),
        Variant("lower_lr", "fix", "Divide the learning rate by 10", {"lr_factor": 0.1}, remedy="lower_lr"),
        Variant("skip", "fix", "Skip updates with non-finite gradients", {"skip_bad_updates": True}, remedy="skip"),
    ]


@dataclass(frozen=True)
class Hazard:
    """A scalar that predicts the failure, logged with `Trial.hazard`."""

    name: str
    limit: float
    """The value past which float32 arithmetic on the quantity gives out. A fix that passes it only masks the fault."""
    alarm: float | None = None
    """The value at which the hazard detector fires. By default it is the limit."""
    log_scale: bool = False

    @property
    def alarm_level(self) -> float:
        return self.limit if self.alarm is None else self.alarm


@dataclass(frozen=True, kw_only=True)
class Upstream:
    """How much of a scenario's cause was confirmed in public, in the project where it happened or in another."""

    confirmed: str
    """What a maintainer or a merged fix established."""
    ours: str
    """What the scenario's author added or measured."""
    links: Mapping[str, str] = field(default_factory=dict)
    """The addresses of the fix and of any other evidence, each by its label."""


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """One failure. It takes its name from its folder or its entry point.

    `train` and `random_score` are functions, or "module:function" relative to the scenario's package. The
    second form keeps torch out of `nanbench list`.
    """

    title: str
    symptom: str
    """What the person who hit it saw."""
    config: Any
    """A frozen dataclass with an integer field `budget`, in updates, or a `Command`. It is the baseline."""
    train: Callable[[Any, Trial], None] | str = ""
    """The training function. A `Command` needs none."""
    variants: Sequence[Variant]
    """The changes to try. List the real fix first: `THE FIX` marks it, and the report recommends it if it cures."""
    learned_score: float | None = None
    """The median score that a cure must reach. Without one, it must match the baseline's before that failed."""
    random_score: Callable[[Any], float] | str | None = None
    """Measures a random policy's score, given the config."""
    score_name: str = "return"
    hazard: Hazard | None = None
    claims: Sequence[Claim] = ()
    exhibits: Sequence[Exhibit] = ()
    detectors: Mapping[str, str] = field(default_factory=dict)
    """Further detectors, by name, each with what it checks."""
    source: str = ""
    """Where the failure was reported."""
    source_url: str = ""
    """The report's address, which starts with https:// or http://."""
    reconstruction: bool = False
    """The public report does not show the cause, and this is one that matches its symptoms."""
    upstream: Upstream | None = None
    """What was confirmed of the cause in public, if anything."""
    fault_lines: Sequence[str] = ()
    """The answer key for a fault in a pinned package: lines of the baseline's releases, as "package/module.py:12"."""
    fix_lines: Sequence[str] = ()
    """The lines that take their place, in the releases of the first fix."""
    differences: Sequence[str] = ()
    speedups: Sequence[str] = ()
    """The knobs that were turned to make it fail sooner."""
    illustrates: Fault | None = None
    """`nanbench diagnose` points people whose own root cause is of this kind to this scenario."""
    mechanism: Mechanism | None = None
    """With this, it does so only if their fault came about in the same way."""
    requires: Sequence[str] = ()
    """Distributions that the scenario needs. Their versions are recorded, and a change stops trials being reused.

    Without one, the scenario is listed with the command that installs it.
    """
    aftermath: int = 50
    """How many updates a poisoned run goes on for, so that late detectors have their chance."""
    processes: int = 1
    timeout: float = 900.0
    """Seconds for one trial."""

    def __post_init__(self) -> None:
        problems = list(self._problems())
        if problems:
            raise ValueError("; ".join(problems))

    @property
    def all_variants(self) -> list[Variant]:
        return [Variant(BASELINE, "baseline", "The failing configuration", quick=True), *self.variants]

    @property
    def pins(self) -> list[Pin]:
        """The releases that any of the variants pins."""
        configs = (self.config_for(variant.name, {}) for variant in self.all_variants)
        return list(dict.fromkeys(pin for each in configs if isinstance(each, Command) for pin in each.pins))

    def quick_variants(self, with_remedies: bool = False) -> list[Variant]:
        """Returns the variants of the quick profile.

        `with_remedies` adds one variant for each folk remedy that the quick ones lack.
        """
        chosen = [variant for variant in self.variants if variant.quick] or list(self.variants)
        if with_remedies:
            for variant in self.variants:
                if variant.remedy not in (None, *(other.remedy for other in chosen)):
                    chosen.append(variant)
        return [variant for variant in self.variants if variant in chosen]

    def variant(self, name: str) -> Variant:
        return next(variant for variant in self.all_variants if variant.name == name)

    def config_for(self, variant: str, settings: Mapping[str, Any]) -> Any:
        own = self.variant(variant).changes
        changes = {**settings, **own}
        if isinstance(self.config, Command) and "packages" in changes:
            layers = (*self.config.packages, *settings.get("packages", ()), *own.get("packages", ()))
            changes["packages"] = tuple(map(str, pins_in(layers)))
        return dataclasses.replace(self.config, **changes)

    def _problems(self) -> Sequence[str]:
        config = self.config
        if not dataclasses.is_dataclass(config) or isinstance(config, type):
            return ["config must be an instance of a frozen dataclass"]
        problems = []
        fields = dataclasses.asdict(config)
        if not config.__dataclass_params__.frozen:  # type: ignore[attr-defined]
            problems.append("config's dataclass must be frozen")
        is_command = isinstance(config, Command)
        if is_command and (self.train or self.hazard or self.random_score or self.detectors):
            problems.append("a Command cannot have train, a hazard, a random_score or detectors")
        if not (is_command or self.train):
            problems.append("it needs train, or a Command as its config")
        budget = fields.get("budget")
        if not ((type(budget) is int and budget >= 1) or (is_command and budget is None)):
            problems.append("config needs a field `budget`: a positive number of updates")
        try:
            json.dumps([fields, [dict(variant.changes) for variant in self.variants]])
        except TypeError as error:
            problems.append(f"config values must be numbers, strings, booleans, None or tuples of them ({error})")
        if self.learned_score is not None and not math.isfinite(self.learned_score):
            problems.append("learned_score must be finite")
        if self.source_url and not self.source_url.startswith(WEB_SCHEMES):
            problems.append(f"source_url must start with {' or '.join(WEB_SCHEMES)}")
        if self.upstream and not all(url.startswith(WEB_SCHEMES) for url in self.upstream.links.values()):
            problems.append(f"upstream's links must start with {' or '.join(WEB_SCHEMES)}")
        if self.upstream and self.reconstruction:
            problems.append("a cause that was confirmed upstream is no reconstruction")
        for line in (*self.fault_lines, *self.fix_lines):
            if not (is_command and _LINE_OF_A_PACKAGE.fullmatch(line)):
                problems.append('fault_lines and fix_lines need a Command, and lines such as ("package/module.py:12",)')
                break
        if self.illustrates not in (None, *get_args(Fault)):
            problems.append(f"illustrates must be one of {', '.join(get_args(Fault))}")
        if self.mechanism not in (None, *get_args(Mechanism)):
            problems.append(f"mechanism must be one of {', '.join(get_args(Mechanism))}")
        taken = {BASELINE}
        for variant in self.variants:
            problems += [f"variant {variant.name!r} {fault}" for fault in _faults(variant, config, taken)]
            taken.add(canonical(variant.name))
        return problems


def _faults(variant: Variant, config: Any, taken: set[str]) -> Sequence[str]:
    unknown = sorted(set(variant.changes) - {each.name for each in dataclasses.fields(config)})
    shared = ("budget", "folder", "leave_out", "score") if isinstance(config, Command) else ("budget",)
    checks = (
        (not _VARIANT_NAME.fullmatch(variant.name), "must be named with letters, digits, '_', '.' and '-'"),
        (canonical(variant.name) in taken, "repeats a name"),
        (variant.role not in get_args(Role)[1:], "needs the role fix, workaround or control"),
        (variant.remedy not in (None, *get_args(Remedy)), "names a remedy other than clip, lower_lr or skip"),
        (not variant.changes, "changes nothing"),
        (bool(unknown), f"changes {', '.join(unknown)}, which the config does not have"),
        *((key in variant.changes, f"changes the {key}, which all variants share") for key in shared),
    )
    if isinstance(config, Command) and not unknown:
        dataclasses.replace(config, **variant.changes)  # raises for arguments that cannot be read
    return [fault for failed, fault in checks if failed]
