"""What every tool is, whoever wrote it."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from jitney.agents.blocks import Json
from jitney.agents.files.tree import Tree
from jitney.agents.tool_output import Output
from jitney.agents.tools import context_files
from jitney.errors import UsageError


class ToolUnavailable(UsageError):
    """The error for a tool's server that cannot be reached.

    The run stops, as an answer without it may be wrong.
    """


@dataclass(frozen=True)
class ToolContext:
    """The facts of a call, for a tool that has a parameter of this type.

    The model never sees it.
    """

    run_id: str
    agent_id: str
    idempotency_key: str
    """The same each time this call is tried, in any process, and different for any other call."""
    deps: Any = None
    """What the runtime's `deps` factory made for this run."""
    tenant: str | None = None
    _tree: Callable[[], Tree] | None = field(default=None, repr=False, compare=False)

    def ls(self, pattern: str | os.PathLike[str] = "") -> list[str]:
        """The paths of all the run's files under a folder, or of those that match a glob."""
        return context_files.ls(self._files(), pattern)

    def read(self, path: str | os.PathLike[str]) -> str:
        """A file's whole text, as the tools show it. Raises OSError, as `open` does."""
        return context_files.read(self._files(), path)

    def read_bytes(self, path: str | os.PathLike[str]) -> bytes:
        """The file itself."""
        return context_files.read_bytes(self._files(), path)

    def _files(self) -> Tree:
        if self._tree is None:
            raise UsageError("This context belongs to no run, so it has no files. Use a Runtime.")
        return self._tree()


@dataclass(frozen=True)
class Tool:
    """A function that an agent may call, with its definition and the marks for running it."""

    name: str
    description: str
    schema: Json
    run: Callable[[Json, ToolContext], Awaitable[Output]] = field(repr=False)
    read_only: bool = False
    """It changes nothing: it may run beside other calls, again after a crash, and for reuse."""
    idempotent: bool = False
    """It may run again after a crash, with the same idempotency key."""
    approval: bool = False
    timeout: float | None = None
    control: Literal["delegate", "python", "ask", "shell", "steer"] | None = None
    """Set on a built-in tool that the engine carries out itself, as it may have to wait."""
    preview: Callable[[Json], str] | None = None
    """What a call would change, for the person who approves it. It blocks."""
    is_private: Callable[[Json], bool] | None = None
    """Whether a call touches only the agent's own files, and so needs no approval."""
    normalise: Callable[[Json], Json] | None = None
    """A call's arguments in the one form that hooks are shown. It blocks."""
    gives_answer: bool = False
    """Its result is the agent's own, with no further turn."""
    instructions: str = ""
    """What its MCP server says of how to use its tools."""
    sees_key: bool = False
    """The user's code in it is given the idempotency key of its call."""

    def needs_approval(self, arguments: Json) -> bool:
        return self.approval and not (self.is_private and self.is_private(arguments))

    @property
    def spec(self) -> Json:
        """The definition that the model is shown."""
        return {"name": self.name, "description": self.description, "input_schema": self.schema}
