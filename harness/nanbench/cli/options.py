"""Options that several commands take."""

import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from nanbench.evidence.swallowed import DEBUG_LOG_VARIABLE
from nanbench.process.permissions import Permissions

Command = TypeVar("Command", bound=Callable[..., int])
PATH = click.Path(path_type=Path)
MOST_SEEDS = 10_000
LARGEST_SEED = 2**31 - 1 - MOST_SEEDS


class _Seconds(click.ParamType):  # type: ignore[type-arg]
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = click.FLOAT.convert(value, param, ctx)
        if not (math.isfinite(number) and number > 0):
            self.fail(f"{value!r} is not a positive number of seconds", param, ctx)
        return float(number)


class _VariantAndSeed(click.ParamType):  # type: ignore[type-arg]
    name = "variant:seed"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, int]:
        variant, _, seed = value.rpartition(":")
        if not variant.strip():
            self.fail(f"{value!r} is not VARIANT:SEED, as in baseline:3", param, ctx)
        return variant.strip(), click.IntRange(0, LARGEST_SEED + MOST_SEEDS).convert(seed, param, ctx)


class _PartOfANight(click.ParamType):  # type: ignore[type-arg]
    name = "k/n"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, int]:
        if value.count("/") != 1:
            self.fail(f"{value!r} is not K/N, as in 2/4", param, ctx)
        number, count = value.split("/")
        parts = click.IntRange(1).convert(count, param, ctx)
        return click.IntRange(1, parts).convert(number, param, ctx), parts


SECONDS, TRIAL, PART, JOBS = _Seconds(), _VariantAndSeed(), _PartOfANight(), click.IntRange(1, 4096)

scenario_paths = click.option(
    "--scenario-path",
    "scenario_paths",
    type=PATH,
    multiple=True,
    metavar="DIR",
    help="A folder that holds scenario folders. May be repeated.",
)
settings = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change the config, before each variant's own changes. May be repeated.",
)
jobs = click.option(
    "--jobs",
    type=JOBS,
    metavar="N",
    help="Trials at once.  [default: the available cores]",
)
seeds = click.option(
    "--seeds", type=click.IntRange(1, MOST_SEEDS), metavar="N", help="[default: 5 when quick, 10 when full]"
)
first_seed = click.option("--first-seed", type=click.IntRange(0, LARGEST_SEED), default=0, metavar="K")
ray_address = click.option("--ray", "ray_address", metavar="ADDRESS", help="Run the trials on this Ray cluster.")
trials_per_gpu = click.option(
    "--trials-per-gpu", type=click.IntRange(1, 64), default=2, show_default=True, metavar="N", help="At once."
)


def _start_the_debug_log(context: click.Context, parameter: click.Parameter, file: Path | None) -> None:
    if file:
        from nanbench.debug_log import logging_to

        context.with_resource(logging_to(file))


debug_log = click.option(
    "--debug-log",
    type=PATH,
    envvar=DEBUG_LOG_VARIABLE,
    expose_value=False,
    callback=_start_the_debug_log,
    metavar="FILE",
    help="Append what nanbench does, and each exception that it swallows, to this file.",
)


def profile(default: str) -> Callable[[Command], Command]:
    choices = click.Choice(["quick", "full"], case_sensitive=False)
    return click.option("--profile", type=choices, default=default, show_default=True, help="A few variants, or all.")


def permissions(function: Callable[..., int]) -> Callable[..., int]:
    """Adds the options that loosen a run's containment, and passes them on as `permissions`."""

    @click.option(
        "--allow-write",
        type=click.Path(readable=False),
        multiple=True,
        metavar="PATH",
        help="A file, folder or device that a contained run may write to. May be repeated.",
    )
    @click.option("--allow-network", is_flag=True, help="Let a contained run reach servers and other programs.")
    @click.option("--uncontained", is_flag=True, help="Do not contain it: every run repeats all of its effects.")
    @functools.wraps(function)
    def with_permissions(allow_write: tuple[str, ...], allow_network: bool, uncontained: bool, **rest: Any) -> int:
        if "" in allow_write:  # as from a variable that is not set, and it would mean this folder
            raise click.UsageError("--allow-write was given an empty path")
        # A shell leaves the tilde of --allow-write=~/runs alone.
        paths = (Path(os.path.realpath(os.path.expanduser(path))) for path in allow_write)  # noqa: PTH111
        return function(permissions=Permissions(tuple(dict.fromkeys(paths)), allow_network, uncontained), **rest)

    return with_permissions


def typed_command(function: Command) -> Command:
    """Adds the options that, with the words of a command, make a `TypedCommand`."""
    updates = click.IntRange(1, 2**62)
    for option in reversed(
        (
            click.option(
                "--patch",
                "patches",
                type=PATH,
                multiple=True,
                metavar="FILE",
                help="A variant: a patch, as git diff writes it. May be repeated.",
            ),
            click.option(
                "--try",
                "tries",
                multiple=True,
                metavar="NAME=ARGS",
                help="A variant: extra arguments. May be repeated.",
            ),
            click.option(
                "--remedies", is_flag=True, help="Three variants: clip, lower_lr and skip, with no change to the code."
            ),
            click.option(
                "--score",
                default="",
                metavar="REGEX",
                help="Its group is a score in the output, and higher is better.  [default: Gymnasium's returns]",
            ),
            click.option(
                "--budget",
                type=updates,
                metavar="UPDATES",
                help="Optimizer steps for each run.  [default: the script's own end]",
            ),
            click.option(
                "--leave-out",
                multiple=True,
                metavar="PATTERN",
                help="A path or name in this folder not to copy. May be repeated.",
            ),
        )
    ):
        function = option(function)
    return function
