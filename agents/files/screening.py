"""Showing a whole text to the hooks, before a tool cuts a part out of it.

A hook that saw only the part could miss a secret that the cut has split.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import SequenceMatcher

from jitney.agents.files.encoding import split_lines
from jitney.agents.files.text import decoded_like

Screen = Callable[[str, str], str]
"""Gives what the hooks make of a text and its path. It blocks."""

TAKEN_OUT = "[taken out by a hook]"

_screen: ContextVar[Screen | None] = ContextVar("screen", default=None)


@contextmanager
def screening(screen: Screen | None) -> Iterator[None]:
    """The scope of one tool call, in which `screened` asks `screen`."""
    token = _screen.set(screen)
    try:
        yield
    finally:
        _screen.reset(token)


def screened(text: str, path: str = "") -> str:
    """`text` as the hooks of the running tool call leave it. A file's lines keep their numbers.

    It waits for the event loop, and a hook may need the loop's pool of threads. So call it on a
    thread of its own, which `invoke` gives. A hook's ToolError passes through.
    """
    screen = _screen.get()
    if screen is None or not text or (changed := screen(text, path)) == text:
        return text
    if not path:
        return changed
    lines = _aligned(split_lines(text), split_lines(changed))
    ending = "\n" if text.endswith("\n") or not lines[-1] else ""
    return decoded_like(text, "\n".join(lines) + ending)


def _aligned(old: list[str], new: list[str]) -> list[str]:
    """`new`, with one line for each line of `old`, so that citations stay right."""
    if len(new) == len(old):
        return new
    # A line that occurs once in each is a fixed point. difflib is too slow for a whole long file.
    counts = Counter(old)
    counts_now = Counter(new)
    places = {line: at for at, line in enumerate(new) if counts[line] == counts_now[line] == 1}
    lines: list[str] = []
    used = 0
    for at, line in enumerate(old):
        if (place := places.get(line, -1)) >= used:
            lines += [*_matched(old[len(lines) : at], new[used:place]), line]
            used = place + 1
    return lines + _matched(old[len(lines) :], new[used:])


def _matched(old: list[str], new: list[str]) -> list[str]:
    """`_aligned`, for the lines between two fixed points."""
    if len(new) == len(old):
        return new
    lines: list[str] = []
    for _, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if room := end - start:
            part = new[new_start:new_end]
            if len(part) > room:
                part[room - 1 :] = [" ".join(part[room - 1 :])]
            lines += part + [TAKEN_OUT] * (room - len(part))
    return lines
