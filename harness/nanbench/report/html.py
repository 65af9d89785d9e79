"""The Jinja2 environment that every page is rendered in. Everything is escaped unless it is `Markup`."""

import functools
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from nanbench import __version__
from nanbench.report import wording


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(**context)


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("nanbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, version=__version__)
    environment.filters["number"] = wording.number
    return environment
