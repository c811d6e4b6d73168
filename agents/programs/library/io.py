"""`io.StringIO`, to read a text or to build one."""

import re
from typing import Any


class StringIO:
    def __init__(self, text: str = "", newline: Any = None) -> None:
        self.parts = [text]
        self.seek(0)

    def seek(self, position: int) -> None:
        self.lines = iter(re.findall(r"[^\n]*\n|[^\n]+", self.getvalue()[position:]))

    def getvalue(self) -> str:
        return "".join(self.parts)

    def write(self, text: str) -> int:
        self.parts.append(text)
        return len(text)

    def read(self) -> str:
        return "".join(self.lines)

    def readline(self) -> Any:
        return next(self.lines, "")

    def readlines(self) -> list[str]:
        return list(self.lines)

    def close(self) -> None:
        pass

    def __iter__(self) -> Any:
        return self.lines

    def __next__(self) -> Any:
        return next(self.lines)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *error: Any) -> None:
        pass
