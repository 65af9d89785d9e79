"""The Jinja2 environment that every page is rendered in. Everything is escaped unless it is `Markup`."""

import base64
import functools
import hashlib
import re
from importlib import resources
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nanbench import __version__
from nanbench.plugin.terms import WEB_SCHEMES
from nanbench.redaction.redactor import what_to_fill_in
from nanbench.report import code, curves, fix, path, wording

_SCRIPTS = ("navigation.js", "copying.js", "search.js")


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(**context)


def _with_code(sentence: str) -> Markup:
    """Returns a sentence in which what stands between backticks is set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(Markup.escape(sentence))))


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("nanbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates = resources.files("nanbench.report") / "templates"
    script = "\n".join((templates / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(code=code, curves=curves, fix=fix, path=path, wording=wording, version=__version__)
    environment.globals.update(script=Markup(script), script_digest=digest, what_to_fill_in=what_to_fill_in)
    environment.filters.update(number=wording.number, with_code=_with_code)
    environment.tests["web_address"] = lambda text: text.startswith(WEB_SCHEMES)
    return environment
