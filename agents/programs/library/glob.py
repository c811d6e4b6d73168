"""`glob`, by way of pathlib."""

import re
from pathlib import Path
from typing import Any


def glob(pattern: Any, recursive: bool = False) -> list[str]:
    pattern = str(pattern) if recursive else str(pattern).replace("**", "*")
    fixed = re.split(r"[*?\[]", pattern)[0]
    if fixed == pattern:
        return [pattern] if Path(pattern).exists() else []
    folder = fixed[: fixed.rfind("/") + 1]
    found = [str(path) for path in Path(folder).glob(pattern[len(folder) :])]
    shows_hidden = "/." in "/" + pattern[len(folder) :]
    return sorted([p for p in found if shows_hidden or "/." not in "/" + p.removeprefix(folder)])


iglob = glob
