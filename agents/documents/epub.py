"""E-books: pages of XHTML in a zip archive."""

import posixpath
import re
from collections.abc import Iterator
from html import escape
from typing import Any
from urllib.parse import unquote

from jitney.agents.documents import blocks, html
from jitney.agents.documents.common import encrypted
from jitney.agents.documents.package import Package
from jitney.agents.documents.plain import Encoding, detect
from jitney.extras import require

_MARKUP = re.compile(
    r"""<!--.*?-->
    | <!\[CDATA\[ (?P<text>.*?) \]\]>
    | (?P<link> <link\s[^<>]*> )
    | <(?!br\b) (?P<empty>[\w:]++) (?P<attributes>\s[^<>]*)? />
    | (?P<style> <style(?:\s[^<>]*)?> ) (?P<css>.*?) </style>""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_IMPORT = re.compile(
    r"""/\*.*?(?:\*/|\Z) | "[^"\n]*" | '[^'\n]*'  # none of these holds an import
    | @import\s*+(?:url\(\s*+)? ["']?(?P<link>[^"'();@]++)["']? \s*+\)? (?P<media>[^;@]*+);""",
    re.DOTALL | re.VERBOSE,
)
_NO_SCREEN = re.compile(r"\s*(only\s+)?(print|speech|aural)\b[^,]*", re.IGNORECASE)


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
        listing = posixpath.normpath(root.get("full-path", "")).lstrip("/")
        read = {entry.get("idref") for entry in _elements(package, listing, "itemref")}
        for item in _elements(package, listing, "item"):
            if item.get("id") in read:
                pages.add(_part(listing, item.get("href", "")))
    return pages & package.parts.keys()


def _elements(package: Package, part: str, tag: str) -> list[Any]:
    etree = require("lxml.etree", "docs")
    parser = etree.XMLParser(recover=True, resolve_entities=False)  # as lenient as the converter
    root = etree.fromstring(package.parts.get(part) or b"<none/>", parser)
    return [] if root is None else list(root.iter(f"{{*}}{tag}"))


def _marked(package: Package, page: str) -> bytes:
    """Nothing if it is no page of text, as a picture or a PDF may stand in the place of one."""
    markup = _text(package, page)
    if not re.search(r"(?i)<body\b", markup):
        return b""
    etree = require("lxml.etree", "docs")
    root = html.marked_tree(_MARKUP.sub(lambda found: _as_html(package, page, found), markup))
    etree.strip_elements(root, "link", "style", with_tail=False)  # or what they hide is dropped
    return bytes(etree.tostring(root))


def _as_html(package: Package, page: str, found: re.Match[str]) -> str:
    """A piece of XHTML as a parser of HTML needs it, with linked style sheets written in."""
    if name := found["empty"]:  # to that parser, <title/> only begins an element
        return f"<{name}{found['attributes'] or ''}></{name}>"
    if not (tag := found["link"] or found["style"]):
        return escape(found["text"] or "")
    given = html.parsed(tag).find("head/*").attrib
    if _NO_SCREEN.fullmatch(given.get("media", "")):
        return ""
    if found["style"]:
        return _styles(package, page, re.sub(r"<!\[CDATA\[|\]\]>", "", found["css"]), set())
    kinds = given.get("rel", "stylesheet").lower().split()
    is_sheet = "stylesheet" in kinds and "alternate" not in kinds
    return _sheet(package, _part(page, given.get("href", "")), set()) if is_sheet else ""


def _sheet(package: Package, part: str, seen: set[str]) -> str:
    """It counts once, as sheets may import each other."""
    if part in seen or part not in package.parts:
        return ""
    seen.add(part)
    return _styles(package, part, _text(package, part), seen)


def _styles(package: Package, part: str, css: str, seen: set[str]) -> str:
    """An element for each imported sheet and then for `css`, so that a slip spoils only one."""
    imported = "".join(
        _sheet(package, _part(part, found["link"].strip()), seen)
        for found in _IMPORT.finditer(css)
        if found["link"] and not _NO_SCREEN.fullmatch(found["media"])
    )
    return imported + "<style>" + css.replace("</", r"<\/") + "</style>"


def _part(source: str, link: str) -> str:
    """The part to which a link in the part `source` leads."""
    path = unquote(re.split("[?#]", link)[0])
    return posixpath.normpath(posixpath.join("/", posixpath.dirname(source), path)).lstrip("/")


def _text(package: Package, part: str) -> str:
    data = package.parts[part]
    return (detect(data) or Encoding("utf-8")).decode(data)
