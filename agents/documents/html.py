"""HTML, through html-to-markdown. It knows no CSS, so the marks are written in first."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jitney.agents.documents.common import (
    DELETED,
    HIDDEN,
    LOWERED,
    RAISED,
    STRUCK,
    list_marker,
    marked,
    without_data,
)
from jitney.extras import require

_ITEM = "\ufdd2"
"""It begins an item that has its own letter or numeral, in place of a bullet."""
_BY_TAG = {"del": DELETED, "s": STRUCK, "strike": STRUCK, "sup": RAISED, "sub": LOWERED}
_NOT_PROSE = ("head", "script", "style", "svg", "math", "template")
_INLINE = ("span", "a", "small", "font", "b", "i", "em", "strong")
_INHERITED = ("color", "font-size", "visibility")
"""An inner element can undo these, as it cannot undo `display: none`."""
_LIST_TYPES = {"a": "lower_alpha", "A": "upper_alpha", "i": "lower_roman", "I": "upper_roman"}
_WHITE = re.compile(r"white|#fff|#ffffff|rgb\(255,\s*255,\s*255\)")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

Style = dict[str, str]


def html(data: bytes) -> Iterator[str]:
    """`data` is UTF-8, whatever the page declares."""
    library = require("html_to_markdown", "docs")
    if (root := marked_tree(data.decode())) is None:
        return
    if title := " ".join(root.findtext("head/title", "").split()):
        yield title
    options = library.ConversionOptions(
        strip_tags=["b", "strong", "i", "em"],  # their stars would split a phrase for grep
        exclude_selectors=["svg"],
        compact_tables=True,
        extract_metadata=False,
        hidden_content="all",
        preprocessing=library.PreprocessingOptions(enabled=False),  # it drops menus and forms
    )
    markup = require("lxml.etree", "docs").tostring(root, method="html", encoding="unicode")
    yield without_item_bullets(without_data(library.convert(markup, options).content or "").strip())


def without_item_bullets(text: str) -> str:
    return re.sub(f"(?:[-*+] )?{_ITEM}", "", text)


def parsed(markup: str) -> Any:
    """A page's elements, or None if it has none. Control characters become spaces."""
    etree = require("lxml.etree", "docs")
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    return etree.fromstring(_NOT_IN_XML.sub(" ", markup).encode(), parser)


def marked_tree(markup: str) -> Any:
    """A page's elements, with marks in place of its styles. None if it has no elements."""
    css_inline = require("css_inline", "docs")
    with suppress(css_inline.InlineError):  # the styles of the elements themselves still count
        markup = css_inline.inline(
            _NOT_IN_XML.sub(" ", markup),  # it would drop a NUL, and so join two words
            link_tags="keep",  # "inline" would load any file or address that the page names
            keep_uninlined_css="none",
            media_type="screen",
        )
    root = parsed(markup)
    pending: list[tuple[Any, str, Style]] = []
    if root is not None:
        _show_fields(root)
        # A style sheet that is not in the page may put a colour behind anything.
        is_linked = root.find(".//link[@rel='stylesheet']") is not None
        pending.append((root, "", {"backdrop": "yes"} if is_linked else {}))
    lists = []
    while pending:
        element, marks, inherited = pending.pop()
        style = _style(element)
        marks += _marks(element, style)
        inherited = inherited | {name: style[name] for name in _INHERITED if name in style}
        if _has_backdrop(element, style):
            inherited["backdrop"] = "yes"
        shown = marks + HIDDEN * _is_invisible(inherited)
        element.text = element.text and marked(element.text, shown)
        if element.tag == "ol":
            lists.append((element, style))
        for child in element:
            child.tail = child.tail and marked(child.tail, shown)
            if isinstance(child.tag, str) and child.tag not in _NOT_PROSE:
                pending.append((child, marks, inherited))
        if element.tag in _BY_TAG:
            element.tag = "span"
    for element, style in lists:
        _letter(element, style)
    return root


def _show_fields(root: Any) -> None:
    """Write out what a form holds. The converter drops values, and lists options as if chosen."""
    for field in list(root.iter("input", "select")):
        kind = field.get("type", "").lower()
        if field.tag == "select":
            options = list(field.iter("option"))
            chosen = [one for one in options if one.get("selected") is not None]
            if not chosen and field.get("multiple") is None:
                chosen = options[:1]
            text = ", ".join("".join(one.itertext()).strip() for one in chosen)
        elif kind in ("checkbox", "radio"):
            text = "☐" if field.get("checked") is None else "☒"
        else:
            text = "" if kind in ("hidden", "password") else field.get("value", "")
        del field[:]
        field.tag = "span"
        field.text = text and f" {text} "


def _style(element: Any) -> Style:
    """The element's style, which it loses, so that no converter drops what it hides."""
    rules = element.attrib.pop("style", "").lower().replace("!important", "").split(";")
    parted = (rule.partition(":") for rule in rules)
    return {name.strip(): value.strip() for name, _, value in parted if value}


def _marks(element: Any, style: Style) -> str:
    lines = style.get("text-decoration", "") + style.get("text-decoration-line", "")
    is_placed = style.get("position") in ("absolute", "fixed")
    is_hidden = (
        element.attrib.pop("hidden", None) is not None
        or style.get("display") == "none"
        or _amount(style, "opacity") == 0
        or (is_placed and min(_amount(style, "left") or 0, _amount(style, "top") or 0) < -900)
        or (_amount(style, "text-indent") or 0) < -900
        or (
            style.get("overflow") == "hidden"
            and 0 in (_amount(style, "height"), _amount(style, "max-height"))
        )
    )
    own = _BY_TAG.get(element.tag) or (_shift(style) if element.tag in _INLINE else "")
    return own + HIDDEN * is_hidden + STRUCK * ("line-through" in lines and own != DELETED)


def _is_invisible(style: Style) -> bool:
    return (
        style.get("visibility") in ("hidden", "collapse")
        or style.get("color") == "transparent"
        or _amount(style, "font-size") == 0
        or (bool(_WHITE.fullmatch(style.get("color", ""))) and "backdrop" not in style)
    )


def _has_backdrop(element: Any, style: Style) -> bool:
    """Something other than white may lie behind an element."""
    fills = [value for name, value in style.items() if name.startswith("background")]
    fills += [element.get(name, "white").lower() for name in ("bgcolor", "background")]
    is_placed = style.get("position") in ("absolute", "fixed", "relative")
    return is_placed or not all(map(_WHITE.fullmatch, fills))


def _shift(style: Style) -> str:
    """The mark of text that is set above or below its line."""
    align = style.get("vertical-align", style.get("font-variant-position", ""))
    if align in ("super", "sub"):
        return RAISED if align == "super" else LOWERED
    if style.get("display", "inline") != "inline":
        return ""
    rise = _amount(style, "vertical-align") or 0
    if style.get("position") == "relative":
        rise += (_amount(style, "bottom") or 0) - (_amount(style, "top") or 0)
    is_small_at_top = align in ("top", "text-top") and "font-size" in style
    return RAISED if rise > 0 or is_small_at_top else LOWERED if rise < 0 else ""


def _amount(style: Style, name: str) -> float | None:
    """The number in a property, whatever its unit."""
    found = re.match(r"[-+]?(\d+\.?\d*|\.\d+)", style.get(name, ""))
    return float(found[0]) if found else None


def _letter(items: Any, style: Style) -> None:
    """Write into each item of a list the label that a browser shows, unless it just counts."""
    named = style.get("list-style-type", style.get("list-style", "")).replace("latin", "alpha")
    found = re.search(r"(lower|upper)-(alpha|roman)", named)
    kind = found[0] if found else _LIST_TYPES.get(items.get("type"), "")
    step = 1 if items.get("reversed") is None else -1
    if not kind and step == 1 and items.find("li[@value]") is None:
        return
    items.tag = "ul"
    start = items.get("start", "")
    number = int(start) if start.isdecimal() else 1 if step == 1 else len(items.findall("li"))
    for item in items.iterchildren("li"):
        number = int(value) if (value := item.get("value", "")).isdecimal() else number
        first = item
        while not (first.text or "").strip() and len(first) and first[0].tag in ("p", "div"):
            first = first[0]
        first.text = f"{_ITEM}{list_marker(kind, number)} {(first.text or '').lstrip()}"
        number += step
