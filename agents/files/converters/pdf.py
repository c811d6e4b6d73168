"""PDF, through pypdf."""

import io
from collections.abc import Iterator
from typing import Any

from jitney.agents.files.converters.common import Unconvertible, left_out
from jitney.agents.files.converters.pdf_text import PageText
from jitney.extras import require

MAX_PAGE = 8 * 2**20


def pdf(data: bytes) -> Iterator[str]:
    pypdf = require("pypdf", "docs")
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):  # many only restrict printing
            raise Unconvertible("is encrypted. Ask for a copy without a password")
        for number, page in enumerate(reader.pages, 1):
            yield f"# Page {number}"
            yield from _page(page)
        fields = (reader.get_fields() or {}).items()
        if filled := [f"{name}: {field.value}" for name, field in fields if field.value]:
            yield from ("# Form fields", *filled)
    except pypdf.errors.LimitReachedError as error:
        raise Unconvertible("unpacks past the PDF reader's limits") from error


def _page(page: Any) -> Iterator[str]:
    if (contents := page.get_contents()) and len(contents.get_data()) > MAX_PAGE:
        yield f"[This page unpacks past the limit of {MAX_PAGE >> 20} MB.]"
        return
    found = PageText(page)
    yield found.text.strip() or "[No text. The page may be a scan.]"
    if found.text.strip() and found.has_figures:
        yield left_out("images or figures")
    for reference in page.annotations or ():
        if isinstance(note := reference.get_object(), dict) and "/Contents" in note:
            yield f"Comment: {note['/Contents']}"
