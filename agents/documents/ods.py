"""OpenDocument spreadsheets."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from jitney.agents.documents import odf
from jitney.agents.documents.common import HIDDEN, Unconvertible, left_out
from jitney.agents.documents.package import Package, attribute, like, local_name
from jitney.agents.documents.sheets import Sheet, grids, letters, with_value

MAX_CELLS = 2_000_000
"""In one sheet. A few bytes can ask for a cell to be repeated a billion times."""
_MAX_COLUMN = 16_384
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"


def ods(package: Package) -> Iterator[str]:
    root = odf.content(package)
    styles = odf.Styles(package, "content.xml")
    odf.mark(root, styles)
    has_drawings = next(root.iter("{*}object", "{*}image", "{*}shapes"), None) is not None
    comments = odf.take_comments(root)
    notes: list[str] = []
    sheets = []
    for table in root.findall("{*}body/{*}spreadsheet/{*}table"):
        look = styles.look("table", attribute(table, "style-name"))
        sheet = Sheet(attribute(table, "name"), look.get("display") == "false")
        cells = _cells(table, sheet, styles)
        for (row, column), cell in cells.items() if comments else ():
            notes += [f"{sheet.name}!{letters(column)}{row}: {x}" for x in comments.get(cell, ())]
        sheet.show_columns({column for _, column in cells})
        _repack(table, cells, sheet.columns)
        sheets.append(sheet)
    shown = grids(package.save())
    for sheet in sheets:
        yield from sheet.lines(next(shown) if sheet.columns else ())
    if has_drawings:
        yield left_out("charts, images and text boxes")
    if notes:
        yield from ("# Comments", *notes)


def _cells(table: Any, sheet: Sheet, styles: odf.Styles) -> dict[tuple[int, int], Any]:
    """The cells that hold something. `sheet` learns what is hidden or struck."""
    column_styles = {}
    for numbers, column in _numbered(_own(table, "table-column"), "columns"):
        for number in range(numbers.start, min(numbers.stop, _MAX_COLUMN + 1)):
            column_styles[number] = attribute(column, "default-cell-style-name")
            if _is_hidden(column):
                sheet.hidden_columns.add(number)
    cells: dict[tuple[int, int], Any] = {}
    for rows, row in _numbered(_own(table, "table-row"), "rows"):
        row_style = attribute(row, "default-cell-style-name")
        for columns, cell in _numbered(row.iterchildren("{*}*"), "columns"):
            if not len(cell) and not attribute(cell, "value-type"):
                continue
            if len(cells) + len(rows) * len(columns) > MAX_CELLS:
                raise Unconvertible(f"has a sheet of more than {MAX_CELLS:,} cells")
            if _is_hidden(row):
                sheet.hidden_rows.update(rows)
            for column in columns:
                style = attribute(cell, "style-name") or row_style or column_styles.get(column, "")
                marks = odf.marks_of(styles.look("table-cell", style))
                marks += HIDDEN * _is_unseen(cell)
                for number in rows:
                    cells[number, column] = cell
                    if marks:
                        sheet.marks[number, column] = marks
    return cells


def _own(table: Any, name: str) -> Iterator[Any]:
    """A table's rows or columns, also in groups, but not those of a table in one of its cells."""
    return (
        one for one in table.iter(f"{{*}}{name}") if next(one.iterancestors(table.tag)) is table
    )


def _numbered(elements: Iterator[Any], kind: str) -> Iterator[tuple[range, Any]]:
    """Each row, column or cell, with the numbers of those that it stands for."""
    start = 1
    for element in elements:
        end = start + int(element.get(like(element, f"number-{kind}-repeated"), 1))
        yield range(start, end), element
        start = end


def _is_hidden(line: Any) -> bool:
    return attribute(line, "visibility") not in ("", "visible")


def _is_unseen(cell: Any) -> bool:
    """A merged cell covers it, or its format shows nothing of its value."""
    shown = cell.find("{*}p")
    is_blank = shown is not None and not shown.text and not len(shown)
    return is_blank or local_name(cell) == "covered-table-cell"


def _add_value(cell: Any) -> None:
    """Write a number's value after it, if its format changes it."""
    if len(cell) == 1 and (shown := "".join(cell[0].itertext()).strip()):
        value = cell.get(f"{_OFFICE}value", shown)
        # The file has the text in its author's locale, which may have a decimal comma.
        swapped = shown.translate(str.maketrans(",.", ".,"))
        is_ambiguous = re.fullmatch(r"\D*[1-9]\d{0,2}[,.]\d{3}\D*", shown)
        if not is_ambiguous and with_value(swapped, value) == swapped:
            return
        if (text := with_value(shown, value)) != shown:
            cell[0].clear()
            cell[0].text = text


def _repack(table: Any, cells: dict[tuple[int, int], Any], columns: list[int]) -> None:
    """Move the cells together, behind their labels."""
    tag = like(table, "table-cell")

    def label(number: int) -> Any:
        cell = table.makeelement(tag, {f"{_OFFICE}value-type": "string"})
        cell.append(table.makeelement(f"{_TEXT}p"))
        cell[0].text = str(number)
        return cell

    def single(cell: Any) -> Any:
        if cell is None:
            return table.makeelement(tag)
        kept = {key: value for key, value in cell.items() if key.startswith(_OFFICE)}
        new = table.makeelement(tag, kept)
        new.extend(copy.deepcopy(one) for one in cell.iterchildren("{*}p", "{*}h", "{*}list"))
        _add_value(new)
        return new

    def add_row(contents: list[Any]) -> None:
        table.append(row := table.makeelement(like(table, "table-row")))
        row.extend(contents)

    old = len(table)
    table.attrib.pop(like(table, "style-name"), None)
    if cells:
        add_row([label(number) for number in (0, *columns)])
    for row in sorted({row for row, _ in cells}):
        add_row([label(row), *(single(cells.get((row, column))) for column in columns)])
    del table[:old]
