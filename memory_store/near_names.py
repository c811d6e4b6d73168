"""The nearest name, for an error about one that does not exist."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_COMPARED = 200
"""Characters of a name. The comparison takes the square of that."""


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """A sentence that begins with a space and offers the nearest of the `known` names, or "".

    Case is ignored, and the last part of a name such as `fix/a` is near to the whole.
    """
    wanted = str(name).lower()[:_MAX_COMPARED]
    by_spelling = {each.lower()[:_MAX_COMPARED]: each for each in known}
    near = [each for each in by_spelling if each.rpartition("/")[2] == wanted]
    near = near or get_close_matches(wanted, by_spelling, n=1)
    return f" Did you mean {by_spelling[near[0]]!r:.200}?" if near else ""
