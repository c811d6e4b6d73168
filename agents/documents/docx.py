"""Word's docx."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from jitney.agents.documents import blocks, runs
from jitney.agents.documents.common import DELETED, HIDDEN, LOWERED, RAISED
from jitney.agents.documents.package import Package, attribute, like

_MAX_STYLE_DEPTH = 20
_WHITE = "FFFFFF"


def docx(package: Package) -> Iterator[str]:
    styles = _DocxStyles(package)
    notes = package.relations(package.main, "footnotes", "endnotes")
    asides = package.relations(package.main, "comments", "header", "footer")
    parts = {package.main, *(one.part for one in notes + asides)}
    is_paper_white = not any(_has_backdrop(package.xml(part)) for part in parts)
    for part in parts:
        _show_deletions(root := package.xml(part))
        for paragraph in root.iter("{*}p"):
            _mark(paragraph, styles, is_paper_white)
    yield from blocks.document_lines(package.save())
    for _, kind, part in asides:
        if paragraphs := list(_paragraphs(package.xml(part))):
            yield from (f"# {kind.title()}", *paragraphs)


class _DocxStyles:
    """The looks that a document's styles give."""

    def __init__(self, package: Package) -> None:
        self._styles = {
            attribute(style, "styleId"): style
            for related in package.relations(package.main, "styles")
            for style in package.xml(related.part).iter("{*}style")
        }
        self._look = cache(self._inherited)

    def look(self, reference: Any) -> runs.Look:
        """That of the style which an element names, if there is such an element."""
        return {} if reference is None else self._look(attribute(reference, "val"))

    def is_shaded(self, element: Any) -> bool:
        """The properties in an element, or the styles that they name, put a colour behind text."""
        for _ in range(_MAX_STYLE_DEPTH):
            if element is None:
                break
            for shade in element.iter("{*}shd", "{*}highlight"):
                is_clear = attribute(shade, "val") in ("clear", "nil", "none")
                if not is_clear or attribute(shade, "fill").upper() not in ("", "AUTO", _WHITE):
                    return True
            name = next(element.iter("{*}pStyle", "{*}rStyle", "{*}tblStyle", "{*}basedOn"), None)
            element = None if name is None else self._styles.get(attribute(name, "val"))
        return False

    def _inherited(self, name: str) -> runs.Look:
        look: dict[str, str] = {}
        for _ in range(_MAX_STYLE_DEPTH):
            if (style := self._styles.get(name)) is None:
                break
            look = runs.look_of(style.find("{*}rPr")) | look
            base = style.find("{*}basedOn")
            name = "" if base is None else attribute(base, "val")
        return look


def _has_backdrop(root: Any) -> bool:
    """A part has a page colour, or a floating shape that may lie behind any text."""
    return (
        next(root.iter("{*}background", "{*}anchor", "{*}pict", "{*}txbxContent"), None) is not None
    )


def _show_deletions(root: Any) -> None:
    """Turn tracked deletions, which anydoc drops, into insertions whose text is marked."""
    for text in list(root.iter("{*}delText")):
        text.tag = like(text, "t")
    for change in list(root.iter("{*}del", "{*}moveFrom")):
        runs.mark_text(change, DELETED)
        if change.getparent().tag.endswith("}trPr"):
            runs.mark_text(change.getparent().getparent(), DELETED)
        change.tag = like(change, "ins")


def _mark(paragraph: Any, styles: _DocxStyles, is_paper_white: bool) -> None:
    common = styles.look(paragraph.find("{*}pPr/{*}pStyle"))
    looks = []
    for run in paragraph.iter(like(paragraph, "r")):
        if run.find("{*}t") is not None and next(run.iterancestors("{*}p")) is paragraph:
            own = run.find("{*}rPr")
            named = {} if own is None else styles.look(own.find("{*}rStyle"))
            looks.append((run, {**common, **named, **runs.look_of(own)}))
    # A whole paragraph may be moved up or down. Only what stands out from it is raised.
    level = min((_position(look) for _, look in looks), key=abs, default=0)
    for run, look in looks:
        rise = _position(look) - level
        marks = runs.marks_of(look)
        if RAISED not in marks and LOWERED not in marks:
            marks += RAISED * (rise >= 2) + LOWERED * (rise <= -2)
        if is_paper_white and look.get("color", "").upper() == _WHITE:
            around = (run, *run.iterancestors("{*}p", "{*}tc", "{*}tr", "{*}tbl"))
            properties = (one.find(f"{one.tag}Pr") for one in around)
            marks += HIDDEN * (not any(map(styles.is_shaded, properties)))
        runs.mark_text(run, marks)


def _position(look: runs.Look) -> float:
    """A run's height above the line, in half points."""
    found = re.match(r"(-?\d+(?:\.\d+)?)(pt)?", look.get("position", ""))
    return float(found[1]) * (2 if found[2] else 1) if found else 0


def _paragraphs(root: Any) -> Iterator[str]:
    """A text box is stored twice: the fallback is for older programs."""
    for fallback in list(root.iter("{*}Fallback")):
        fallback.clear()
    outermost = (one for one in root.iter("{*}p") if next(one.iterancestors("{*}p"), None) is None)
    return filter(None, map(runs.words, outermost))
