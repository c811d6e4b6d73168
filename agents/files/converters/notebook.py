"""Jupyter notebooks."""

import json
import re
from collections.abc import Iterator

from jitney.agents.files.converters.common import without_data


def notebook(data: bytes) -> Iterator[str]:
    for number, cell in enumerate(json.loads(data)["cells"], 1):
        source = "".join(cell.get("source", ""))
        yield f"[cell {number}]"
        yield f"```\n{source}\n```" if cell["cell_type"] == "code" else without_data(source)
        for output in cell.get("outputs", ()):
            forms = output.get("data", {})
            text = output.get("text") or forms.get("text/plain") or ""
            text = "\n".join(output.get("traceback", ())) or "".join(text)
            if text := re.sub(r"\x1b\[[\d;]*m", "", text).rstrip():
                yield f"```output\n{text}\n```"
            yield from (f"[{form} output]" for form in forms if form.startswith("image/"))
