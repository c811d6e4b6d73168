"""Excel's xlsx. Numbers read as formatted, and one that its format changes has its value too."""

import copy
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache
from typing import Any

from jitney.agents.documents import runs
from jitney.agents.documents.common import HIDDEN, left_out
from jitney.agents.documents.package import Package, like
from jitney.agents.documents.sheets import Grid, Place, Sheet, grids, letters, with_value

_ROUNDING_FORMATS = {*range(1, 14), *range(37, 45), 48}
_MAX_COLUMN = 16_384
_ON = ("1", "true")

Cells = dict[int, dict[int, Any]]
"""The elements of the cells that hold something, by row and column."""


def xlsx(package: Package) -> Iterator[str]:
    book = _Book(package)
    listed = package.listed("sheet", "worksheet")
    sheets = [book.pack(element, package.xml(part)) for element, part in listed]
    shown = grids(package.save())
    if book.has_rounding():
        shown = iter(list(shown))
        book.drop_rounding()
        shown = map(_with_values, shown, grids(package.save()))
    for sheet in sheets:
        yield from sheet.lines(next(shown) if sheet.columns else ())
    for element, part in package.listed("sheet", "worksheet", "chartsheet"):
        if package.relations(part, "drawing"):
            yield left_out(f"the charts, images and text boxes of sheet {element.get('name')}")
    comments = []
    for element, part in listed:
        for related in package.relations(part, "comments"):
            runs.mark_runs(root := package.xml(related.part))
            for comment in root.iter("{*}comment"):
                words = runs.words(comment)
                comments.append(f"{element.get('name')}!{comment.get('ref')}: {words}")
    if comments:
        yield from ("# Comments", *comments)


class _Book:
    """The texts and styles that the sheets of a workbook share."""

    def __init__(self, package: Package) -> None:
        self._strings = []
        self._rounding: list[Any] = []
        self._marks: dict[str, str] = {}
        """Those that a style gives its cells, by its number."""
        self._white: set[str] = set()
        """The styles that have white letters and no fill."""
        for related in package.relations(package.main, "sharedStrings"):
            runs.mark_runs(root := package.xml(related.part))
            self._strings = root.findall("{*}si")
        for related in package.relations(package.main, "styles"):
            self._read_styles(package.xml(related.part))

    def has_rounding(self) -> bool:
        return bool(self._rounding)

    def drop_rounding(self) -> None:
        """Drop all formats of numbers but those of dates and times."""
        for style in self._rounding:
            style.set("numFmtId", "0")

    def pack(self, listed: Any, root: Any) -> Sheet:
        sheet = Sheet(listed.get("name"), listed.attrib.pop("state", "visible") != "visible")
        runs.mark_runs(root)
        for formula in list(root.iter("{*}f")):
            _show_if_uncomputed(formula)
        for column in list(root.iter("{*}col")):
            if _is_hidden(column, "width"):
                last = min(int(column.get("max")), _MAX_COLUMN)
                sheet.hidden_columns.update(range(int(column.get("min")), last + 1))
            column.getparent().remove(column)
        cells = self._cells(root, sheet)
        _unmerge(root, cells, sheet)
        sheet.show_columns({column for row in cells.values() for column in row})
        _repack(root, cells, sheet.columns)
        return sheet

    def _read_styles(self, root: Any) -> None:
        fonts = [runs.marks_of(runs.look_of(font)) for font in root.iterfind("{*}fonts/{*}font")]
        is_white = list(map(_is_white, root.iterfind("{*}fonts/{*}font")))
        rounding = set(map(str, _ROUNDING_FORMATS))
        blank = set()
        for custom in root.iterfind("{*}numFmts/{*}numFmt"):
            code = re.sub(r'"[^"]*"|\[[^\]]*\]|[\\_*].', "", custom.get("formatCode"))
            if re.fullmatch(";{2,3}", custom.get("formatCode")):
                blank.add(custom.get("numFmtId"))
            elif not re.search("(?i)[dmyhs]", code):
                rounding.add(custom.get("numFmtId"))
        for number, style in enumerate(root.iterfind("{*}cellXfs/{*}xf")):
            font = int(style.get("fontId", 0))
            is_blank = style.get("numFmtId") in blank
            self._marks[str(number)] = "".join(fonts[font : font + 1]) + HIDDEN * is_blank
            if any(is_white[font : font + 1]) and style.get("fillId", "0") == "0":
                self._white.add(str(number))
            if is_blank:
                style.set("numFmtId", "0")
            elif style.get("numFmtId") in rounding:
                self._rounding.append(style)

    def _cells(self, root: Any, sheet: Sheet) -> Cells:
        cells: Cells = {}
        number = 0
        # Each of these may put a colour behind a cell that has none of its own.
        backdrop = root.iterchildren("{*}conditionalFormatting", "{*}tableParts", "{*}picture")
        white = self._white if next(backdrop, None) is None else set()
        for row in root.iterfind("{*}sheetData/{*}row"):
            number = int(row.get("r", number + 1))
            if _is_hidden(row, "ht"):
                sheet.hidden_rows.add(number)
            column = 0
            for cell in row.iterchildren("{*}c"):
                name = cell.get("r")
                column = _column(name.rstrip("0123456789")) if name else column + 1
                if len(cell):
                    cells.setdefault(number, {})[column] = cell
                    style = cell.get("s", "0")
                    marks = self._marks.get(style, "") + HIDDEN * (style in white)
                    if marks and (marks := self._mark_plain_runs(cell, marks)):
                        sheet.marks[number, column] = marks
        return cells

    def _mark_plain_runs(self, cell: Any, marks: str) -> str:
        """A cell's font holds only for the runs that have none. Gives the marks for all of it."""
        if cell.get("t") == "s" and (index := cell.findtext("{*}v")):
            text = self._strings[int(index)]
        else:
            text = cell.find("{*}is")
        if text is None or text.find("{*}r/{*}rPr") is None:
            return marks
        own = copy.deepcopy(text)
        own.tag = like(cell, "is")
        cell[:] = [own]
        cell.set("t", "inlineStr")
        for run in own.iterfind("{*}r"):
            runs.mark_text(run, marks * (run.find("{*}rPr") is None))
        return HIDDEN * (HIDDEN in marks)


def _is_white(font: Any) -> bool:
    colour = font.find("{*}color")
    if colour is None or float(colour.get("tint", 0)) < 0:
        return False
    return colour.get("theme") == "0" or str(colour.get("rgb")).upper().endswith("FFFFFF")


def _is_hidden(line: Any, size: str) -> bool:
    return line.get("hidden") in _ON or float(line.get(size) or 1) == 0


@cache
def _column(name: str) -> int:
    number = 0
    for letter in name.upper().strip("$"):
        number = number * 26 + ord(letter) - ord("A") + 1
    return number


def _place(name: str) -> Place:
    start = name.rstrip("0123456789")
    return int(name[len(start) :] or 0), _column(start)


def _unmerge(root: Any, cells: Cells, sheet: Sheet) -> None:
    """A merged cell shows its first value, and hides any others."""
    numbers = sorted(cells)
    for merge in list(root.iter("{*}mergeCell")):
        first, _, last = merge.get("ref", "").partition(":")
        top, left = _place(first)
        bottom, right = _place(last or first)
        for row in numbers[bisect_left(numbers, top) : bisect_right(numbers, bottom)]:
            for column in cells[row]:
                if left <= column <= right and (row, column) != (top, left):
                    sheet.marks[row, column] = HIDDEN
        merge.getparent().remove(merge)


def _repack(root: Any, cells: Cells, columns: list[int]) -> None:
    """Move the cells together, behind their labels."""
    for stale in list(root.iterchildren("{*}dimension", "{*}hyperlinks", "{*}sheetFormatPr")):
        root.remove(stale)
    if (data := root.find("{*}sheetData")) is None:
        return
    names = {column: letters(at) for at, column in enumerate(columns, 2)}
    label = root.makeelement(like(root, "c"), t="str")
    label.append(root.makeelement(like(root, "v")))

    def add_row(number: int, text: int, contents: dict[int, Any]) -> None:
        data.append(row := root.makeelement(like(root, "row"), r=str(number)))
        label[0].text = str(text)
        label.set("r", f"A{number}")
        row.append(copy.deepcopy(label))
        for column in sorted(contents):
            contents[column].set("r", f"{names[column]}{number}")
            row.append(contents[column])

    old = len(data)
    if cells:
        label[0].text = "0"
        add_row(1, 0, {column: copy.deepcopy(label) for column in columns})
    for number, row in enumerate(sorted(cells), 2):
        add_row(number, row, cells[row])
    del data[:old]


def _show_if_uncomputed(formula: Any) -> None:
    """A formula has no value until a spreadsheet program has saved the file."""
    cell = formula.getparent()
    value = cell.find("{*}v")
    if cell.tag.endswith("}c") and (value is None or not (value.text or cell.get("t") == "str")):
        cell[:] = [formula]
        cell.set("t", "str")
        formula.tag = like(formula, "v")
        formula.text = f"={formula.text or '…'}"


def _with_values(shown: Grid, exact: Grid) -> Grid:
    return [list(map(with_value, *rows)) for rows in zip(shown, exact, strict=True)]
