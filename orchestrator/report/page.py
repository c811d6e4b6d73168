"""A page: a template, with its style and its script inside it. The script draws the data."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import jinja2

from jitney.memory_store.store import Store
from jitney.orchestrator.report.contents import PageContents

ASSETS = Path(__file__).with_name("assets")
RUN_SCRIPTS = [
    "dom",
    "citations",
    "prose",
    "cost",
    "chart",
    "turns",
    "agent",
    "clock",
    "timeline",
    "steps",
    "run",
]
"""Those that draw a run."""


def page_of(store: Store, id: str, *, full: bool = False) -> str:
    """A run's report."""
    contents = PageContents(store, id, full=full)
    overview = contents.overview()
    details = (contents.details(agent["id"]) for agent in overview["agents"])
    return render(
        "report.html",
        [*RUN_SCRIPTS, "report"],
        title=id,
        run=page_json(overview),
        details=map(page_json, details),
    )


def render(
    template: str,
    scripts: Sequence[str],
    styles: Sequence[str] = ("page",),
    folders: Sequence[Path] = (ASSETS,),
    **values: object,
) -> str:
    """The scripts are joined into one module, in their order."""
    loader = jinja2.FileSystemLoader(folders)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    style = "\n".join(loader.get_source(environment, f"{name}.css")[0] for name in styles)
    script = "\n".join(loader.get_source(environment, f"{name}.js")[0] for name in scripts)
    return environment.get_template(template).render(
        style=style, style_hash=_hash(style), script=script, script_hash=_hash(script), **values
    )


def page_json(value: object) -> str:
    """JSON that can be written as UTF-8, and cannot end a script element or open a comment."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace").decode().replace("<", "\\u003c")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
