"""Anthropic's Message Batches.

Calls use the client's `get` and `post`, as `messages.batches` walks every request and builds a
pydantic model for every result. It would also take the key to whatever address a batch names.
"""

import asyncio
import inspect
import re
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from typing import IO, Any
from urllib.parse import quote

from jitney.agents.blocks import Json
from jitney.agents.models.batches.api import (
    CLOCK_SKEW_SECONDS,
    BatchResult,
    Candidate,
    Create,
    Gone,
    RemoteBatch,
    ResultError,
    Unanswered,
    creation_failure,
    json_lines,
    no_batches,
)
from jitney.agents.models.protocol import ModelError, Reply, Request, Transient
from jitney.agents.models.providers.anthropic import AnthropicProvider, as_bytes, failure_of
from jitney.agents.models.providers.anthropic_stream import whole_reply

PATH = "/v1/messages/batches"
LISTING_PAGE = 1_000
_CLOUDS = re.compile(r"Anthropic(Bedrock|Vertex|Foundry)")


class AnthropicBatches:
    """The batches of one Claude model. `client` is the model's own, if it was given one."""

    def __init__(self, provider: AnthropicProvider, client: object) -> None:
        for kind in type(client).__mro__:
            if _CLOUDS.search(kind.__name__):
                raise no_batches(f"The client {type(client).__name__}")
        self._provider = provider

    async def line(self, id: str, request: Request) -> bytes:
        return as_bytes({"custom_id": id, "params": self._provider.body(request)})

    async def prepare(self, tag: str, lines: Sequence[bytes]) -> Create:
        """A batch has no place for the tag. The ids of its requests begin with that."""
        content = b'{"requests":[%s]}' % b",".join(lines)
        return partial(self._create, await self._provider.client(), content)

    async def _create(self, client: Any, content: bytes) -> str:
        try:
            created = await self._call(client.post, PATH, content=content)
        except Exception as error:
            failure = failure_of(error, client, begun=False)
            raise creation_failure(failure, getattr(error, "status_code", None)) from None
        if not (isinstance(created, dict) and isinstance(id := created.get("id"), str)):
            raise Transient("the server's answer held no batch; check the base URL", billed=True)
        return id

    async def candidates(self, tag: str, size: int, since: float) -> list[Candidate]:
        found: list[Candidate] = []
        query: Json = {"limit": LISTING_PAGE}
        async with self._client() as client:
            while True:
                page = await self._call(client.get, PATH, query=query)
                for batch in page["data"]:  # newest first
                    created = datetime.fromisoformat(batch["created_at"]).timestamp()
                    if created < since - CLOCK_SKEW_SECONDS:
                        return found
                    if sum(batch["request_counts"].values()) == size:
                        found.append(Candidate(_described(batch), is_certain=False))
                if not page["has_more"]:
                    return found
                query["after_id"] = page["last_id"]

    async def look(self, id: str) -> RemoteBatch:
        async with self._client() as client:
            return _described(await self._call(client.get, _path(id)))

    async def results(self, batch: RemoteBatch) -> AsyncGenerator[BatchResult, None]:
        if not batch.results:
            raise Gone("its results are no longer kept")
        with tempfile.TemporaryFile() as file:
            async with self._client() as client:
                await self._download(client, f"{_path(batch.id)}/results", file)
            for line in json_lines(file):
                if outcome := _outcome(line.get("result"), client):
                    yield BatchResult(str(line.get("custom_id")), outcome)

    async def cancel(self, id: str) -> None:
        async with self._client() as client:
            await self._call(client.post, f"{_path(id)}/cancel")

    async def delete(self, batch: RemoteBatch) -> None:
        async with self._client() as client:
            await self._call(client.delete, _path(batch.id))

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Any]:
        """The client, for calls whose errors become ModelErrors."""
        client = await self._provider.client()
        try:
            yield client
        except Exception as error:
            failure = failure_of(error, client, begun=False)
            is_gone = getattr(error, "status_code", None) in (404, 410)
            raise (Gone("the provider does not have it") if is_gone else failure) from None

    async def _call(self, method: Any, path: str, query: object = None, **arguments: Any) -> Any:
        options = {"headers": self._provider.headers, "params": query or {}}
        arguments = {"cast_to": object, "options": options, **arguments}
        if inspect.iscoroutinefunction(method):
            return await method(path, **arguments)
        return await asyncio.to_thread(method, path, **arguments)

    async def _download(self, client: Any, path: str, file: IO[bytes]) -> None:
        import httpx2

        response = await self._call(client.get, path, cast_to=httpx2.Response, stream=True)
        if not inspect.iscoroutinefunction(client.get):
            try:
                return await asyncio.to_thread(file.writelines, response.iter_bytes())
            finally:
                response.close()
        try:
            async for chunk in response.aiter_bytes():
                file.write(chunk)
        finally:
            await response.aclose()


def _path(id: str) -> str:
    return f"{PATH}/{quote(id, safe='')}"


def _described(batch: Json) -> RemoteBatch:
    return RemoteBatch(
        batch["id"],
        has_ended=batch["processing_status"] == "ended",
        succeeded=batch["request_counts"]["succeeded"],
        results=[] if batch.get("archived_at") else [batch["id"]],
    )


def _outcome(result: object, client: Any) -> Reply | ModelError | None:
    """None for a result that cannot be understood."""
    match result:
        case {"type": "succeeded", "message": {"content": list(), "stop_reason": str()} as message}:
            return whole_reply(message)
        case {"type": "errored", "error": error}:
            return failure_of(ResultError(error), client, begun=False)
        case {"type": "expired"}:
            return Unanswered("its batch expired")
        case {"type": "canceled"}:
            return Unanswered("its batch was cancelled")
    return None
