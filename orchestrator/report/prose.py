"""Markdown as a tree of `[tag, attributes, *children]`, so that the page never parses HTML."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import regex
from markdown_it import MarkdownIt
from markdown_it.token import Token

from jitney.agents.blocks import Json

Node = list[Any]
MAX_DEPTH = 40
_UNVERIFIED = re.compile(r"\[unverified: ([a-z ]+)\]")
_WEB = re.compile(r"https?://|mailto:", re.IGNORECASE)
# A citation goes through the parser as a number between two noncharacters, or else the
# underscores of `__init__.py:3` would be taken for emphasis.
_OPEN = "\ufdd0"
_CLOSE = "\ufdd1"
_MARK = re.compile(f"{_OPEN}([0-9]+){_CLOSE}")
# CommonMark wants a space outside `**` where punctuation is inside, and Chinese has no spaces. A
# third noncharacter passes for a letter, so it is put between the asterisks and the punctuation.
_LETTER = "\ufdd2"
_WIDE = r"[\p{East_Asian_Width=W}\p{East_Asian_Width=F}]"
_PUNCTUATION = r"[^\w\s*]"
_TIGHT = regex.compile(
    rf"(?<={_WIDE}\*{{1,3}})(?={_PUNCTUATION})|(?<={_PUNCTUATION})(?=\*{{1,3}}{_WIDE})"
    rf"|(?<=\w\*{{1,3}})(?={_PUNCTUATION})(?={_WIDE})"
    rf"|(?<={_PUNCTUATION})(?<={_WIDE})(?=\*{{1,3}}\w)"
)


class _Parser(MarkdownIt):
    """A Markdown parser that makes links only of web addresses."""

    def validateLink(self, url: str) -> bool:
        return bool(_WEB.match(url))

    def normalizeLinkText(self, link: str) -> str:
        """An address is shown as it was written."""
        return link


_PARSER = _Parser("js-default", {"html": False, "maxNesting": MAX_DEPTH})


def tree_of(markdown: str, citations: Sequence[Json] = ()) -> Node:
    """Each of `citations` in the text becomes `["cite", {"index": its place in the list}]`."""
    root: Node = ["div", {}]
    open_nodes = [root]
    for token in _flat(_PARSER.parse(_TIGHT.sub(_LETTER, _marked(markdown, citations)))):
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


def mentioned(markdown: str, citations: Sequence[Json]) -> list[Json]:
    """Those of `citations` that the text has, each once."""
    likely = [citation for citation in citations if citation["text"] in markdown]
    indexes = dict.fromkeys(_MARK.findall(_marked(markdown, likely)))
    return [likely[int(index)] for index in indexes]


def _marked(markdown: str, citations: Sequence[Json]) -> str:
    markdown = markdown.replace(_OPEN, "\ufffd")
    if not citations:
        return markdown
    indexes: dict[str, list[int]] = defaultdict(list)
    for index, citation in enumerate(citations):
        indexes[citation["text"]].append(index)
    any_one = "|".join(map(re.escape, sorted(indexes, key=len, reverse=True)))
    pieces = re.split(rf"(?<![\w/.-])({any_one})(?![0-9])", markdown, flags=re.ASCII)
    for i in range(1, len(pieces), 2):
        # The same lines may be quoted rightly here and wrongly there. The checker's mark tells.
        mark = _UNVERIFIED.search(pieces[i + 1])
        status = mark[1] if mark else "ok"
        # Agents may have read other text in the same lines. The words around the citation tell.
        line = pieces[i - 1].rpartition("\n")[2] + pieces[i] + pieces[i + 1].partition("\n")[0]
        around = phrases(line)
        fits = {
            at: (citations[at]["status"] == status, len(around & citations[at].get("said", set())))
            for at in indexes[pieces[i]]
        }
        pieces[i] = f"{_OPEN}{max(fits, key=fits.__getitem__)}{_CLOSE}"
    return "".join(pieces)


def phrases(text: str) -> set[tuple[str, str]]:
    """Each word with the next. A citation may have those of its writer as `said`."""
    return set(pairwise(re.findall(r"\w+", text)))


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
    parts = enumerate(_MARK.split(text.replace(_LETTER, "")))
    return [["cite", {"index": int(part)}] if i % 2 else part for i, part in parts if part]
