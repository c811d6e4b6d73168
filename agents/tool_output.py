"""What a tool call gives."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitney.memory_store.codec import digest


class Span(NamedTuple):
    """Lines `start` to `end` of a file, counted from 1, both included."""

    path: str
    start: int
    end: int


class Excerpt(NamedTuple):
    """Lines `start` to `end` of a file, as rows of a result's text from `row` on, counted from 0.

    Each row begins with a label: the line's number, and `margin` other characters.
    """

    path: str
    start: int
    end: int
    row: int
    margin: int = 1

    def places(self) -> Iterator[tuple[int, int, int]]:
        """The number of each line, its row, and the column at which it begins."""
        for row, number in enumerate(range(self.start, self.end + 1), self.row):
            yield number, row, self.margin + len(str(number))


class Heading(NamedTuple):
    """A row of a result's text that is about a whole file or folder, and begins with its name."""

    path: str
    row: int
    length: int
    """Of the row without its date."""


class FileLine(NamedTuple):
    """One line of a file."""

    path: str
    number: int
    text: str


class Image(NamedTuple):
    """A picture in a tool's result."""

    media_type: str
    base64: str


class Content(NamedTuple):
    """A file's own bytes."""

    data: bytes
    codec: str = ""
    """The encoding that makes them the output's text. A document or a binary file has none."""


@dataclass(frozen=True)
class Output:
    """The result of a tool call: text for the model, and data for programs and citations."""

    text: str
    error: bool = False
    images: tuple[Image, ...] = ()
    shown: tuple[Excerpt, ...] = ()
    """The lines of files whose text is in `text`. Citations are checked against them."""
    stable: str | None = None
    """`text` without what changes when no content does, such as dates. Reuse compares it."""
    headings: tuple[Heading, ...] = field(default=(), kw_only=True)
    wrote: tuple[str, int] | None = field(default=None, kw_only=True, compare=False)
    """The path and the line at which the text in the call's arguments now stands."""
    refused: bool = field(default=False, kw_only=True)
    """The call never ran."""
    is_missing: bool = field(default=False, kw_only=True, compare=False)
    """The error is that a path does not exist."""
    value: Any = field(default=None, kw_only=True, compare=False)
    """What a program gets of `ls` or `grep`, unless a hook has changed `text`."""
    hooked: bool = field(default=False, kw_only=True)
    """A hook changed the call or its result."""
    version: str = field(default="", kw_only=True, compare=False)
    """That of the file whose lines are `shown`; with none shown, of a file that the agent now knows
    whole, as it wrote it."""
    is_json: bool = field(default=False, compare=False)
    """`text` is meant as the JSON of a value. If it parses, a program gets it as data."""
    types: Any = field(default=None, kw_only=True, compare=False)
    """The types that the JSON has lost, such as Decimal, for `value_types.restore` to restore."""
    masked: bool = field(default=False, kw_only=True, compare=False)
    """A hook changed the text, so it is not what the tool gave."""
    content: Content | None = field(default=None, kw_only=True, compare=False)
    """The file that a program opened. `text` is only what hooks are shown of it."""
    notes: tuple[str, ...] = field(default=(), kw_only=True, compare=False)
    """What the model must know of a call that its program made, such as pages with no text."""


def shown_lines(text: str, shown: Iterable[Sequence[Any]]) -> dict[int, FileLine]:
    """The lines of files in a result's text, by their row. `shown` are its excerpts."""
    rows = text.split("\n")
    return {
        row: FileLine(excerpt.path, number, rows[row][column:])
        for excerpt in map(Excerpt._make, shown)
        for number, row, column in excerpt.places()
        if row < len(rows)  # the journal cuts a text that a hook has made huge
    }


def output_digest(output: Output) -> str:
    """Equal for two calls that gave the same, dates aside."""
    return digest([output.stable or output.text, output.images])[:16]


def version_of(text: str) -> str:
    """Tells one text of a file from another. A program's read of it has this digest."""
    return output_digest(Output(text))


def stable_text(data: bytes) -> str:
    """Stands for a file's bytes in a digest: its text if it is UTF-8, unless it is very large."""
    if len(data) <= 2**24:
        with suppress(UnicodeDecodeError):
            return data.decode()
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
