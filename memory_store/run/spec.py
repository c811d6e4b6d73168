"""What a run was asked to do, as it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Access:
    """What a run's agents may reach."""

    dir: str | None = None
    """A folder's path, or the URL of a bucket."""
    allow: Sequence[str] = ()
    allow_hosts: Sequence[str] = ()
    memory: str | None = None
    uploads: str = ""
    """The fingerprint of the files that came with the run, if any did."""


@dataclass(frozen=True)
class RunSpec:
    """A run's specification. It is stored, so a field is only ever added, with a default."""

    target: str
    """The name of its agent or workflow."""
    is_workflow: bool
    arguments: list[Any]
    """As JSON. An agent has one: its task."""
    fingerprint: str
    """Of the arguments as they were given."""
    access: Access = field(default_factory=Access)
    deps: Any = None
    reuse: str | None = None
    agent: dict[str, Any] | None = None
    """The agent's settings, if they hold no code, so that any worker can rebuild it."""
    has_files: bool = False
    """The workspace was not empty where the run was started."""
    hooks: Sequence[str] = ()
    """The names of the runtime's hooks. A process that lacks one may not work on the run."""
    reuses_latest: bool = False
    """The run to reuse was found by jitney, so this one can do without it."""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "RunSpec":
        return replace(cls(**data), access=Access(**data["access"]))

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"access": vars(self.access)}
