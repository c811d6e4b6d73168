"""A sheet of any format as a table with row numbers and column letters.

anydoc formats the values, but drops hidden and empty rows and columns without saying which. So a
converter packs a sheet's cells together, behind a first row and a first column of labels.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from jitney.agents.documents import blocks
from jitney.agents.documents.common import HIDDEN, marked, table_row

_NUMBER = re.compile(r"(?i)-?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")

Place = tuple[int, int]
"""A cell's row and column, from 1."""
Grid = list[list[str]]


@dataclass
class Sheet:
    """One sheet of a workbook, with what is hidden or marked in it."""

    name: str
    is_hidden: bool
    columns: list[int] = field(default_factory=list)
    """Those that are shown, in order. It has none if it is empty."""
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    marks: dict[Place, str] = field(default_factory=dict)

    def show_columns(self, used: set[int]) -> None:
        """Empty columns are shown too, unless there are many."""
        last = max(used, default=0)
        self.columns = list(range(1, last + 1)) if last <= 2 * len(used) + 8 else sorted(used)

    def lines(self, grid: Iterable[list[str]]) -> Iterator[str]:
        """`grid` has the packed rows below the labels. Each begins with its number."""
        yield f"# Sheet {self.name}{_note(self.is_hidden)}"
        if self.columns:
            names = (letters(c) + _note(c in self.hidden_columns) for c in self.columns)
            yield table_row(["", *names])
            yield f"|{'---|' * (len(self.columns) + 1)}"
        for label, *cells in grid:
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield table_row(self._row(int(label), cells))

    def _row(self, row: int, cells: list[str]) -> Iterator[str]:
        # grep shows a row without its heading, so each says for itself what is hidden.
        yield f"{row}{_note(self.is_hidden or row in self.hidden_rows)}"
        for column, text in zip(self.columns, cells, strict=False):
            is_hidden = column in self.hidden_columns
            yield marked(text, self.marks.get((row, column), "") + HIDDEN * is_hidden)


def grids(data: bytes) -> Iterator[Grid]:
    """The rows of each packed sheet that is not empty, without the row of labels."""
    for block in blocks.parse(data).blocks:
        if block.table:
            yield list(blocks.cells(block.table))[1:]


def with_value(shown: str, value: str) -> str:
    """A cell as formatted, with its value if the format rounds it, scales it or drops its sign."""
    if shown == value or not _NUMBER.fullmatch(value):
        return shown
    if not shown:
        return marked(value, HIDDEN)
    figures = re.sub(r"(?i)(e[+-]\d+)|[^\d.]", r"\1", shown).rstrip(".")
    if not figures and "-" in shown:  # an accountant's zero
        figures = "0"
    if _NUMBER.fullmatch(figures):
        sign = -1 if re.search(r"(?i)(?<!e)[-−(]", shown) else 1
        scale = Decimal("0.01") if "%" in shown else 1
        if Decimal(figures) * sign * scale == Decimal(value):
            return shown
    return f"{shown} ({value})"


def letters(column: int) -> str:
    name = ""
    while column:
        column, rest = divmod(column - 1, 26)
        name = chr(ord("A") + rest) + name
    return name


def _note(is_hidden: bool) -> str:
    return " (hidden)" if is_hidden else ""
