"""Markdown as a tree of `[tag, attributes, *children]`, so that the page never parses HTML."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

Node = list[Any]
MAX_DEPTH = 40
_WEB = re.compile(r"https?://|mailto:", re.IGNORECASE)
# A citation goes through the parser as a number between two noncharacters, or else the
# underscores of `__init__.py:3` would be taken for emphasis.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_MARK = re.compile(f"{_OPEN}([0-9]+){_CLOSE}")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_WEB.match(url))

    def normalizeLinkText(self, link: str) -> str:
        """An address is shown as it was written."""
        return link


_PARSER = _Parser("js-default", {"html": False, "maxNesting": MAX_DEPTH})


def tree_of(markdown: str, citations: Sequence[str] = ()) -> Node:
    """Each of `citations` in the text becomes `["cite", {"index": its place in the list}]`."""
    root: Node = ["div", {}]
    open_nodes = [root]
    for token in _flat(_PARSER.parse(_marked(markdown, citations))):
        parent = open_nodes[-1]
        if token.nesting < 0:
            open_nodes.pop()
        elif token.nesting == 0:
            parent.extend(_leaf(token))
        elif token.hidden or len(open_nodes) > MAX_DEPTH:
            open_nodes.append(parent)
        else:
            open_nodes.append([token.tag, _attributes(token)])
            parent.append(open_nodes[-1])
    return root


def _marked(markdown: str, citations: Sequence[str]) -> str:
    markdown = markdown.replace(_OPEN, "\ufffd")
    indexes = {text: index for index, text in enumerate(citations) if text}
    if not indexes:
        return markdown
    any_one = "|".join(map(re.escape, sorted(indexes, key=len, reverse=True)))
    whole = re.compile(rf"(?<![\w/.-])(?:{any_one})(?![0-9])", re.ASCII)
    return whole.sub(lambda match: f"{_OPEN}{indexes[match[0]]}{_CLOSE}", markdown)


def _flat(blocks: list[Token]) -> Iterator[Token]:
    for block in blocks:
        yield from (block.children or []) if block.type == "inline" else [block]


def _attributes(token: Token) -> dict[str, object]:
    kept: dict[str, object] = {k: v for k, v in token.attrs.items() if k in ("href", "start")}
    if style := token.attrGet("style"):  # a table's alignment
        kept["class"] = str(style).removeprefix("text-align:")
    return kept


def _leaf(token: Token) -> Node:
    match token.type:
        case "fence" | "code_block":
            return [["pre", {}, *_text(token.content)]]
        case "code_inline" if not _MARK.fullmatch(token.content):
            return [["code", {}, *_text(token.content)]]
        case "image":
            return [["a", {"href": token.attrs["src"]}, *_text(f"[image: {token.content}]")]]
        case "softbreak" | "hardbreak" | "hr":
            return [[token.tag, {}]]
    return _text(token.content)


def _text(text: str) -> Node:
    parts = enumerate(_MARK.split(text))
    return [["cite", {"index": int(part)}] if i % 2 else part for i, part in parts if part]
