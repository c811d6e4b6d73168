"""Checking an agent's citations against what it was shown, and marking those that fail."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from jitney.agents.evidence.mentions import Mention, mentions
from jitney.agents.evidence.printed import was_printed
from jitney.agents.evidence.quotes import is_quoted, is_shorthand
from jitney.agents.evidence.shown import Lines, Shown, shown_to
from jitney.agents.evidence.urls import is_local, page_of, pages_in
from jitney.agents.files.encoding import split_lines
from jitney.agents.files.text import SOURCE, suffix
from jitney.agents.files.tree import Tree
from jitney.agents.files.web import is_url
from jitney.errors import ToolError
from jitney.memory_store.run.journals import Journals

OK = "ok"
NO_FILE = "no such file"
NO_LINE = "no such line"
NEVER_READ = "never read"
MISQUOTED = "misquoted"
KEPT_CHARACTERS = 4_000
MAX_PRINTED = 200
"""Lines of one range that are sought among those printed, besides its last."""
_WRITTEN_BY_AGENTS = re.compile(r"/(?:findings|history|notes(?!/inputs/))/")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_ENDINGS = """bash c cc cfg clj cmake conf cpp cs css csv cxx dart docx erl ex exs go gradle h hpp
    hs htm html ini ipynb java jl js json jsonl jsx kt lock log lua md mdx mjs pdf php pl po pptx
    proto ps1 py pyi pyx r rb rs rst scala scss sh sql svelte swift tex tf toml ts tsv tsx txt vue
    xlsx xml yaml yml zig"""
_SUFFIXES = frozenset(f".{ending}" for ending in _ENDINGS.split())
"""What tells a file that does not exist from a host or an image with a number after it."""


@dataclass(frozen=True)
class Citation:
    """A reference to lines of a file or to a URL, with the result of checking it."""

    agent: str
    """Whose finding or answer holds it."""
    path: str
    start: int
    end: int
    """Both are 0 for a URL with no line."""
    status: str
    """ok, no such file, no such line, never read or misquoted."""
    text: str
    """As it was written."""
    lines: str = field(default="", repr=False)
    """The cited lines as they were read, up to 4,000 characters."""


class Problem(NamedTuple):
    """A bad citation, with what its writer needs to repair it."""

    citation: Citation
    quote: str
    quoted_line: int | None
    """The line that has the quote, among those of the file that were shown."""
    length: int | None
    """The number of lines in the file."""


class Checker:
    """The checker of one agent's citations at one moment.

    It reads no journal until it meets a citation.
    """

    def __init__(self, journals: Journals, agent: str, tree: Tree) -> None:
        self._journals = journals
        self._agent = agent
        self._tree = tree
        self._shown_to = cache(lambda agent: shown_to(journals, agent))
        self._file = cache(self._find_file)
        self._lines = cache(self._read_lines)
        self._mentions: dict[Citation, Mention] = {}

    def of(self, agent: str) -> "Checker":
        """The checker for another agent that sees the same files."""
        return self if agent == self._agent else Checker(self._journals, agent, self._tree)

    def mark(self, text: str, value: str | None = None) -> tuple[str, list[Citation]]:
        """The text with its bad citations marked, and all of them. `value` is the JSON in it."""
        found: list[Citation] = []

        def in_string(literal: re.Match[str]) -> str:
            string = json.loads(literal[0], strict=False)
            marked = self._mark(string, found)
            return literal[0] if marked == string else json.dumps(marked, ensure_ascii=False)

        if value and value.strip() in text:
            before, value, after = text.rpartition(value.strip())
            text = self._mark(before, found) + _STRING.sub(in_string, value) + after
        else:
            text = self._mark(text, found)
        return text, list(dict.fromkeys(found))

    def problem(self, citation: Citation) -> Problem:
        """For a citation that `mark` gave."""
        quote = self._mentions[citation].quote.strip()
        first = quote.partition("\n")[0]
        places = (
            number
            for _, lines in (self._sources(citation.path, is_whole=True) if quote else ())
            for number, texts in lines.items()
            if is_quoted(first, texts[0])
        )
        return Problem(citation, quote, next(places, None), self._length(citation.path))

    def _mark(self, text: str, found: list[Citation]) -> str:
        pieces = []
        done = 0
        for mention in mentions(text, lambda path: bool(self._file(path)), self._is_plausible):
            citation = self._check_url(mention.path) if mention.is_url else self._check(mention)
            if not citation:
                continue
            found.append(citation)
            self._mentions[citation] = mention
            mark = "" if citation.status == OK else f" [unverified: {citation.status}]"
            pieces += [text[done : mention.mark.start], mark]
            done = mention.mark.stop
        return "".join([*pieces, text[done:]])

    def _check_url(self, url: str) -> Citation | None:
        """None if it is no citation: the user gave it, or the agent has no way to the web."""
        if is_local(url) and not self._tree.hosts:
            return None
        if page_of(url) in self._pages:
            return Citation(self._agent, url, 0, 0, OK, url)
        shown = self._shown_to(self._agent)
        may_browse = self._tree.hosts or any(each.has_own_tools for each in self._witnesses)
        if not may_browse or page_of(url) in pages_in("\n".join(shown.told)):
            return None
        return Citation(self._agent, url, 0, 0, NEVER_READ, url)

    def _check(self, mention: Mention) -> Citation:
        def citation(path: str, status: str, lines: str = "") -> Citation:
            kept = lines if len(lines) <= KEPT_CHARACTERS else f"{lines[: KEPT_CHARACTERS - 1]}…"
            return Citation(
                self._agent, path, mention.start, mention.end, status, mention.text, kept
            )

        file = self._file(mention.path)
        misquoted = None
        known = file
        sources = self._sources(file or self._normal(mention.path), is_whole=bool(file))
        for path, lines in chain(sources, self._printed(file, mention)):
            known = known or path
            for cited, around in _readings(lines, mention):
                if is_quoted(mention.quote, around) or (
                    mention.is_code and is_shorthand(mention.quote, around)
                ):
                    return citation(path, OK, cited)
                misquoted = misquoted or citation(path, MISQUOTED, cited)
        if misquoted:
            return misquoted
        if not known:
            return citation(mention.path, NEVER_READ if is_url(mention.path) else NO_FILE)
        length = self._length(known)
        is_there = 0 < mention.start <= mention.end <= (mention.end if length is None else length)
        return citation(known, NEVER_READ if is_there else NO_LINE)

    @cached_property
    def _witnesses(self) -> list[Shown]:
        """What the agent saw; then what those saw whose findings it read, and so on."""
        agents = [self._agent]
        for agent in agents:
            for name in self._shown_to(agent).files:
                author = name.removeprefix("/findings/").removesuffix(".md")
                if name.startswith("/findings/") and author not in agents:
                    agents.append(author)
        return [*map(self._shown_to, agents)]

    @cached_property
    def _pages(self) -> set[str]:
        """The URLs that were read, or that a tool gave. What agents wrote vouches for none."""
        texts = []
        for shown in self._witnesses:
            texts += [*shown.returned, *shown.printed, *shown.files]
            for name, lines in shown.files.items():
                if not _WRITTEN_BY_AGENTS.match(name):
                    texts += chain.from_iterable(lines.values())
        return pages_in("\n".join(texts))

    def _sources(self, path: str, *, is_whole: bool) -> Iterator[tuple[str, Lines]]:
        for shown in self._witnesses:
            own = [(name, shown.files.get(name, {}) | new) for name, new in shown.written.items()]
            for name, lines in chain(own, shown.files.items()):
                is_short = not is_whole and name.endswith((f"/{path}", f" {path}"))
                if is_short or name.removesuffix(SOURCE) == path:
                    yield name, lines

    def _printed(self, file: str, mention: Mention) -> Iterator[tuple[str, Lines]]:
        """The cited lines that a program or the shell printed, with any that were read."""
        for shown in self._witnesses:
            if shown.printed and (lines := self._lines(file)):
                last = min(mention.end + mention.quote.count("\n"), mention.start + MAX_PRINTED)
                printed = {
                    number: [lines[number - 1]]
                    for number in {*range(mention.start, last + 1), mention.end}
                    if 0 < number <= len(lines) and was_printed(file, lines, number, shown.printed)
                }
                yield file, shown.files.get(file, {}) | printed

    def _normal(self, path: str) -> str:
        if is_url(path):
            return path
        workspace = self._tree.workspace
        path = posixpath.normpath(path.replace("\\", "/"))
        if not workspace:
            return path
        return path.removeprefix(f"{workspace.root}/").removeprefix("/workspace/")

    def _find_file(self, path: str) -> str:
        """The one spelling of a file that exists, or else nothing."""
        with suppress(ToolError, OSError):
            mount, inner, prefix = self._tree.route(path)
            real = mount.follow(inner.replace("\\", "/").removesuffix(SOURCE))
            return "" if mount.is_folder(real) else prefix + real
        return ""

    def _is_plausible(self, path: str) -> bool:
        """For a path that names no file now. One outside the tree was never an agent's to read."""
        if is_url(path):
            return bool(self._tree.hosts) and path.count("/") > 2
        path = self._normal(path)
        workspace = self._tree.workspace
        if path.startswith("/"):
            return path.startswith(tuple(f"{root}/" for root in self._tree.mounts))
        if not workspace:
            return False
        folder = posixpath.dirname(path)
        is_in_folder = bool(folder and suffix(path)) and workspace.is_folder(folder)
        return is_in_folder or suffix(path) in _SUFFIXES

    def _read_lines(self, path: str) -> list[str] | None:
        with suppress(ToolError):
            return split_lines(self._tree.text(path)) if path and self._file(path) else None
        return None

    def _length(self, path: str) -> int | None:
        return None if (lines := self._lines(path)) is None else len(lines)


def _readings(lines: Lines, mention: Mention) -> Iterator[tuple[str, str]]:
    """Each text that the cited lines were shown with, and the text in which to seek the quote.

    A range needs only its ends. A line between them that was not shown is an ellipsis.
    """
    start = mention.start
    end = mention.end
    if not (start <= end and start in lines and end in lines):
        return
    # A block is often cited by its first line alone.
    last = end + (mention.quote.count("\n") if start == end else 0)
    versions = [lines.get(number, ["…"]) for number in range(start, last + 1)]
    for age in range(max(map(len, versions))):
        texts = [each[min(age, len(each) - 1)] for each in versions]
        yield "\n".join(texts[: end - start + 1]), "\n".join(texts)
