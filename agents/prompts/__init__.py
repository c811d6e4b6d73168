"""What the runtime says to a model. Rendering is strict: a missing variable raises."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2


def prompt(name: str, /, **values: object) -> str:
    """Render `<name>.md`."""
    return _templates().get_template(f"{name}.md").render(values).strip()


def notice(name: str, /, **values: object) -> str:
    """Render a macro of `notices.md`."""
    return str(getattr(_templates().get_template("notices.md").module, name)(**values)).strip()


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
