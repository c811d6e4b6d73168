"""`grep`: exact search, with the same lines and numbers as `read`."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import regex

from jitney.agents.files import ripgrep
from jitney.agents.files.encoding import byte_size, split_lines, unix_newlines
from jitney.agents.files.paths import printable
from jitney.agents.files.patterns import glob_matcher
from jitney.agents.files.secrets import Withheld
from jitney.agents.files.text import BINARY, NotText, suffix
from jitney.agents.files.tree import Place, Tree, text_at
from jitney.agents.files.workspace import File, Workspace
from jitney.agents.tools.tool import Output, Span, ToolError

MAX_MATCHES = 100
MAX_BYTES = 24 * 1024
MAX_CONTEXT = 20
MAX_COUNTED = 1000
MAX_PATTERN = 4000
WINDOW = 400
FILE_SECONDS = 5.0
TOTAL_SECONDS = 60.0

_SKIPPED = {
    "ignored": "ignored files were skipped; name one, or its folder, to search it",
    "withheld": "secrets were withheld; the user can pass --allow secrets",
    "link": "links were not followed",
    "unreadable": "unreadable files were skipped; read one to see why",
}


@dataclass
class _Results:
    context: int
    rows: list[str] = field(default_factory=list)
    shown: list[Span] = field(default_factory=list)
    matches: int = 0
    size: int = 0
    folded: list[tuple[str, int, int]] = field(default_factory=list)
    """Of the matches that are not shown: path, count and first line."""

    def add(self, path: str, text: str, hits: dict[int, int]) -> None:
        """`hits` maps each matching line to the column of its first match."""
        lines = [] if self.folded else split_lines(text)
        done = 0
        for index, number in enumerate(hits):
            if self.folded or self.matches == MAX_MATCHES or self.size > MAX_BYTES:
                self.folded.append((path, len(hits) - index, number))
                return
            self.matches += 1
            first, last = max(done + 1, number - self.context), number + self.context
            if self.context and self.rows and (not done or first > done + 1):
                self.rows.append("--")
            for done in range(first, min(last, len(lines)) + 1):
                if done > number and done in hits:
                    done -= 1
                    break
                mark = ":" if done == number else "-"
                line = _window(lines[done - 1], hits.get(done, 0))
                self.rows.append(f"{printable(path)}{mark}{done}{mark}{line}")
                self.size += byte_size(self.rows[-1]) + 1
            self.shown.append(Span(path, first, done))

    def counts(self) -> list[str]:
        if not self.folded:
            return []
        most = sorted(self.folded, key=lambda row: -row[1])[:30]
        total = sum(count for _, count, _ in self.folded)
        more = "+" * any(count > MAX_COUNTED - MAX_MATCHES for _, count, _ in most)
        return [
            f"[{total}{more} more matches in {len(self.folded)} files; narrow the pattern, path"
            " or glob. Most are in:]",
            *(f"{printable(path)}: {count} from line {line}" for path, count, line in most),
        ]


def grep(tree: Tree, pattern: str, path: str = "", glob: str = "", context: int = 0) -> Output:
    compiled, notes = _compile(pattern)
    results = _Results(min(max(context, 0), MAX_CONTEXT))
    skipped: dict[str, list[str]] = {}
    deadline = time.monotonic() + TOTAL_SECONDS
    for place in tree.scope(path):
        for name, text in _texts(place, glob, compiled.pattern, skipped):
            try:
                if hits := _hits(compiled, text):
                    results.add(name, text, hits)
            except TimeoutError:
                raise ToolError(
                    f"The pattern took more than {FILE_SECONDS:g} s on {printable(name)}."
                    " Simplify it: avoid nested repeats."
                ) from None
            if time.monotonic() > deadline:
                notes.append(f"[out of time after {printable(name)}; narrow the path or glob]")
                break
    for why, message in _SKIPPED.items():
        # Beside matches, only what could hide more of them is worth its tokens.
        if (paths := skipped.get(why)) and (not results.rows or why in ("ignored", "unreadable")):
            paths.sort(key=lambda path: ("__pycache__" in path, path.rstrip("/").count("/")))
            some = ", ".join(map(printable, paths[:5])) + (", …" if len(paths) > 5 else "")
            notes.append(f"[{message}: {some}]")
    rows = [*(results.rows or ["No matches."]), *results.counts(), *notes]
    return Output("\n".join(rows), shown=tuple(results.shown))


def _compile(pattern: str) -> tuple["regex.Pattern[str]", list[str]]:
    if not 0 < len(pattern) <= MAX_PATTERN:
        raise ToolError(f"A pattern must have 1 to {MAX_PATTERN} characters.")
    repeats = 1  # regex unrolls counted repeats as it compiles, where no time-out holds
    for count in regex.findall(r"(?<!\\)\{(\d+)(?:,\d*)?\}(?=(.*))", pattern):
        nested = ")" in count[1] and "}" in count[1]
        if max(int(count[0]), 1) * repeats > 100_000:
            raise ToolError("The pattern's repeat counts are too large. Use + or *.")
        repeats *= max(int(count[0]), 1) if nested else 1
    try:
        compiled = regex.compile(pattern, regex.MULTILINE)
        if not compiled.flags & regex.REVERSE:
            return compiled, []
    except (regex.error, RecursionError, ValueError, KeyError):
        pass
    note = "[not a valid regular expression, so it was searched as literal text]"
    return regex.compile(regex.escape(pattern)), [note]


def _texts(
    place: Place, glob: str, pattern: str, skipped: dict[str, list[str]]
) -> Iterator[tuple[str, str]]:
    """The path and text of each file that may match. The others that matter go in `skipped`."""
    owner, inner, prefix = place
    wanted = glob_matcher(glob, inner) if glob else lambda _: True
    if not isinstance(owner, Workspace):
        if inner and (text := owner.read(inner)) is not None:
            yield prefix + inner, unix_newlines(text)
            return
        for path, text in owner.scan():
            if (not inner or path.startswith(f"{inner}/")) and wanted(path):
                yield prefix + path, unix_newlines(text)
        return
    if not owner.is_folder(inner):
        yield prefix + inner, text_at(place)
        return
    files = []
    for item in owner.survey(inner):
        if isinstance(item, File):
            if item.size and suffix(item.path) not in BINARY and wanted(item.path):
                files.append(item)
        elif item.path.endswith("/") or wanted(item.path):
            skipped.setdefault(item.why, []).append(prefix + item.path)
    if glob and not files:
        raise ToolError(f"No text file matches the glob {glob}, outside ignored folders. Use ls.")
    for file in ripgrep.candidates(owner.root, files, pattern):
        try:
            yield prefix + file.path, owner.real_text(file.path)
        except (NotText, Withheld):
            continue
        except ToolError:
            skipped.setdefault("unreadable", []).append(prefix + file.path)


def _hits(pattern: "regex.Pattern[str]", text: str) -> dict[int, int]:
    """Matching lines and columns. A match stays within a line unless the pattern names a newline."""
    spans_lines = "\n" in pattern.pattern or r"\n" in pattern.pattern
    deadline = time.monotonic() + FILE_SECONDS

    def search(start: int, end: int) -> "regex.Match[str] | None":
        left = max(deadline - time.monotonic(), 1e-6)
        return pattern.search(text, start, end, timeout=left)

    hits: dict[int, int] = {}
    position, number = 0, 1
    stop = len(text) - (text.endswith("\n") and not spans_lines)
    while position < len(text) and len(hits) < MAX_COUNTED and (found := search(position, stop)):
        if found.start() == len(text) and text.endswith("\n"):
            break
        start = text.rfind("\n", 0, found.start()) + 1
        end = text.find("\n", found.start())
        end = len(text) if end < 0 else end
        number += text.count("\n", position, start)
        if found := found if spans_lines or found.end() <= end else search(start, end):
            hits[number] = found.start() - start
        position, number = end + 1, number + 1
    return hits


def _window(line: str, column: int) -> str:
    if len(line) <= WINDOW:
        return line
    start = max(0, min(column - WINDOW // 4, len(line) - WINDOW))
    before = f"[column {start + 1}]…" if start else ""
    return before + line[start : start + WINDOW] + "…" * (start + WINDOW < len(line))
