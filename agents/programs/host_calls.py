"""Turns what a program asks of its host into calls of tools, and their results into answers."""

from collections.abc import Awaitable, Callable
from typing import Any

from jitney.agents.blocks import Json
from jitney.agents.files.paths import Missing
from jitney.agents.programs.raw_files import LINK
from jitney.agents.programs.sandbox import OpenedFile
from jitney.agents.tools.toolbox import Toolbox
from jitney.errors import ToolError

CallTool = Callable[[str, Json], Awaitable[Any]]
"""Gives a tool's result as data, or raises ToolError."""
CALL_TOOL = "call_tool"
_FILE_TOOLS = ("read", "write", "edit", "ls", "grep")


class ProgramHost:
    """The other end of the guest's `bridge`. It trusts nothing in a request."""

    def __init__(self, toolbox: Toolbox, call_tool: CallTool) -> None:
        self._toolbox = toolbox
        self._call_tool = call_tool
        self._names = {name.replace("-", "_"): name for name in toolbox.tools}
        self.functions = sorted({*self._names, CALL_TOOL})

    async def answer(self, request: Json) -> Any:
        """The value that was asked for, or the exception to raise in the program."""
        try:
            return await self._answer(request)
        except ToolError as error:
            if isinstance(error, Missing):
                return FileNotFoundError(str(error))
            is_of_files = request.get("kind") != "tool" or request.get("name") in _FILE_TOOLS
            return (OSError if is_of_files else RuntimeError)(str(error))

    async def _answer(self, request: Json) -> Any:
        match request:
            case {"kind": "tool", "name": str(name), "args": list(args), "kwargs": dict(kwargs)}:
                return await self._function(name, args, kwargs)
            case {"kind": "open", "path": path}:
                return OpenedFile(await self._file_tool("read", path=path, raw=True))
            case {"kind": "save", "path": path, "text": text, "raw": codec}:
                return await self._file_tool("write", path=path, text=text, raw=codec)
            case {"kind": "remove", "path": path}:
                return await self._file_tool("write", path=path, text="", remove=True)
            case {"kind": "stat", "path": path}:
                return await self._file_tool("ls", path=path, stat=True)
            case {"kind": "date", "path": path}:
                return await self._file_tool("ls", path=path, dated=True)
            case {"kind": "list", "path": path}:
                return dict(map(_entry, await self._file_tool("ls", path=path, relative=True)))
        raise ToolError("The host knows no such request.")

    async def _function(self, function: str, args: list[Any], kwargs: Json) -> Any:
        if function in self._names:
            tool = self._toolbox.tools[self._names[function]]
            parameters = list(tool.schema.get("properties", {}))
            return await self._call_tool(tool.name, _by_name(function, parameters, args) | kwargs)
        given = _by_name(function, ["name", "arguments"], args) | kwargs
        name = str(given.get("name"))
        arguments = given.get("arguments", {})
        if name not in self._toolbox.tools or not isinstance(arguments, dict):
            raise ToolError("call_tool takes the name of one of your tools, and a dict.")
        return await self._call_tool(name, arguments)

    async def _file_tool(self, name: str, **arguments: Any) -> Any:
        if name not in self._toolbox.builtin:
            raise ToolError(f"You do not have the built-in tool {name}, so a program lacks it.")
        return await self._call_tool(name, arguments)


def _entry(path: str) -> tuple[str, str]:
    """The name and the kind of what a path from a folder begins with."""
    name, slash, _ = path.partition("/")
    return name, "link" if path == name + LINK else "folder" if slash else "file"


def _by_name(function: str, parameters: list[str], args: list[Any]) -> Json:
    if len(args) > len(parameters):
        raise ToolError(f"{function} takes only: {', '.join(parameters) or 'no arguments'}.")
    return dict(zip(parameters, args, strict=False))
