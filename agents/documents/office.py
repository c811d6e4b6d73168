"""Office files and e-books. Their format is told by the content, as people rename files."""

from collections.abc import Callable, Iterator

from jitney.agents.documents.common import Unconvertible
from jitney.agents.documents.doc import doc
from jitney.agents.documents.docx import docx
from jitney.agents.documents.epub import epub
from jitney.agents.documents.odf import odf
from jitney.agents.documents.ods import ods
from jitney.agents.documents.package import Package
from jitney.agents.documents.ppt import ppt
from jitney.agents.documents.pptx import pptx
from jitney.agents.documents.rtf import rtf
from jitney.agents.documents.xls import xls
from jitney.agents.documents.xlsx import xlsx
from jitney.extras import require

SUFFIXES = (
    *(".doc", ".docm", ".docx", ".epub", ".odt", ".rtf"),
    *(".ods", ".xls", ".xlsm", ".xlsx"),
    *(".odp", ".ppt", ".pptx"),
)
# By anydoc's names. It calls every Excel file xlsx.
_ZIPPED: dict[str, Callable[[Package], Iterator[str]]] = {
    "docx": docx,
    "xlsx": xlsx,
    "pptx": pptx,
    "epub": epub,
    "ods": ods,
    "odt": odf,
    "odp": odf,
}
_OTHERS: dict[str, Callable[[bytes], Iterator[str]]] = {
    "doc": doc,
    "ppt": ppt,
    "rtf": rtf,
    "xlsx": xls,
}


def office(data: bytes) -> Iterator[str]:
    kind = require("anydoc", "docs").format_from_bytes(data)
    if data.startswith(b"PK"):
        package = Package(data)
        return _ZIPPED[kind](package)
    if kind not in _OTHERS and data.startswith(b"\xd0\xcf\x11\xe0"):
        raise Unconvertible("is encrypted or damaged. Ask for a copy without a password")
    return _OTHERS[kind](data)
