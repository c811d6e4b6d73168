"""Write into a document's text what anydoc would drop, before it reads the document.

It drops that text is raised or lowered, hidden rows and sheets, formulas without a value,
comments, headers, footers, and where a slide begins.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from jitney.agents.files.converters.common import LOWERED, RAISED, left_out
from jitney.agents.files.converters.package import Package

SLIDE = "\ufdd2"
"""It begins the paragraph that names a slide."""

_MARKS = {"superscript": RAISED, "super": RAISED, "sup": RAISED}
_MARKS |= {"subscript": LOWERED, "sub": LOWERED}


def docx(package: Package) -> list[str]:
    """Like the others, it returns the lines that follow the document's own."""
    notes = package.relations(package.main, "footnotes", "endnotes")
    styles = {
        _attribute(style, "styleId"): _position(properties)
        for related in package.relations(package.main, "styles")
        for style in package.xml(related.part).iter("{*}style")
        for properties in style.iterfind("{*}rPr")
    }
    for part in (package.main, *(one.part for one in notes)):
        _mark_runs(package.xml(part), styles)
    after = []
    for _, kind, part in package.relations(package.main, "comments", "header", "footer"):
        _mark_runs(package.xml(part), styles)
        if paragraphs := list(_paragraphs(package.xml(part))):
            after += [f"# {kind.title()}", *paragraphs]
    return after


def xlsx(package: Package) -> list[str]:
    comments = []
    for strings in package.relations(package.main, "sharedStrings"):
        _mark_runs(package.xml(strings.part))
    for sheet, part in package.listed("sheet", "worksheet"):
        if sheet.attrib.pop("state", "visible") != "visible":
            sheet.set("name", f"{sheet.get('name')} (hidden)")
        root = package.xml(part)
        _mark_runs(root)
        for line in root.iter("{*}row", "{*}col"):
            line.attrib.pop("hidden", None)
        for formula in list(root.iter("{*}f")):
            _show_if_uncomputed(formula)
        for related in package.relations(part, "comments"):
            comments += [
                f"{sheet.get('name')}!{comment.get('ref')}: {_words(comment)}"
                for comment in package.xml(related.part).iter("{*}comment")
            ]
    return ["# Comments", *comments] if comments else []


def pptx(package: Package) -> list[str]:
    comments = []
    for number, (_, part) in enumerate(package.listed("sldId", "slide"), 1):
        root = package.xml(part)
        _mark_runs(root)
        hidden = " (hidden)" if root.attrib.pop("show", "1") in ("0", "false") else ""
        label = package.parse(
            f'<p:sp xmlns:p="{root.tag[1:].partition("}")[0]}"'
            ' xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main"><p:txBody><a:p><a:r>'
            f"<a:t>{SLIDE}Slide {number}{hidden}</a:t></a:r></a:p></p:txBody></p:sp>"
        )
        root.find("{*}cSld/{*}spTree").insert(0, label)
        for related in package.relations(part, "comments"):
            for comment in package.xml(related.part).iter("{*}cm"):
                comments.append(f"Slide {number}: {' '.join(' '.join(comment.itertext()).split())}")
    return ["# Comments", *comments] if comments else []


def open_document(package: Package) -> list[str]:
    root, marks = package.xml("content.xml"), {}
    for properties in root.iter("{*}text-properties"):
        if position := _attribute(properties, "text-position").partition(" ")[0]:
            marks[_attribute(properties.getparent(), "name")] = _mark_of(position)
    for span in root.iter("{*}span"):
        if len(span) == 0:
            _wrap(span, marks.get(_attribute(span, "style-name"), ""))
    for element in root.iter("{*}table-row", "{*}table-column", "{*}table-properties"):
        for name in [name for name in element.attrib if name.endswith(("}visibility", "}display"))]:
            del element.attrib[name]
    sections = {"Comments": list(root.iter("{*}annotation"))}
    if "styles.xml" in package.parts and root.find("{*}body/{*}text") is not None:
        for kind in ("header", "footer"):
            sections[kind.title()] = list(package.xml("styles.xml").iter(f"{{*}}{kind}"))
    after = []
    for title, elements in sections.items():
        texts = ("".join(line.itertext()) for one in elements for line in one.iter("{*}p"))
        if paragraphs := list(filter(None, texts)):
            after += [f"# {title}", *paragraphs]
    for comment in sections["Comments"]:
        comment.clear(keep_tail=True)  # or it would run into the sentence that it is on
    if root.find(".//{*}object") is not None:
        after.append(left_out("embedded objects, such as equations and charts"))
    return after


def epub(package: Package) -> list[str]:
    def mark(found: re.Match[bytes]) -> bytes:
        return found[1] + (sign := _MARKS[found[2].decode()].encode()) + found[3] + sign

    for name, data in package.parts.items():
        if name.endswith(("html", ".htm")):
            package.parts[name] = re.sub(rb"(<(su[pb])\b[^<>]*>)([^<]+)(?=</\2>)", mark, data)
    return []


def rtf(data: bytes) -> bytes:
    def mark(found: re.Match[bytes]) -> bytes:
        sign = rb"{\uc0\u%d }" % (ord(_MARKS[found[2].decode()]) - 2**16)
        return found[1] + sign + found[3] + sign

    data = re.sub(rb"(?<!\\)\\deleted(?![a-z])", rb"\\strike", data)  # a tracked deletion
    return re.sub(rb"(\\(super|sub)\b(?:\s*\\[a-z]+-?\d*){0,20}+ ?+)([^\\{}]+)", mark, data)


def _mark_runs(root: Any, styles: Mapping[str, str] = {}) -> None:
    """Word, Excel and PowerPoint each have runs with properties and a text.

    `styles` has the position that each of Word's character styles gives.
    """
    for properties in root.iter("{*}rPr"):
        position = _position(properties)
        if not position and (style := properties.find("{*}rStyle")) is not None:
            position = styles.get(_attribute(style, "val"), "")
        for text in properties.itersiblings("{*}t"):
            _wrap(text, _mark_of(position))


def _position(properties: Any) -> str:
    align = properties.find("{*}vertAlign")
    return str(properties.get("baseline", "")) if align is None else _attribute(align, "val")


def _mark_of(position: str) -> str:
    """`position` is a word, or a height above the line."""
    if height := re.match(r"(-?)[0.]*[1-9]", position):
        return LOWERED if height[1] else RAISED
    return _MARKS.get(position, "")


def _wrap(element: Any, mark: str) -> None:
    if mark and element.text:
        element.text = mark + element.text + mark


def _show_if_uncomputed(formula: Any) -> None:
    """A formula has no value until a spreadsheet program has saved the file."""
    cell = formula.getparent()
    value = cell.find("{*}v")
    if cell.tag.endswith("}c") and (value is None or not (value.text or cell.get("t") == "str")):
        cell[:] = [formula]
        cell.set("t", "str")
        formula.tag, formula.text = formula.tag[:-1] + "v", f"={formula.text or '…'}"


def _paragraphs(root: Any) -> Iterator[str]:
    """A text box is stored twice: the fallback is for older programs."""
    for fallback in list(root.iter("{*}Fallback")):
        fallback.clear()
    outermost = (one for one in root.iter("{*}p") if next(one.iterancestors("{*}p"), None) is None)
    return filter(None, map(_words, outermost))


def _words(element: Any) -> str:
    texts = element.iter("{*}t", "{*}tab", "{*}br", "{*}p")
    return " ".join("".join(one.text or " " for one in texts).split())


def _attribute(element: Any, name: str) -> str:
    """By its name in any namespace."""
    return next((v for key, v in element.attrib.items() if key.rpartition("}")[2] == name), "")
