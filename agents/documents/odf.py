"""OpenDocument texts and presentations, and what its spreadsheets share with them."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from jitney.agents.documents import blocks
from jitney.agents.documents.common import (
    DELETED,
    HIDDEN,
    LOWERED,
    RAISED,
    STRUCK,
    encrypted,
    left_out,
    marked,
)
from jitney.agents.documents.package import Package, attribute, like, local_name

_MAX_STYLE_DEPTH = 20
_FAMILIES = {
    "p": "paragraph",
    "h": "paragraph",
    "span": "text",
    "a": "text",
    "page": "drawing-page",
}
_PARAGRAPHS = ("{*}p", "{*}h")

Look = dict[str, str]
"""The properties of a style, by their names."""


def odf(package: Package) -> Iterator[str]:
    root = content(package)
    mark(root, Styles(package, "content.xml"))
    comments = take_comments(root)
    sections = {"Comments": [line for lines in comments.values() for line in lines]}
    if "styles.xml" in package.parts and root.find("{*}body/{*}text") is not None:
        pages = package.xml("styles.xml")
        mark(pages, Styles(package, "styles.xml"), root)
        for kind in ("header", "footer"):
            tags = (f"{{*}}{kind}{which}" for which in ("", "-first", "-left"))
            sections[kind.title()] = [line for one in pages.iter(*tags) for line in _lines(one)]
    yield from blocks.document_lines(package.save())
    for title, lines in sections.items():
        if lines:
            yield from (f"# {title}", *lines)
    if root.find(".//{*}object") is not None:
        yield left_out("embedded objects, such as equations and charts")


def content(package: Package) -> Any:
    if b"encryption-data" in package.parts.get("META-INF/manifest.xml", b""):
        raise encrypted()
    return package.xml("content.xml")


class Styles:
    """The styles that one part of a document can name."""

    def __init__(self, package: Package, part: str) -> None:
        parts = [name for name in ("styles.xml", part) if name in package.parts]
        self._styles = {
            (attribute(style, "family"), attribute(style, "name")): style
            for name in parts
            for style in package.xml(name).iter("{*}style")
        }
        self.look = cache(self._inherited)

    def _inherited(self, family: str, name: str) -> Look:
        look: Look = {}
        for _ in range(_MAX_STYLE_DEPTH):
            if (style := self._styles.get((family, name))) is None:
                break
            own = {key.rpartition("}")[2]: value for one in style for key, value in one.items()}
            look = _over(own, look)
            name = attribute(style, "parent-style-name")
        return look


def _over(outer: Look, inner: Look) -> Look:
    """Two properties tell of a line through text, and either one overrules both."""
    if any("line-through" in name for name in inner):
        outer = {name: value for name, value in outer.items() if "line-through" not in name}
    return outer | inner


def marks_of(look: Look) -> str:
    position = look.get("text-position", "0").partition(" ")[0]
    height = {"super": 1, "sub": -1}.get(position) or float(position.rstrip("%") or 0)
    lines = [look.get(f"text-line-through-{part}") for part in ("style", "type")]
    return (
        HIDDEN * (look.get("display") == "none" or look.get("visibility") == "hidden")
        + STRUCK * ("none" not in lines and any(lines))
        + RAISED * (height > 0)
        + LOWERED * (height < 0)
    )


def mark(root: Any, styles: Styles, *others: Any) -> None:
    """Write the marks into the text of a part. `others` may hold its tracked changes."""
    deletions = {
        attribute(region, "id"): region.find("{*}deletion")
        for part in (*others, root)
        for region in part.iter("{*}changed-region")
    }
    _restore_deletions(root, {id: one for id, one in deletions.items() if one is not None})
    for field in list(root.iter("{*}hidden-text")):
        is_hidden = attribute(field, "is-hidden") != "false"
        field.tag = like(field, "span")
        field.text = marked(field.text or attribute(field, "string-value"), HIDDEN * is_hidden)
    _mark(root, styles, {}, is_text=False)


def take_comments(root: Any) -> dict[Any, list[str]]:
    """The lines of the comments on each element. Left there, they would run into its text."""
    comments: dict[Any, list[str]] = {}
    for comment in list(root.iter("{*}annotation")):
        comments.setdefault(comment.getparent(), []).extend(_lines(comment))
        comment.clear(keep_tail=True)
    return comments


def _restore_deletions(root: Any, deletions: dict[str, Any]) -> None:
    """Put each tracked deletion back where it was, marked. The file keeps them in a list apart."""
    for place in list(root.iter("{*}change")):
        if (deletion := deletions.get(attribute(place, "change-id"))) is not None:
            is_in_text = next(place.iterancestors(*_PARAGRAPHS), None) is not None
            place.tag = like(place, "span" if is_in_text else "p")
            place.text = marked(" ".join(_lines(deletion)), DELETED)
    for start in list(root.iter("{*}change-start")):  # or it may stand between two places
        if (id := attribute(start, "change-id")) in deletions:
            start.tail = marked(start.tail or "", DELETED)
            for node in start.itersiblings():
                if local_name(node) == "change-end" and attribute(node, "change-id") == id:
                    break
                for inner in node.iter():
                    inner.text = marked(inner.text or "", DELETED)
                    inner.tail = marked(inner.tail or "", DELETED)
    for changes in root.iter("{*}tracked-changes"):
        for deletion in list(changes.iter("{*}deletion")):
            deletion.getparent().remove(deletion)


def _mark(element: Any, styles: Styles, look: Look, *, is_text: bool) -> None:
    name = local_name(element)
    if name in _FAMILIES:
        look = _over(look, styles.look(_FAMILIES[name], attribute(element, "style-name")))
    if _take_hiding(element, name):
        look = look | {"visibility": "hidden"}
    is_text = is_text or name in ("p", "h")
    marks = marks_of(look) if is_text and look else ""
    if marks and element.text:
        element.text = marked(element.text, marks)
    for child in element:
        # A footnote or a comment does not look like the words on which it hangs.
        is_aside = local_name(child) in ("note", "annotation")
        _mark(child, styles, {} if is_aside else look, is_text=is_text and not is_aside)
        if marks and child.tail:
            child.tail = marked(child.tail, marks)


def _take_hiding(element: Any, name: str) -> bool:
    """Whether an element is hidden by itself, not by a style. Afterwards it is not."""
    if name in ("p", "h"):
        field = element.find("{*}hidden-paragraph")
        return field is not None and attribute(field, "is-hidden") == "true"
    if name not in ("section", "frame", "custom-shape", "g"):
        return False
    keys = [key for key in element.attrib if key.endswith(("}display", "}is-hidden"))]
    return bool({element.attrib.pop(key) for key in keys} & {"none", "true"})


def _lines(element: Any) -> list[str]:
    for gap in element.iter("{*}s", "{*}tab", "{*}line-break"):
        gap.text = " "
    texts = ("".join(one.itertext()) for one in element.iter(*_PARAGRAPHS))
    return [re.sub(r"\s+", " ", text) for text in texts if text.strip()]
