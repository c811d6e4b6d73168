"""What a run's agents may reach."""

from collections.abc import Sequence
from dataclasses import dataclass

PERMISSIONS = ("write", "shell", "secrets")


@dataclass(frozen=True)
class Access:
    dir: str | None = None
    allow: Sequence[str] = ()
    allow_hosts: Sequence[str] = ()
    memory: str | None = None
