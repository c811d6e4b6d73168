"""Where the lines of files are in a result's text, once something has changed that text."""

from dataclasses import replace
from difflib import SequenceMatcher

from jitney.agents.files.paths import printable
from jitney.agents.tool_output import Excerpt, Output


def prefaced(output: Output, note: str) -> Output:
    """The result with a row before its text."""
    return replace(
        output,
        text=f"{note}\n{output.text}",
        shown=tuple(each._replace(row=each.row + 1) for each in output.shown),
        headings=tuple(each._replace(row=each.row + 1) for each in output.headings),
    )


def masked(output: Output, text: str) -> Output:
    """The result with the text that a hook made of it.

    A line still counts as shown, in its new words, if the hook left its label. Nothing is kept of
    a file whose name the hook took out.
    """
    old = output.text.split("\n")
    labels = {each.row: printable(each.path) for each in output.headings}
    for excerpt in output.shown:
        labels |= {row: old[row][:column] for _, row, column in excerpt.places()}
    moved = _moved(labels, old, text.split("\n")) if labels else {}
    headings = [each._replace(row=moved[each.row]) for each in output.headings if each.row in moved]
    unnamed = {each.path for each in output.headings} - {each.path for each in headings}
    shown: list[Excerpt] = []
    for excerpt in (each for each in output.shown if each.path not in unnamed):
        for number, row, _ in excerpt.places():
            if row not in moved:
                continue
            if number > excerpt.start and moved.get(row - 1) == moved[row] - 1:
                shown[-1] = shown[-1]._replace(end=number)
            else:
                shown.append(excerpt._replace(start=number, end=number, row=moved[row]))
    return replace(
        output,
        text=text,
        shown=tuple(shown),
        headings=tuple(headings),
        # An agent that was shown a file with parts taken out may not replace it.
        version=output.version if output.text in text or not output.shown else "",
        stable=None,
        value=None,
        hooked=True,
        masked=True,
    )


def _moved(labels: dict[int, str], old: list[str], new: list[str]) -> dict[int, int]:
    """The new place of each labelled row: one that is the same, or else begins the same."""
    moved: dict[int, int] = {}
    for change, start, end, place, limit in SequenceMatcher(None, old, new).get_opcodes():
        if change == "equal":
            moved |= zip(range(start, end), range(place, limit), strict=True)
            continue
        for row in filter(labels.__contains__, range(start, end)):
            for at in range(place, limit):
                if new[at].startswith(labels[row]):
                    moved[row] = at
                    place = at + 1
                    break
    return moved
