from pathlib import Path

import click

from nanbench.cli import options
from nanbench.errors import InputError


@click.command("install")
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@options.scenario_paths
def command(names: tuple[str, ...], scenario_paths: tuple[Path, ...]) -> int:
    """Install the packages that scenarios pin, into a cache beside this environment.

    NAME is a scenario, `all`, or one release as name==version. The environment itself is not changed.
    """
    from nanbench.cli.terminal import say
    from nanbench.evidence.text import plural
    from nanbench.names import canonical
    from nanbench.plugin.pins import Pin, not_installed
    from nanbench.plugin.registry import Broken, Registry

    registry, pins = Registry(scenario_paths), list[Pin]()
    for name in names:
        if not set(name).isdisjoint("=<>"):
            try:
                pins.append(Pin.parse(name))
            except ValueError as error:
                raise InputError(str(error)) from None
        elif canonical(name) == "all":
            pins += [pin for each in map(registry.find, registry.names) if each.scenario for pin in each.scenario.pins]
        elif scenario := (found := registry.find(name)).scenario:
            pins += scenario.pins
        elif isinstance(found, Broken):
            raise InputError(f"scenario {found.name!r} cannot be loaded: {found.explain()}")
    failures = []
    for pin in not_installed(pins):
        say(f"Installing {pin}")
        try:
            pin.install()
        except InputError as error:  # one release that has gone must not cost the other scenarios theirs
            say(f"nanbench: error: {error}", err=True)
            failures.append(pin)
    if failures:
        return 3
    cached = f"The cache has {plural(len(set(pins)), 'pinned package')} for that"
    say(f"{cached}, in {pins[0].folder.parents[1]}" if pins else "Nothing is pinned, so there is nothing to install.")
    return 0
