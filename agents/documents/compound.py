"""What doc and ppt share. Their text has fixed places, so marks cannot be written into it.

Instead anydoc reads a changed copy too, and the letters that come out otherwise get the mark.
"""

import io
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from jitney.agents.documents.common import marked
from jitney.extras import require


def stream(data: bytes, name: str) -> bytes:
    """One of the streams of a compound file."""
    with require("olefile", "docs").OleFileIO(io.BytesIO(data)) as file:
        return bytes(file.openstream(name).read())


def with_stream(data: bytes, name: str, content: bytes) -> bytes:
    """A copy of a compound file in which a stream has other content, of the same length."""
    buffer = io.BytesIO(data)
    with require("olefile", "docs").OleFileIO(buffer, write_mode=True) as file:
        file.write_stream(name, content)
        return buffer.getvalue()


def with_marks(text: str, marks: Iterable[str]) -> str:
    """`text` with the marks that `marks` has for each of its letters."""
    runs = groupby(zip(text, marks, strict=True), itemgetter(1))
    return "".join(marked("".join(letter for letter, _ in run), mark) for mark, run in runs)
