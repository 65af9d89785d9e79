from pathlib import Path

import click

from nanbench.cli import options


@click.command("list")
@click.argument("name", required=False)
@options.scenario_paths
def command(name: str | None, scenario_paths: tuple[Path, ...]) -> int:
    """List the scenarios, or one scenario's variants and settings."""
    import dataclasses

    from nanbench.cli.terminal import say, show_table
    from nanbench.plugin.registry import Registry
    from nanbench.plugin.settings import spell

    registry = Registry(scenario_paths)
    if name:
        scenario = registry.get(name).scenario
        variants = [(v.name, v.role, "yes" if v.quick else "", v.summary) for v in scenario.all_variants]
        show_table(("Variant", "Role", "Quick", "What it does"), variants, title=scenario.title)
        say()
        show_table(("Setting", "Value"), [(k, spell(v)) for k, v in dataclasses.asdict(scenario.config).items()])
        return 0
    plugins, broken = registry.everything()
    kinds = {p.name: "built-in, core" if p.source.is_core else p.source.kind for p in plugins}
    rows = [(p.name, kinds[p.name], len(p.scenario.all_variants), p.scenario.title) for p in plugins]
    rows += [(p.name, p.kind, len(p.scenario.all_variants), p.scenario.title) for p in broken if p.scenario]
    show_table(("Scenario", "From", "Variants", "Failure"), rows)
    for plugin in broken:
        say(f"Not available: {plugin.name} ({plugin.kind}): {plugin.reason}")
    return 0
