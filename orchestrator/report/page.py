"""The page: a template, its style and script, and the run as JSON that the script draws."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

import jinja2

from jitney.memory_store.store import Store
from jitney.orchestrator.report.contents import contents_of
from jitney.orchestrator.showing import printable

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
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
)
"""They are joined into one module, in this order."""


def page_of(store: Store, id: str, *, full: bool = False) -> str:
    run, details = contents_of(store, id, full=full)
    style = _asset("page.css")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    template: jinja2.Template = jinja2.Template(
        _asset("page.html"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return template.render(
        id=id,
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        run=_embedded(run),
        details=map(_embedded, details),
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _embedded(value: object) -> str:
    """JSON that cannot end its script element, or open a comment in it."""
    text = json.dumps(_printable(value), ensure_ascii=False, separators=(",", ":"))
    return text.replace("<", "\\u003c")


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    return printable(value) if isinstance(value, str) else value
