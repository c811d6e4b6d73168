"""Jupyter notebooks."""

import json
import re
from collections.abc import Iterator

from jitney.agents.documents.common import without_data


def notebook(data: bytes) -> Iterator[str]:
    for number, cell in enumerate(json.loads(data)["cells"], 1):
        source = "".join(cell.get("source", ""))
        folded = cell.get("metadata", {}).get("jupyter", {})
        hidden = [part for part in ("source", "outputs") if folded.get(f"{part}_hidden")]
        yield f"[cell {number}{''.join(f', {part} hidden' for part in hidden)}]"
        yield f"```\n{source}\n```" if cell["cell_type"] == "code" else without_data(source)
        for output in cell.get("outputs", ()):
            forms = output.get("data", {})
            text = output.get("text") or forms.get("text/plain") or ""
            text = "\n".join(output.get("traceback", ())) or "".join(text)
            if text := re.sub(r"\x1b\[[\d;]*m", "", text).rstrip():
                yield f"```output\n{text}\n```"
            yield from (f"[{form} output]" for form in forms if form.startswith("image/"))
