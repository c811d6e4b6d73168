"""The tools of MCP servers, through the official SDK."""

import asyncio
import json
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TextIO

from jitney.agents.blocks import Json
from jitney.agents.files.images import with_images
from jitney.agents.redaction import one_line, without_secrets
from jitney.agents.tool_output import Output
from jitney.agents.tools.mcp_config import ServerConfig, load_servers
from jitney.agents.tools.schema import Repaired, repair, tool_name
from jitney.agents.tools.tool import Tool, ToolContext, ToolUnavailable
from jitney.extras import require

__all__ = ["McpTools", "ServerConfig", "load_servers"]

START_TIMEOUT = 60  # `npx` and `uvx` may have to download the server first
MAX_PAGES = 1000
MAX_INSTRUCTIONS = 4_000  # characters


class McpTools:
    """The connections of one run. Any task of one event loop may open, call or close them."""

    def __init__(self, servers: Mapping[str, ServerConfig]) -> None:
        self._servers = dict(sorted(servers.items()))
        self._current: dict[str, _McpConnection] = {}
        self._live: set[_McpConnection] = set()
        self.problems: list[str] = []
        """One line for each tool that was dropped."""

    async def open(self) -> list[Tool]:
        """Start the servers, and give their tools, sorted, each named `server__tool`.

        Raises ToolUnavailable if any of them does not start.
        """
        if self._servers:
            require("mcp", "mcp")
        self.problems = []
        try:
            listings = await asyncio.gather(*map(self._list, self._servers), return_exceptions=True)
        except asyncio.CancelledError:
            await self.aclose()
            raise
        tools: dict[str, Tool] = {}
        for server, listing in zip(self._servers, listings, strict=True):
            if isinstance(listing, BaseException):
                await self.aclose()
                raise _down(server, listing)
            dropped = self._current[server].dropped
            for listed in sorted(filter(_is_for_models, listing), key=lambda listed: listed.name):
                tool = self._tool(server, listed)
                if tools.setdefault(tool.name, tool) is not tool:
                    dropped[listed.name] = f"another tool is named {tool.name}"
            self.problems += [
                one_line(f"Tool {name!r} of MCP server {server!r} was dropped: {why}")
                for name, why in sorted(dropped.items())
            ]
        return list(tools.values())

    async def aclose(self) -> None:
        """Stop every server that was started."""
        for connection in self._live:
            connection.close()
        if self._live:
            await asyncio.wait([connection.task for connection in self._live])

    def _connection(self, server: str) -> "_McpConnection":
        connection = self._current.get(server)
        if connection is None or connection.retired:
            connection = self._current[server] = _McpConnection(self._servers[server])
            self._live.add(connection)
            connection.task.add_done_callback(lambda _: self._live.discard(connection))
        return connection

    async def _list(self, server: str) -> list[Any]:
        tools = []
        cursor = None
        async with self._connection(server).use(START_TIMEOUT) as client:
            for _ in range(MAX_PAGES if client.server_capabilities.tools else 0):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
            if cursor:
                raise ValueError(f"its list of tools has over {MAX_PAGES} pages")
        return tools

    def _tool(self, server: str, listed: Any) -> Tool:
        timeout = self._servers[server].timeout
        connection = self._current[server]
        repaired = connection.schemas[listed.name]

        async def run(arguments: Json, context: ToolContext) -> Output:
            arguments = repaired.for_tool(arguments)
            # The SDK cannot encode a lone surrogate, and would lose the connection over it.
            arguments = json.loads(
                json.dumps(arguments, ensure_ascii=False).encode(errors="replace")
            )
            try:
                async with self._connection(server).use(timeout) as client:
                    result = await client.call_tool(listed.name, arguments)
            except _Refused as error:
                return Output(f"MCP server {server!r} refused the call: {error}", error=True)
            except _NotStarted as error:
                raise _down(server, error) from None
            except _Lost as error:
                advice = "The call's outcome is unknown. The next call connects afresh."
                return Output(f"MCP server {server!r} failed: {error}. {advice}", error=True)
            return await _output(result)

        hints = listed.annotations
        return Tool(
            tool_name(f"{server}__{listed.name}"),
            listed.description or listed.title or listed.name,
            repaired.schema,
            run,
            read_only=bool(hints and hints.read_only_hint),
            idempotent=bool(hints and hints.idempotent_hint),
            timeout=2 * START_TIMEOUT + timeout,  # later than ours, which names the server
            instructions=_instructions(server, connection),
        )


class _Refused(Exception):
    """The error that a server answered with. The server is still good."""


class _Lost(Exception):
    """The error for a server that died or hung."""


class _NotStarted(Exception):
    """The error for a server to which no connection was made, so nothing was sent."""


def _down(server: str, cause: BaseException) -> ToolUnavailable:
    return ToolUnavailable(
        f"MCP server {server!r} is down: {cause}. Mend it and resume the run, or give it "
        '"disabled": true to go on without its tools.'
    )


def _is_for_models(listed: Any) -> bool:
    """A server may keep some tools for its own page."""
    ui = (listed.meta or {}).get("ui")
    visibility = ui.get("visibility") if isinstance(ui, dict) else None
    return not isinstance(visibility, list) or "model" in visibility


class _McpConnection:
    """One client, held by a task of its own: the SDK must be left by the task that entered it."""

    def __init__(self, server: ServerConfig) -> None:
        self.retired = False
        self.dropped: dict[str, str] = {}
        self.schemas: dict[str, Repaired] = {}
        self.instructions = ""
        self._server = server
        self._users = 0
        self._client: Any = None
        self._failure: BaseException | None = None
        self._settled = asyncio.Event()
        self._closing = asyncio.Event()
        self._stderr = tempfile.TemporaryFile("a+")  # noqa: SIM115 (closed with the task)
        self._last_words = ""
        self._denial = ""
        self.task = asyncio.create_task(self._hold())
        self.task.add_done_callback(self._ended)

    @asynccontextmanager
    async def use(self, timeout: float) -> AsyncIterator[Any]:
        from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

        self._users += 1
        try:
            await self._settled.wait()
            if self._client is None:
                raise ConnectionError("the connection was closed")
            async with asyncio.timeout(timeout):
                yield self._client
        except Exception as error:
            is_gone = isinstance(error, ConnectionClosedError | SessionNotFoundError)
            if isinstance(error, MCPError) and not (is_gone or self._denial):
                raise _Refused(self._explain(error, timeout)) from None
            self.retired = True
            if self._denial:
                raise _NotStarted(self._denial) from None
            cause = self._explain(
                self._failure or error, timeout if self._client else START_TIMEOUT
            )
            raise (_Lost if self._client else _NotStarted)(cause + self._stderr_tail()) from None
        finally:
            self._users -= 1
            if self.retired and not self._users:  # one hung call must not end the others
                self.close()

    def close(self) -> None:
        self.retired = True
        if not self._closing.is_set() and not self._settled.is_set():
            self.task.cancel()
        self._closing.set()

    async def _hold(self) -> None:
        from mcp import Client

        try:
            async with (
                asyncio.timeout(START_TIMEOUT) as deadline,
                _transport(self._server, self._stderr, self._note_denial) as transport,
                Client(transport, middleware=[self._mend_listing]) as self._client,
            ):
                deadline.reschedule(None)
                self.instructions = (self._client.instructions or "").strip()
                self._settled.set()
                await self._closing.wait()
        except Exception as error:
            self._failure = error

    async def _note_denial(self, response: Any) -> None:
        """The SDK's error leaves out the status."""
        if response.status_code == 401 or (response.status_code == 403 and not self._client):
            self._denial = f'it refuses the credentials in "headers" (HTTP {response.status_code})'

    async def _mend_listing(self, message: Any, call_next: Any) -> Any:
        """Repair or drop each tool before the SDK sees it: for one fault it refuses them all."""
        from mcp.types import Tool as Listed

        result = await call_next(message)
        if message.method != "tools/list":
            return result
        sound = []
        for tool in result["tools"]:
            tool.pop("outputSchema", None)  # the model gets text, so nothing needs the check
            try:
                repaired = repair(tool.get("inputSchema"))
                tool["inputSchema"] = repaired.schema
                self.schemas.setdefault(Listed.model_validate(tool).name, repaired)
                sound.append(tool)
            except ValueError as error:
                self.dropped[str(tool.get("name"))] = str(error)
        return {**result, "tools": sound}

    def _ended(self, task: object) -> None:
        self.retired = True
        self._stderr_tail()
        self._stderr.close()
        self._settled.set()

    def _stderr_tail(self) -> str:
        with suppress(ValueError):  # closed
            file = self._stderr.fileno()
            tail = os.pread(file, 4096, max(0, os.fstat(file).st_size - 4096))
            lines = tail.decode(errors="replace").strip().splitlines()
            self._last_words = self._scrub(" ".join(lines[-2:]))
        return self._last_words and f" (its stderr ends: {self._last_words})"

    def _explain(self, error: BaseException, timeout: float) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"no answer in {timeout:g} s"
        return self._scrub(str(error) or type(error).__name__)

    def _scrub(self, text: str) -> str:
        server = self._server
        tokens = [word for value in server.headers.values() for word in value.split()]
        return one_line(text, [server.url, *server.env.values(), *tokens])


@asynccontextmanager
async def _transport(
    server: ServerConfig, stderr: TextIO, on_response: Callable[[Any], Awaitable[None]]
) -> AsyncIterator[Any]:
    import httpx2
    from mcp.client.stdio import StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    if server.url:
        timeout = httpx2.Timeout(30, read=None)  # `use` bounds each call
        hooks = {"response": [on_response]}
        async with httpx2.AsyncClient(
            headers=server.headers, timeout=timeout, event_hooks=hooks
        ) as http:
            yield streamable_http_client(server.url, http_client=http)
        return
    # The SDK adds HOME, PATH and a few more to `env`, and nothing else of ours.
    command = StdioServerParameters(
        command=server.command, args=list(server.args), env=dict(server.env), cwd=server.cwd or None
    )
    yield stdio_client(command, errlog=stderr)


def _instructions(server: str, connection: _McpConnection) -> str:
    """The server's own, and the names of the tools that the agent has to do without."""
    text = connection.instructions
    if len(text) > MAX_INSTRUCTIONS:
        text = f"{text[:MAX_INSTRUCTIONS]} [cut]"
    if dropped := ", ".join(sorted(connection.dropped)):
        missing = f"These tools cannot be used. If the task needs one, say so: {dropped:.1000}"
        text = f"{text}\n{missing}".lstrip()
    return text and f"<server name={json.dumps(server)}>\n{text}\n</server>"


async def _output(result: Any) -> Output:
    texts = []
    images = []
    for block in result.content:
        item = getattr(block, "resource", block)
        if block.type == "image":
            images.append(block.data)
        elif hasattr(item, "text"):
            texts.append(item.text)
        elif block.type == "resource_link":
            texts.append(f"{block.name}: {block.uri}")
        elif (item.mime_type or "").startswith("image/"):
            images.append(item.blob)
        else:
            texts.append(f"[{item.mime_type or block.type} content, not shown]")
    data = result.structured_content
    if data is not None and not _repeats(data, texts):
        texts.append(json.dumps(data, ensure_ascii=False))
    text = "\n".join(texts)
    if result.is_error:
        text = without_secrets(text).strip() or "The tool failed, and did not say why."
    output = Output(text, bool(result.is_error), is_json=text.startswith(("{", "[")))
    return await with_images(output, images)


def _repeats(data: object, texts: list[str]) -> bool:
    """The texts already say what `data` does. Most servers send a result in both forms.

    Their SDKs wrap a value that is no object under one key, and give a list as a text an item.
    """
    values = list(map(_parsed, texts))
    said = [texts, values, *texts, *values] if texts else []
    unwrapped = data.values() if isinstance(data, dict) and len(data) == 1 else ()
    return any(form in said for form in (data, *unwrapped))


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
