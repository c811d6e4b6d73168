"""Checks that several kinds of settings share."""

import math
from collections.abc import Sequence
from typing import Any

from jitney.errors import UsageError

PERMISSIONS = ("write", "shell", "secrets", "ask")
EARLIEST_UNIX_TIME = 1_000_000_000
"""In 2001. As a duration it is 31 years, which nobody means."""


def check_positive(settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
            raise UsageError(f"{name} must be a number above zero, not {value!r}.")


def check_duration(name: str, seconds: object, *, takes_datetime: bool = False) -> None:
    """Refuse a Unix time that was given as a number of seconds. Any other value passes."""
    if isinstance(seconds, int | float) and EARLIEST_UNIX_TIME <= seconds < math.inf:
        other_way = ", or a datetime" if takes_datetime else ""
        raise UsageError(
            f"{name} is a number of seconds, and {seconds!r:.30} looks like a Unix time. "
            f"Give the seconds from now, as in 3600{other_way}."
        )


def check_lists(settings: object, *names: str) -> None:
    """A lone string would pass for a list of its letters."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and (isinstance(value, str) or not isinstance(value, Sequence)):
            raise UsageError(f"{name} takes a list, as in {name}=[{value!r:.60}].")


def check_permissions(settings: Any) -> None:
    """Its `allow` lists only what can be allowed."""
    check_lists(settings, "allow")
    if unknown := set(settings.allow) - set(PERMISSIONS):
        raise UsageError(
            f"{min(unknown)!r} cannot be allowed. These can: {', '.join(PERMISSIONS)}."
        )
