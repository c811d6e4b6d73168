"""Checks that several kinds of settings share."""

import math
from collections.abc import Sequence

from jitney.errors import UsageError


def check_positive(settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
            raise UsageError(f"{name} must be a number above zero, not {value!r}.")


def check_lists(settings: object, *names: str) -> None:
    """A lone string would pass for a list of its letters."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and (isinstance(value, str) or not isinstance(value, Sequence)):
            raise UsageError(f"{name} takes a list, as in {name}=[{value!r:.60}].")
