"""`grep`: exact search, with the same lines and numbers as `read`."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import regex

from jitney.agents.files import scans, web
from jitney.agents.files.encoding import byte_size, split_lines
from jitney.agents.files.matching import LineMatch, compile_pattern, find
from jitney.agents.files.paths import printable
from jitney.agents.files.patterns import glob_matcher, split_glob
from jitney.agents.files.screening import screened
from jitney.agents.files.secrets import Withheld
from jitney.agents.files.source import File
from jitney.agents.files.text import IMAGES, Decoded, NotText, suffix
from jitney.agents.files.tree import Place, Tree
from jitney.agents.tool_output import Excerpt, Heading, Output
from jitney.errors import ToolError

MAX_MATCHES = 100
MAX_BYTES = 24 * 1024
MAX_CONTEXT = 20
MAX_COUNTED = 1000
WINDOW = 400
FILE_SECONDS = 5.0
TOTAL_SECONDS = 60.0

_GENERATED = regex.compile(r"(?:^|/)(?:__pycache__|\.git|\.hg|\.svn|\.\w+_cache)/$|\.pyc$")
"""Ignored files that nobody means to search."""
_SKIPPED = {
    "ignored": "ignored files were skipped; name one, or its folder, to search it",
    "withheld": "secrets were withheld; the user can pass --allow secrets",
    "link": "links were not followed",
    "binary": "binary files were not searched",
    "image": "images were not searched; read one to look at it",
    "unreadable": "unreadable files were skipped; read one to see why",
}


class _Folded(NamedTuple):
    """The matches in a file that are not shown, and the line of the first."""

    path: str
    matches: int
    line: int
    capped: bool


@dataclass
class _GrepOutput:
    """The result of one `grep`, while its rows are gathered."""

    before: int
    after: int
    rows: list[str] = field(default_factory=list)
    shown: list[Excerpt] = field(default_factory=list)
    headings: list[Heading] = field(default_factory=list)
    matches: int = 0
    size: int = 0
    folded: list[_Folded] = field(default_factory=list)

    def add(self, path: str, text: str, hits: dict[int, LineMatch]) -> None:
        lines = [] if self._is_full() else split_lines(screened(text, path))
        numbers = list(hits)
        last = end = 0
        for index, (number, following) in enumerate(pairwise([*numbers, len(lines) + 1])):
            if self._is_full():
                self.folded.append(
                    _Folded(path, len(hits) - index, number, len(hits) == MAX_COUNTED)
                )
                return
            self.matches += 1
            first = max(last + 1, number - self.before)
            if (self.before or self.after) and self.rows and (not last or first > last + 1):
                self.rows.append("--")
            end = max(end, hits[number].last)
            last = min(end + self.after, following - 1)
            row = len(self.rows)
            for at in range(first, last + 1):
                if number < at <= end and self.size > MAX_BYTES:
                    self.rows.append(f"[the match goes on to line {end}; read the rest]")
                    last = at - 1
                    break
                mark = ":" if number <= at <= end else "-"
                line = _window(lines[at - 1], hits[at].column if at in hits else 0)
                self.rows.append(f"{printable(path)}{mark}{at}{mark}{line}")
                self.size += byte_size(self.rows[-1]) + 1
            self.shown.append(Excerpt(path, first, last, row, margin=len(path) + 2))

    def _is_full(self) -> bool:
        return self.matches == MAX_MATCHES or self.size > MAX_BYTES

    def add_counts(self) -> None:
        if not self.folded:
            return
        most = sorted(self.folded, key=lambda file: -file.matches)[:30]
        total = f"{sum(file.matches for file in self.folded)}{'+' * any(f.capped for f in most)}"
        self.rows.append(
            f"[{total} more matches; narrow the pattern, path or glob."
            f" Counts for {len(most)} of {len(self.folded)} files:]"
        )
        for file in most:
            row = f"{printable(file.path)}: {file.matches}{'+' * file.capped} from line {file.line}"
            self.headings.append(Heading(file.path, len(self.rows), len(row)))
            self.rows.append(row)


def grep(
    tree: Tree,
    pattern: str,
    path: str = "",
    glob: str = "",
    context: int = 0,
    before: int | None = None,
    after: int | None = None,
) -> Output:
    compiled, notes = compile_pattern(pattern)
    before, after = (min(max(context if n is None else n, 0), MAX_CONTEXT) for n in (before, after))
    results = _GrepOutput(before, after)
    skipped: dict[str, list[str]] = {}
    unsearched = {}
    guesses = {}
    deadline = time.monotonic() + TOTAL_SECONDS
    for name, text in _searched(tree, path, glob, compiled.pattern, skipped):
        if pages := scans.scans_in(text):
            unsearched[name] = pages
        try:
            if hits := find(compiled, text, MAX_COUNTED, FILE_SECONDS):
                results.add(name, text, hits)
        except (TimeoutError, MemoryError):
            raise ToolError(
                f"The pattern timed out on {printable(name)}. Simplify it: avoid nested repeats."
            ) from None
        if isinstance(text, Decoded) and (hits or not pattern.isascii()):
            guesses[name] = text.guess
        if time.monotonic() > deadline:
            notes.append(f"[out of time after {printable(name)}; narrow the path or glob]")
            break
    if unsearched:
        notes.append(scans.note(unsearched))
    results.add_counts()
    rows = [*(results.rows or ["No matches."]), *notes]
    text = "\n".join([*rows, *guess_note(guesses), *_footer(_notable(skipped), bool(results.rows))])
    return Output(text, shown=tuple(results.shown), headings=tuple(results.headings))


def guess_note(guesses: dict[str, str]) -> list[str]:
    """A line that names the files whose encoding was guessed, if there are any."""
    # A form of Unicode is known by its mark or its zeros, and is not in doubt.
    doubtful = {path: guess for path, guess in guesses.items() if not guess.startswith("utf")}
    named = [f"{printable(path)} as {guess}" for path, guess in doubtful.items()]
    note = f"[read {_some(named)}, a guess; the read tool takes encoding to overrule it]"
    return [note] if named else []


def skipped_note(skipped: dict[str, list[str]]) -> list[str]:
    """A line for each kind of thing that was passed by, and could hide more results."""
    return list(_footer(_notable(skipped), has_matches=True))


def _notable(skipped: dict[str, list[str]]) -> dict[str, list[str]]:
    return {why: [p for p in paths if not _GENERATED.search(p)] for why, paths in skipped.items()}


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", …" if len(names) > 5 else "")


def _footer(skipped: dict[str, list[str]], has_matches: bool) -> Iterator[str]:
    for why, message in _SKIPPED.items():
        # Beside matches, only what could hide more of them is worth its tokens.
        if (paths := skipped.get(why)) and (not has_matches or why in ("ignored", "unreadable")):
            paths.sort(key=lambda path: ("__pycache__" in path, path.rstrip("/").count("/")))
            yield f"[{message}: {_some([*map(printable, paths)])}]"


def all_matches(
    tree: Tree, pattern: str, path: str, glob: str, notes: list[str] | None = None
) -> Iterator[tuple[str, int, str]]:
    """The path, number and text of every line on which a match starts.

    After the last, `notes` gets a line for each kind of thing that could not be searched.
    """
    compiled = compile_pattern(pattern)[0]
    deadline = time.monotonic() + TOTAL_SECONDS
    skipped: dict[str, list[str]] = {}
    unsearched = {}
    guesses = {}
    for name, text in _searched(tree, path, glob, compiled.pattern, skipped):
        if pages := scans.scans_in(text):
            unsearched[name] = pages
        try:
            hits = find(compiled, text, len(text), max(deadline - time.monotonic(), 0))
        except (TimeoutError, MemoryError):
            raise ToolError(f"grep ran out of time on {printable(name)}. Narrow it.") from None
        if isinstance(text, Decoded) and (hits or not pattern.isascii()):
            guesses[name] = text.guess
        lines = split_lines(screened(text, name)) if hits else []
        yield from ((name, number, lines[number - 1]) for number in hits)
    if notes is not None:
        notes += [scans.note(unsearched)] if unsearched else []
        notes += [*guess_note(guesses), *skipped_note(skipped)]


def _searched(
    tree: Tree, path: str, glob: str, pattern: str, skipped: dict[str, list[str]]
) -> Iterator[tuple[str, str]]:
    """The path and text of each file that may match. The others that matter go in `skipped`."""
    if web.is_url(path):
        yield path, web.fetch(path, tree.hosts, fresh=True).text()
        return
    has_files = False
    if glob.startswith("/"):
        path, glob = split_glob(path, glob)
    for mount, inner, prefix in tree.scope(path):
        if not mount.is_folder(inner):
            yield prefix + inner, mount.real_text(inner)
            return
        files = list(_text_files((mount, inner, prefix), glob, skipped))
        has_files = has_files or bool(files)
        for file, text in mount.texts(files, pattern):
            if isinstance(text, str):
                yield prefix + file, text
            elif not isinstance(text, Withheld):
                why = "binary" if isinstance(text, NotText) else "unreadable"
                skipped.setdefault(why, []).append(prefix + file)
    if glob and not has_files:
        raise ToolError(f"No text file matches the glob {glob}, outside ignored folders. Use ls.")


def _text_files(place: Place, glob: str, skipped: dict[str, list[str]]) -> Iterator[File]:
    mount, inner, prefix = place
    wanted = glob_matcher(glob, inner) if glob else lambda _: True
    for item in mount.survey(inner):
        if not isinstance(item, File):
            if item.path.endswith("/") or wanted(item.path):
                skipped.setdefault(item.why, []).append(prefix + item.path)
        elif item.size and wanted(item.path):
            if mount.is_binary(item.path):
                why = "image" if suffix(item.path) in IMAGES else "binary"
                skipped.setdefault(why, []).append(prefix + item.path)
            else:
                yield item


def _window(line: str, column: int) -> str:
    if len(line) <= WINDOW:
        return line
    start = max(0, min(column - WINDOW // 4, len(line) - WINDOW))
    before = f"[column {start + 1}]…" if start else ""
    return before + line[start : start + WINDOW] + "…" * (start + WINDOW < len(line))
