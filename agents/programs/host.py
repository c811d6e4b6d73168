"""Turns what a program asks of its host into calls of tools, and their results into data."""

import json
import posixpath
import re
from collections.abc import Awaitable, Callable, Iterator
from pathlib import PurePath
from typing import Any

import pydantic_monty as monty

from jitney.agents.blocks import Json
from jitney.agents.programs.sandbox import ROOT, HostCall
from jitney.agents.tools.toolbox import Toolbox
from jitney.errors import ToolError

CallTool = Callable[[str, Json], Awaitable[Any]]
"""Gives a tool's result as data, or raises ToolError."""
CALL_TOOL = "call_tool"


class ProgramHost:
    def __init__(self, toolbox: Toolbox, call_tool: CallTool) -> None:
        self._toolbox, self._call_tool = toolbox, call_tool
        self._names = {name.replace("-", "_"): name for name in toolbox.tools}
        self.functions = {*self._names, CALL_TOOL}
        self._opened: tuple[str, str] | None = None
        """The path and text of the file that was opened last, until the sandbox asks for it."""

    async def answer(self, call: HostCall) -> Any:
        """The value of the call, or the exception to raise in the program."""
        opened, self._opened = self._opened, None
        if opened and call.name == "Path.read_text" and _path(call.args[0]) == opened[0]:
            return opened[1]
        try:
            return await (self._system(call) if call.is_os else self._function(call))
        except ToolError as error:
            if " does not exist" in str(error):
                return FileNotFoundError(str(error))
            is_of_files = call.is_os or call.name in ("read", "write", "edit", "ls", "grep")
            return (OSError if is_of_files else RuntimeError)(str(error))

    async def _function(self, call: HostCall) -> Any:
        if call.name == CALL_TOOL and call.name not in self._names:
            given = _by_name(call, ["name", "arguments"])
            name, arguments = str(given.get("name")), given.get("arguments", {})
            if name not in self._toolbox.tools or not isinstance(arguments, dict):
                raise ToolError("call_tool takes the name of one of your tools, and a dict.")
            return await self._call_tool(name, arguments)
        tool = self._toolbox.tools[self._names[call.name]]
        arguments = _by_name(call, list(tool.schema.get("properties", {})))
        return await self._call_tool(tool.name, arguments)

    async def _system(self, call: HostCall) -> Any:
        """`open`, `pathlib` and `os` reach files through the same tools as the model."""
        if call.name in ("os.environ", "os.getenv"):
            return {} if call.name == "os.environ" else [*call.args, None][1]
        path = _path(call.args[0])
        match call.name.removeprefix("Path."):
            case "open" if call.args[1] == "r":
                self._opened = path, await self._file_tool("read", path=path)
                return monty.MontyFileHandle(str(call.args[0]), "r")
            case "read_text":
                return await self._file_tool("read", path=path)
            case "write_text":
                await self._file_tool("write", path=path, text=call.args[1])
                return len(call.args[1])
            case "exists" | "is_file" | "is_dir" as question:
                try:
                    stat = await self._file_tool("ls", path=path, stat=True)
                except ToolError:
                    return False
                return question == "exists" or stat["is_file"] == (question == "is_file")
            case "stat":
                stat, kind = await self._file_tool("ls", path=path, stat=True), monty.StatResult
                if isinstance(stat["size"], str):
                    raise ToolError("A hook has masked the file's size. Use len(read(path)).")
                found = kind.file_stat(stat["size"]) if stat["is_file"] else kind.dir_stat()
                return found._replace(**dict.fromkeys(["st_atime", "st_mtime", "st_ctime"]))  # type: ignore[arg-type]
            case "iterdir":
                return [call.args[0] / entry.path for entry in await self._scan(path, 1)][1:]
            case "scan":
                return await self._scan(path, call.kwargs["max_depth"])
            case "resolve" | "absolute":
                return call.args[0]
            case "is_symlink":
                return False
            case "mkdir":  # a folder comes into being with its first file
                return None
        raise ToolError("A program can only list, read and write text files: use ls, read, write.")

    async def _file_tool(self, name: str, **arguments: Any) -> Any:
        if name not in self._toolbox.builtin:
            raise ToolError(f"You do not have the built-in tool {name}, so a program lacks it.")
        return await self._call_tool(name, arguments)

    async def _scan(self, folder: str, depth: int | None) -> list[monty.ScanEntry]:
        files = await self._file_tool("ls", path=folder, relative=True)
        entries = {"": False} | dict(entry for file in files for entry in _with_folders(file))
        return [
            monty.ScanEntry(path, not is_file, is_file, False)
            for path, is_file in entries.items()
            if depth is None or not path or path.count("/") < depth
        ]


def _with_folders(file: str) -> Iterator[tuple[str, bool]]:
    yield from ((file[: slash.start()], False) for slash in re.finditer("/", file))
    yield file, True


def _path(given: Any) -> str:
    """The tree's name for a path of the sandbox."""
    path = posixpath.normpath(given.path if isinstance(given, monty.MontyFileHandle) else given)
    return "." if path == ROOT else path.removeprefix(f"{ROOT}/")


def _by_name(call: HostCall, parameters: list[str]) -> Json:
    if len(call.args) > len(parameters):
        raise ToolError(f"{call.name} takes only: {', '.join(parameters) or 'no arguments'}.")
    arguments = dict(zip(parameters, call.args, strict=False)) | call.kwargs
    try:
        as_json: Json = json.loads(json.dumps(arguments, default=_plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolError(f"The arguments of {call.name} must be like JSON: {error}.") from None
    return as_json


def _plain(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)  # a set's own order differs from process to process
    if isinstance(value, monty.MontyClassProxy):
        return value.attributes
    return _path(value) if isinstance(value, PurePath) else str(value)
