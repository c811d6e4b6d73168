"""What was added to a page: comments, deletions and filled form fields."""

import ctypes
from collections.abc import Iterator
from typing import Any

from pypdfium2 import raw  # type: ignore[import-untyped]

from jitney.agents.documents.common import HIDDEN, marked
from jitney.agents.documents.pdf.drawing import Drawing

_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW


class Annotations:
    """The annotations of one page. The lines that strike text out are added to its `drawing`."""

    def __init__(self, page: Any, drawing: Drawing) -> None:
        self.comments: list[str] = []
        self.fields: list[str] = []
        for annotation in _each(page):
            kind = raw.FPDFAnnot_GetSubtype(annotation)
            marks = HIDDEN * bool(raw.FPDFAnnot_GetFlags(annotation) & _UNSEEN)
            if kind == raw.FPDF_ANNOT_STRIKEOUT:
                _strike(annotation, drawing)
            if kind == raw.FPDF_ANNOT_WIDGET:
                name = _string(raw.FPDFAnnot_GetFormFieldName, page.formenv, annotation)
                if value := _string(raw.FPDFAnnot_GetFormFieldValue, page.formenv, annotation):
                    self.fields.append(f"{name}: {marked(value, marks)}")
            elif kind not in (raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_LINK) and (
                words := _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
            ):
                self.comments.append(f"Comment: {marked(words, marks)}")


def _each(page: Any) -> Iterator[Any]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        if annotation := raw.FPDFPage_GetAnnot(page, index):
            yield annotation
            raw.FPDFPage_CloseAnnot(annotation)


def _strike(annotation: Any, drawing: Drawing) -> None:
    quad = raw.FS_QUADPOINTSF()
    for index in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
        raw.FPDFAnnot_GetAttachmentPoints(annotation, index, quad)
        xs = (quad.x1, quad.x2, quad.x3, quad.x4)
        ys = (quad.y1, quad.y2, quad.y3, quad.y4)
        if abs(quad.y1 - quad.y2) <= abs(quad.x1 - quad.x2):
            drawing.add_stroke((min(xs), sum(ys) / 4), (max(xs), sum(ys) / 4))
        else:
            drawing.add_stroke((sum(xs) / 4, min(ys)), (sum(xs) / 4, max(ys)))


def _string(getter: Any, *arguments: object) -> str:
    """The text that one of PDFium's functions gives, in one line. The first call asks its size."""
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    getter(*arguments, buffer, size)
    return " ".join(bytes(buffer).decode("utf-16-le", "replace").rstrip("\0").split())
