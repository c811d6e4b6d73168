"""E-books: pages of XHTML in a zip archive."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from jitney.agents.documents import blocks, html
from jitney.agents.documents.common import encrypted
from jitney.agents.documents.package import Package
from jitney.agents.documents.plain import Encoding, detect
from jitney.extras import require

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_IMPORT = re.compile(r"""@import\s*+(?:url\(\s*+)?["']?([^"'();@]++)["']?\s*+\)?([^;@]*+);""")


def epub(package: Package) -> Iterator[str]:
    pages = _pages(package)
    locks = _elements(package, "META-INF/encryption.xml", "CipherReference")
    if pages & {_part("", lock.get("URI", "")) for lock in locks}:  # many lock only their fonts
        raise encrypted()
    for page in pages:
        package.parts[page] = _marked(package, page) or package.parts[page]
    yield from map(html.without_item_bullets, blocks.document_lines(package.save()))


def _pages(package: Package) -> set[str]:
    """The parts that are read in turn. Their names say nothing: many end in .xml."""
    pages = set()
    for root in _elements(package, "META-INF/container.xml", "rootfile"):
        listing = _part("", root.get("full-path", ""))
        read = {entry.get("idref") for entry in _elements(package, listing, "itemref")}
        for item in _elements(package, listing, "item"):
            if item.get("id") in read and not item.get("media-type", "").startswith("image/"):
                pages.add(_part(listing, item.get("href", "")))
    return pages & package.parts.keys()


def _elements(package: Package, part: str, tag: str) -> list[Any]:
    etree = require("lxml.etree", "docs")
    parser = etree.XMLParser(recover=True, resolve_entities=False)  # as lenient as the converter
    root = etree.fromstring(package.parts.get(part) or b"<none/>", parser)
    return [] if root is None else list(root.iter(f"{{*}}{tag}"))


def _marked(package: Package, page: str) -> bytes:
    etree = require("lxml.etree", "docs")
    # To a parser of HTML, <title/> only begins an element.
    markup = re.sub(r"<(?!br\b)([\w:]+)((?:\s[^<>]*)?)/>", r"<\1\2></\1>", _text(package, page))
    if (root := html.parsed(markup)) is None:
        return b""
    for element in root.iter("link", "style"):
        if element.tag == "style":
            element.text = _with_imports(package, page, element.text or "", set())
        elif element.get("rel", "stylesheet").lower().split() == ["stylesheet"]:
            element.tag = "style"
            element.text = _sheet(package, _part(page, element.get("href", "")), set())
    root = html.marked_tree(etree.tostring(root, method="html", encoding="unicode"))
    etree.strip_elements(root, "link", "style", with_tail=False)  # or what they hide is dropped
    return bytes(etree.tostring(root))


def _sheet(package: Package, part: str, seen: set[str]) -> str:
    """A style sheet's rules. They count once, as sheets may import each other."""
    if part in seen or part not in package.parts:
        return ""
    seen.add(part)
    return _with_imports(package, part, html.printable(_text(package, part)), seen)


def _with_imports(package: Package, part: str, css: str, seen: set[str]) -> str:
    def imported(found: re.Match[str]) -> str:
        if not (rules := _sheet(package, _part(part, found[1].strip()), seen)):
            return found[0]
        return f"@media {found[2]} {{{rules}}}" if found[2].strip() else rules

    return _IMPORT.sub(imported, _COMMENT.sub("", css)).replace("</", r"<\/")


def _part(source: str, link: str) -> str:
    """The part to which a link in the part `source` leads."""
    path = unquote(re.split("[?#]", link)[0])
    return posixpath.normpath(posixpath.join("/", posixpath.dirname(source), path)).lstrip("/")


def _text(package: Package, part: str) -> str:
    data = package.parts[part]
    return (detect(data) or Encoding("utf-8")).decode(data)
