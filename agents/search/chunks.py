"""A file cut into chunks at its definitions and headings.

Patterns find them, not a parser: a miss costs a little rank, and a whole tree must take seconds.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from jitney.agents.search.terms import terms
from jitney.memory_store.search_index import Document

MIN_LINES = 12
MAX_LINES = 60
MAX_CHARS = 3000

_MODIFIER = (
    r"(?:export|default|pub(?:\(\w+\))?|public|private|protected|static|final|abstract|async)"
)
_KEYWORD = r"(?:def|class|function\*?|func|fun|fn|struct|enum|trait|interface|type|module|impl)"
# What follows a name in code, and does not in a comment that starts with "function" or "type".
_AFTER = r"(?= *(?:[(:<{=;\[]|$)| (?:extends|implements|struct|interface|for|do)\b)"
_DEFINITION = rf"\s*(?:{_MODIFIER} )*{_KEYWORD} (?:\([^()]*\) )?(?P<name>\w+){_AFTER}"
_BINDING = r"(?:export )?(?:const|let|var) (?P<bound>\w+)|(?P<constant>[A-Z_][A-Z\d_]{2,}) ?[:=]"
# A C or Java function: a type, a name and a bracket, on a line that is not a statement.
_TYPED = (
    r"(?!\s*(?:\*|(?:return|else|new|throw|await|case)\b))"
    r"(?: {0,4}|\t)(?:[\w:<>\[\],*&]+ +)+[*&]*(?:\w+::)*(?P<typed>\w+)\([^;]*$"
)
_PATTERNS = {
    ".py .pyi .pyx .js .jsx .mjs .cjs .ts .tsx .go .rs .rb .php .kt .swift .scala .lua .ex .sh": (
        f"{_DEFINITION}|{_BINDING}"
    ),
    ".c .h .cc .cpp .cxx .hpp .java .cs": f"{_DEFINITION}|{_TYPED}",
    ".md .mdx .markdown .docx .pptx .xlsx .html .htm .ipynb": r"#{1,6} +(?P<heading>\S.*)",
}
_BY_SUFFIX = {
    suffix: re.compile(pattern)
    for suffixes, pattern in _PATTERNS.items()
    for suffix in suffixes.split()
}
_UNDERLINE = re.compile(r"([=~^*#-])\1{2,}\s*")


class Name(NamedTuple):
    """A name that a file defines, and its line."""

    line: int
    name: str
    owner: str
    """The outer definition that holds it, if any."""
    opens: bool
    """Whether a chunk may start here."""


def document(path: str, lines: list[str]) -> Document:
    """What the index holds of a file."""
    file = PurePosixPath(path)
    where = terms(path.removesuffix(file.suffix))
    names = {name.line: name for name in _names(file.suffix.lower(), lines)}
    chunks = []
    last: list[Name] = []
    for start, end in _cuts(lines, names):
        inside = [names[line] for line in range(start, end + 1) if line in names]
        about = inside if start in names else last + inside
        last = about[-1:]
        title = " ".join(dict.fromkeys(n for name in about for n in (name.owner, name.name)))
        if body := terms("\n".join(lines[start - 1 : end])):
            chunks.append((start, end, f"{where} {terms(title)}", body))
    return Document(where, chunks, [(n.line, terms(n.name), n.name) for n in names.values()])


def _names(suffix: str, lines: list[str]) -> Iterator[Name]:
    if suffix in (".rst", ".txt"):
        for number, (line, below) in enumerate(pairwise(lines), 1):
            if line[:1].isalnum() and _UNDERLINE.fullmatch(below):
                yield Name(number, line[:200], "", True)
    elif pattern := _BY_SUFFIX.get(suffix):
        outer = ""
        for number, line in enumerate(lines, 1):
            if found := pattern.match(line, 0, 200):
                name = found[found.lastgroup or 0]
                nested = line[0].isspace()
                yield Name(number, name, outer if nested else "", found.lastgroup != "constant")
                outer = outer if nested else name


def _cuts(lines: list[str], names: dict[int, Name]) -> Iterator[tuple[int, int]]:
    start = 1
    size = 0
    for number, line in enumerate(lines, 1):
        length = number - start
        left = len(lines) - number
        full = length >= MAX_LINES and left >= MIN_LINES
        opens = number in names and names[number].opens and min(length, left) >= MIN_LINES
        if full or opens or size >= MAX_CHARS:
            yield start, number - 1
            start = number
            size = 0
        size += len(line)
    if lines:
        yield start, len(lines)
