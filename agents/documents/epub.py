"""E-books: pages of XHTML in a zip archive."""

import posixpath
import re
from collections.abc import Iterator
from urllib.parse import unquote

from jitney.agents.documents import blocks, html
from jitney.agents.documents.common import encrypted
from jitney.agents.documents.package import Package
from jitney.agents.documents.plain import Encoding, detect
from jitney.extras import require


def epub(package: Package) -> Iterator[str]:
    locked = package.parts.get("META-INF/encryption.xml", b"")
    if re.search(rb'URI="[^"]*\.x?html?"', locked):  # many lock only their fonts
        raise encrypted()
    for name, data in package.parts.items():
        if name.endswith(("html", ".htm")):
            package.parts[name] = _marked(package, name) or data
    yield from map(html.without_item_bullets, blocks.document_lines(package.save()))


def _marked(package: Package, name: str) -> bytes:
    markup = _text(package, name)
    links = re.findall(r"""<link\b[^<>]*href=["']([^"'<>]+\.css)""", markup)
    sheets = (posixpath.normpath(posixpath.join(name, "..", unquote(link))) for link in links)
    css = "\n".join(_text(package, sheet) for sheet in sheets if sheet in package.parts)
    # To a parser of HTML, <title/> only begins an element.
    markup = re.sub(r"<(?!br\b)([\w:]+)((?:\s[^<>]*)?)/>", r"<\1\2></\1>", markup)
    root = html.marked_tree(markup, css)
    return b"" if root is None else bytes(require("lxml.etree", "docs").tostring(root))


def _text(package: Package, name: str) -> str:
    data = package.parts[name]
    return (detect(data) or Encoding("utf-8")).decode(data)
