"""OpenAI's Batch API.

LangChain has no batches, but only it can write a request's body and read a reply's. So a chat model
is called twice with a client that sends nothing: once to learn the body, and once to be given the
reply. As with `ReasoningClient`, that relies on which methods LangChain calls.
"""

import json
import tempfile
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import openai
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from jitney.agents.blocks import Json
from jitney.agents.models.batches.api import (
    CLOCK_SKEW_SECONDS,
    TIER,
    BatchResult,
    Candidate,
    Create,
    Gone,
    QueueFull,
    RemoteBatch,
    ResultError,
    Unanswered,
    creation_failure,
    json_lines,
)
from jitney.agents.models.langchain import LangChainProvider
from jitney.agents.models.protocol import Denied, ModelError, Reply, Request, Transient
from jitney.agents.redaction import one_line

TAG = "jitney"
"""The key of a batch's metadata under which it has our id."""
FILE_SECONDS = 30 * 86_400
"""How long an upload is kept if nobody deletes it. Left to itself, it would be kept for good."""
_ENDED = ("completed", "expired", "cancelled", "failed")
_NOT_IN_BODY = ("stream", "stream_options", "extra_headers", "extra_query", "extra_body", "timeout")
_ANY_REQUEST = Request([], [], [{"role": "user", "content": "?"}], 1)


class _Written(Exception):
    """The exception with which a client that sends nothing gives back what it was to send."""

    def __init__(self, url: str, payload: Json) -> None:
        self.url = url
        self.body = {name: value for name, value in payload.items() if name not in _NOT_IN_BODY}
        self.body |= payload.get("extra_body") or {}


class OpenAIBatches:
    """The batches of one of OpenAI's models."""

    def __init__(self, provider: LangChainProvider) -> None:
        self._provider = provider
        chat = provider.integration.chat
        self._client = chat.root_async_client
        self._options = {"extra_headers": chat.model_kwargs["extra_headers"]}

    async def line(self, id: str, request: Request) -> bytes:
        async def write_down(url: str, payload: Json) -> None:
            raise _Written(url, payload)

        try:
            await self._provider.reply_through(_client(write_down), request)
        except _Written as written:
            line = {"custom_id": id, "method": "POST", "url": written.url, "body": written.body}
            return json.dumps(line).encode()
        except Exception as error:
            raise self._provider.failure_of(error) from None
        raise Denied("its chat model answered without its client, so it cannot be batched")

    async def prepare(self, tag: str, lines: Sequence[bytes]) -> Create:
        try:
            upload = await self._client.files.create(
                file=(f"{TAG}-{tag}.jsonl", b"\n".join(lines) + b"\n"),
                purpose="batch",
                expires_after={"anchor": "created_at", "seconds": FILE_SECONDS},
                **self._options,
            )
        except Exception as error:
            raise self._creation_failure(error) from None
        return partial(self._create, tag, upload.id, json.loads(lines[0])["url"])

    async def _create(self, tag: str, file: str, url: Any) -> str:
        try:
            batch = await self._client.batches.create(
                input_file_id=file,
                endpoint=url,
                completion_window="24h",
                metadata={TAG: tag},
                **self._options,
            )
            return str(batch.id)
        except Exception as error:
            raise self._creation_failure(error) from None

    async def candidates(self, tag: str, size: int, since: float) -> list[Candidate]:
        with self._classifying():
            async for batch in self._client.batches.list(limit=100, **self._options):
                if (batch.metadata or {}).get(TAG) == tag:
                    return [Candidate(_described(batch), is_certain=True)]
                if batch.created_at < since - CLOCK_SKEW_SECONDS:  # newest first
                    break
        return []

    async def look(self, id: str) -> RemoteBatch:
        with self._classifying():
            return _described(await self._client.batches.retrieve(id, **self._options))

    async def results(self, batch: RemoteBatch) -> AsyncGenerator[BatchResult, None]:
        for id in batch.results:
            with tempfile.TemporaryFile() as file:
                content = self._client.files.with_streaming_response.content
                with self._classifying():
                    async with content(id, **self._options) as response:
                        async for chunk in response.iter_bytes():
                            file.write(chunk)
                for line in json_lines(file):
                    if outcome := await self._outcome(line):
                        yield BatchResult(str(line.get("custom_id")), outcome)

    async def cancel(self, id: str) -> None:
        with self._classifying():
            await self._client.batches.cancel(id, **self._options)

    async def delete(self, batch: RemoteBatch) -> None:
        for id in filter(None, [batch.input, *batch.results]):
            with suppress(Gone), self._classifying():
                await self._client.files.delete(id, **self._options)

    async def _outcome(self, line: Json) -> Reply | ModelError | None:
        """None for a result that cannot be understood."""
        match line:
            case {"response": {"status_code": 200, "body": {"error": dict() as error}}}:
                return self._provider.failure_of(ResultError(error))
            case {"response": {"status_code": 200, "body": dict() as body}}:
                with suppress(AttributeError, LookupError, TypeError, ValueError):
                    return await self._reply(body)
            case {"response": {"status_code": int(status)} as response}:
                return self._provider.failure_of(ResultError(response.get("body"), status))
            case {"error": {"code": "batch_expired"}}:
                return Unanswered("its batch expired")
            case {"error": {"code": "batch_cancelled"}}:
                return Unanswered("its batch was cancelled")
            case {"error": dict() as error}:
                return self._provider.failure_of(ResultError(error))
        return None

    async def _reply(self, body: Json) -> Reply:
        is_response = "output" in body
        parsed = (Response if is_response else ChatCompletion).construct(**body)

        async def play(url: str, payload: Json) -> object:
            return SimpleNamespace(headers={}, parse=lambda: parsed)

        reply = await self._provider.reply_through(
            _client(play), _ANY_REQUEST, use_responses_api=is_response
        )
        # The body names the tier of a live call.
        return Reply(
            reply.content, reply.stop, reply.usage, tariff=reply.tariff._replace(tier=TIER)
        )

    def _creation_failure(self, error: Exception) -> ModelError:
        failure = self._provider.failure_of(error)
        return creation_failure(failure, getattr(error, "status_code", None))

    @contextmanager
    def _classifying(self) -> Iterator[None]:
        try:
            yield
        except openai.NotFoundError:
            raise Gone("the provider does not have it") from None
        except Exception as error:
            raise self._provider.failure_of(error) from None


def _client(create: Any) -> Any:
    """A stand-in for the SDK's client, which has `create` answer for both of its APIs."""

    def resource(url: str) -> SimpleNamespace:
        raw = SimpleNamespace(create=lambda **payload: create(url, payload))
        return SimpleNamespace(with_raw_response=raw)

    completions = resource("/v1/chat/completions")
    return SimpleNamespace(
        responses=resource("/v1/responses"), chat=SimpleNamespace(completions=completions)
    )


def _described(batch: Any) -> RemoteBatch:
    return RemoteBatch(
        batch.id,
        has_ended=batch.status in _ENDED,
        succeeded=batch.request_counts.completed if batch.request_counts else 0,
        refusal=_refusal(batch) if batch.status == "failed" else None,
        results=[*filter(None, [batch.output_file_id, batch.error_file_id])],
        input=batch.input_file_id,
    )


def _refusal(batch: Any) -> ModelError:
    if not (errors := batch.errors and batch.errors.data):
        return Transient("its batch failed, and no cause was given")
    said = one_line(f"{errors[0].code}: {errors[0].message}")
    if errors[0].code in ("token_limit_exceeded", "request_limit_exceeded"):
        return QueueFull(said)
    return Denied(f"its batch was not accepted ({said})")
