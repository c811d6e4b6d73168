"""Excel's old xls. xlrd reads it, and it is written again as xlsx, so that both read alike."""

import io
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from jitney.agents.documents.common import LOWERED, RAISED, STRUCK, encrypted, left_out, marked
from jitney.agents.documents.package import Package
from jitney.agents.documents.sheets import letters
from jitney.agents.documents.xlsx import xlsx
from jitney.extras import require

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def xls(data: bytes) -> Iterator[str]:
    xlrd = require("xlrd", "docs")
    openpyxl = require("openpyxl", "docs")
    try:
        old = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True)
    except xlrd.XLRDError as error:
        raise encrypted() if "encrypted" in str(error) else error from None
    new = openpyxl.Workbook()
    if old.datemode:
        new.epoch = openpyxl.utils.datetime.MAC_EPOCH
    for sheet in old.sheets():
        _copy(sheet, new.create_sheet("_"), xlrd, openpyxl)
    new.remove(new.worksheets[0])
    for sheet, copied in zip(old.sheets(), new.worksheets, strict=True):
        copied.title = sheet.name
    new.save(buffer := io.BytesIO())
    yield from xlsx(Package(buffer.getvalue()))
    yield left_out("any charts, images and text boxes")


def _copy(old: Any, new: Any, xlrd: Any, openpyxl: Any) -> None:
    book = old.book
    struck = openpyxl.styles.Font(strike=True)
    new.sheet_state = "hidden" if old.visibility else "visible"
    for row, info in old.rowinfo_map.items():
        if info.hidden or not info.height:
            new.row_dimensions[row + 1].hidden = True
    for column, info in old.colinfo_map.items():
        if info.hidden or not info.width:
            new.column_dimensions[letters(column + 1)].hidden = True
    for row in range(old.nrows):
        for column, cell in enumerate(old.row(row)):
            if cell.value == "":
                continue
            style = book.xf_list[cell.xf_index]
            copied = new.cell(row + 1, column + 1)
            if cell.ctype == xlrd.XL_CELL_TEXT:
                changes = old.rich_text_runlist_map.get((row, column), [])
                copied.value = _text(cell.value, [(0, style.font_index), *changes], book)
                copied.data_type = "s"  # also if it begins with =
            elif cell.ctype == xlrd.XL_CELL_ERROR:
                copied.value = xlrd.error_text_from_code[cell.value]
            else:
                is_boolean = cell.ctype == xlrd.XL_CELL_BOOLEAN
                copied.value = bool(cell.value) if is_boolean else cell.value
                if book.font_list[style.font_index].struck_out:
                    copied.font = struck
            form = book.format_map.get(style.format_key)
            copied.number_format = (form and form.format_str) or "General"
    for (row, column), note in old.cell_note_map.items():
        comment = openpyxl.comments.Comment(_NOT_IN_XML.sub(" ", note.text), "")
        new.cell(row + 1, column + 1).comment = comment


def _text(text: str, fonts: list[tuple[int, int]], book: Any) -> str:
    """A cell's text with its marks. `fonts` has where each font begins, and its number."""
    parts = []
    for (start, number), (end, _) in pairwise([*fonts, (len(text), 0)]):
        font = book.font_list[number]
        marks = STRUCK * font.struck_out + {1: RAISED, 2: LOWERED}.get(font.escapement, "")
        parts.append(marked(text[start:end], marks))
    return _NOT_IN_XML.sub(" ", "".join(parts))
