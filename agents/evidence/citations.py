"""Checking an agent's citations against what it was shown, and marking those that fail."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from jitney.agents.evidence.mentions import Mention, mentions
from jitney.agents.evidence.quotes import is_quoted
from jitney.agents.evidence.shown import Lines, shown_to
from jitney.agents.files.encoding import split_lines
from jitney.agents.files.text import SOURCE, suffix
from jitney.agents.files.tree import Tree
from jitney.agents.files.web import is_url
from jitney.agents.files.workspace import Workspace
from jitney.errors import ToolError
from jitney.memory_store.run.journals import Journals

OK, NO_FILE, NO_LINE = "ok", "no such file", "no such line"
NEVER_READ, MISQUOTED = "never read", "misquoted"
KEPT_CHARACTERS = 4_000
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_ENDINGS = """bash c cc cfg clj cmake conf cpp cs css csv cxx dart docx erl ex exs go gradle h hpp
    hs htm html ini ipynb java jl js json jsonl jsx kt lock log lua md mdx mjs pdf php pl po pptx
    proto ps1 py pyi pyx r rb rs rst scala scss sh sql svelte swift tex tf toml ts tsv tsx txt vue
    xlsx xml yaml yml zig"""
_SUFFIXES = frozenset(f".{ending}" for ending in _ENDINGS.split())
"""What tells a file that does not exist from a host or an image with a number after it."""


@dataclass(frozen=True)
class Citation:
    agent: str
    """Whose finding or answer holds it."""
    path: str
    start: int
    end: int
    status: str
    """ok, no such file, no such line, never read or misquoted."""
    text: str
    """As it was written."""
    lines: str = field(default="", repr=False)
    """The cited lines as they were read, up to 4,000 characters."""


class Checker:
    """For one agent at one moment. It reads no journal until it meets a citation."""

    def __init__(self, journals: Journals, agent: str, tree: Tree) -> None:
        self._journals, self._agent, self._tree = journals, agent, tree
        self._shown_to = cache(lambda agent: shown_to(journals, agent))
        self._file, self._length = cache(self._find_file), cache(self._count_lines)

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

    def _mark(self, text: str, found: list[Citation]) -> str:
        pieces, done = [], 0
        for mention in mentions(text, lambda path: bool(self._file(path)), self._is_plausible):
            found.append(citation := self._check(mention))
            mark = "" if citation.status == OK else f" [unverified: {citation.status}]"
            pieces += [text[done : mention.mark.start], mark]
            done = mention.mark.stop
        return "".join([*pieces, text[done:]])

    def _check(self, mention: Mention) -> Citation:
        def citation(path: str, status: str, lines: str = "") -> Citation:
            kept = lines if len(lines) <= KEPT_CHARACTERS else f"{lines[: KEPT_CHARACTERS - 1]}…"
            return Citation(
                self._agent, path, mention.start, mention.end, status, mention.text, kept
            )

        file, misquoted = self._file(mention.path), None
        known = file
        for path, lines in self._sources(file or self._normal(mention.path), is_whole=bool(file)):
            known = known or path
            for cited, around in _readings(lines, mention):
                if is_quoted(mention.quote, around):
                    return citation(path, OK, cited)
                misquoted = misquoted or citation(path, MISQUOTED, cited)
        if misquoted:
            return misquoted
        if not known:
            return citation(mention.path, NEVER_READ if is_url(mention.path) else NO_FILE)
        length = self._length(known)
        is_there = 0 < mention.start <= mention.end <= (mention.end if length is None else length)
        return citation(known, NEVER_READ if is_there else NO_LINE)

    def _sources(self, path: str, *, is_whole: bool) -> Iterator[tuple[str, Lines]]:
        """What the agent saw of a file; then what those saw whose findings it read, and so on."""
        agents = [self._agent]
        for agent in agents:
            for name, lines in self._shown_to(agent).items():
                is_short = not is_whole and name.endswith((f"/{path}", f" {path}"))
                if is_short or name.removesuffix(SOURCE) == path:
                    yield name, lines
                author = name.removeprefix("/findings/").removesuffix(".md")
                if name.startswith("/findings/") and author not in agents:
                    agents.append(author)

    def _normal(self, path: str) -> str:
        if is_url(path):
            return path
        workspace, path = self._tree.workspace, posixpath.normpath(path.replace("\\", "/"))
        return path.removeprefix(f"{workspace.root}/") if workspace else path

    def _find_file(self, path: str) -> str:
        """The one spelling of a file that exists, or else nothing."""
        with suppress(ToolError, OSError):
            owner, inner, prefix = self._tree.route(path)
            if not isinstance(owner, Workspace):
                return prefix + inner if inner and owner.read(inner) is not None else ""
            real = owner.follow(inner.replace("\\", "/").removesuffix(SOURCE))
            return "" if owner.is_folder(real) else prefix + real
        return ""

    def _is_plausible(self, path: str) -> bool:
        """For a path that names no file now. One outside the tree was never an agent's to read."""
        if is_url(path):
            return bool(self._tree.hosts) and path.count("/") > 2
        path, workspace = self._normal(path), self._tree.workspace
        if path.startswith("/"):
            return path.startswith(tuple(f"{root}/" for root in self._tree.roots))
        if not workspace:
            return False
        folder = posixpath.dirname(path)
        is_in_folder = bool(folder and suffix(path)) and workspace.is_folder(folder)
        return is_in_folder or suffix(path) in _SUFFIXES

    def _count_lines(self, path: str) -> int | None:
        with suppress(ToolError):
            return len(split_lines(self._tree.text(path))) if self._file(path) else None
        return None


def _readings(lines: Lines, mention: Mention) -> Iterator[tuple[str, str]]:
    """Each text that the cited lines were shown with, and the text in which to seek the quote."""
    cited = range(mention.start, mention.end + 1)
    if not cited or not all(number in lines for number in cited):
        return
    # A block is often cited by its first line alone.
    more = mention.quote.count("\n") if len(cited) == 1 else 0
    numbers = [number for number in range(cited.start, cited.stop + more) if number in lines]
    for age in range(max(len(lines[number]) for number in numbers)):
        texts = [lines[number][min(age, len(lines[number]) - 1)] for number in numbers]
        yield "\n".join(texts[: len(cited)]), "\n".join(texts)
