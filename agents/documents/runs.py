"""Runs of text with one look, as Word, Excel and PowerPoint all keep them in XML."""

from collections.abc import Mapping
from typing import Any

from jitney.agents.documents.common import HIDDEN, LOWERED, RAISED, STRUCK, marked
from jitney.agents.documents.package import attribute, local_name

_PROPERTIES = ("baseline", "color", "dstrike", "position", "strike", "vanish", "vertAlign")
_OFF = ("0", "false", "off", "noStrike")

Look = Mapping[str, str]
"""The properties of a run that decide its marks."""


def look_of(properties: Any) -> dict[str, str]:
    """What a run's or a font's properties say. They are children, or in PowerPoint attributes."""
    if properties is None:
        return {}
    found = {local_name(child): attribute(child, "val") or "1" for child in properties}
    found.update(properties.attrib)
    return {name: found[name] for name in _PROPERTIES if name in found}


def marks_of(look: Look) -> str:
    def is_on(name: str) -> bool:
        return look.get(name, "0") not in _OFF

    height = float(look.get("baseline", "0").rstrip("%"))
    return (
        HIDDEN * is_on("vanish")
        + STRUCK * (is_on("strike") or is_on("dstrike"))
        + RAISED * (look.get("vertAlign") == "superscript" or height > 0)
        + LOWERED * (look.get("vertAlign") == "subscript" or height < 0)
    )


def mark_text(element: Any, marks: str) -> None:
    """Put `marks` around all the text in an element."""
    for text in element.iter("{*}t") if marks else ():
        text.text = marked(text.text or "", marks)


def mark_runs(root: Any) -> None:
    """Mark each run by its own properties."""
    for properties in root.iter("{*}rPr"):
        mark_text(properties.getparent(), marks_of(look_of(properties)))


def words(element: Any) -> str:
    """The text of the runs in an element, in one line."""
    texts = element.iter("{*}t", "{*}tab", "{*}br", "{*}p")
    return " ".join("".join(one.text or " " for one in texts).split())
