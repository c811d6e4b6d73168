"""Anthropic's Messages API, through its SDK.

Calls use the client's `post`, which keeps its authentication, its routing to Bedrock and Vertex
and its stream decoders. `messages.create` and `messages.stream` walk the whole history and build a
pydantic model for each event, which takes up to three times the CPU on a long history.
"""

import asyncio
import gc
import inspect
import json
import os
import ssl
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Any, cast

from cachetools import LRUCache, cached
from pydantic_core import PydanticSerializationError, to_json

from jitney.agents.blocks import Json
from jitney.agents.models import claude
from jitney.agents.models.credentials import has_credentials
from jitney.agents.models.failures import classify
from jitney.agents.models.protocol import Denied, ModelError, Reply, Request, Transient, Usage
from jitney.agents.redaction import one_line
from jitney.errors import UsageError

PATH = "/v1/messages"
_setup_lock = threading.Lock()


class AnthropicProvider:
    """`client` is a ready-made client of the SDK, sync or async. It stays its owner's to close.

    `fields` go into every request, warm-ups and summaries too, or those would miss the cache.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        client: object | None = None,
        fields: Json | None = None,
    ) -> None:
        self._name, self._base_url = name, base_url
        self._fields = dict(fields or {})
        if claude.needs_old_bedrock_version(name, client):
            self._fields.setdefault("anthropic_version", claude.OLD_BEDROCK_VERSION)
        betas = self._fields.pop("betas", None)
        self._headers = {"anthropic-beta": ",".join(betas)} if betas else {}
        self._borrowed: Any = client and cast(Any, client).with_options(max_retries=0)
        self._own: asyncio.Future[Any] | None = None

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        client = self._borrowed or await self._own_client()
        draft = _Draft()
        async with aclosing(self._fill(client, request, draft)) as texts:
            async for text in texts:
                on_text(text)
        return draft.finish()

    async def aclose(self) -> None:
        own, self._own = self._own, None
        if own is not None:
            await asyncio.wait([own])  # a cancelled call may have left it half built
            if not own.exception():
                await own.result().close()

    async def _own_client(self) -> Any:
        """The client, built once in a thread, because importing the SDK takes a second or more."""
        if self._own is None or (self._own.done() and self._own.exception()):
            # Not the loop's executor: runs that start together would fill it while they wait.
            thread = ThreadPoolExecutor(1, "jitney-anthropic")
            self._own = asyncio.wrap_future(thread.submit(_connect, self._base_url))
            thread.shutdown(wait=False)
        return await asyncio.shield(self._own)

    async def _fill(
        self, client: Any, request: Request, draft: "_Draft"
    ) -> AsyncGenerator[str, None]:
        """Fill `draft`, yielding its text. A fault of the caller's is not taken for the model's."""
        try:
            async with aclosing(_post(client, self._payload(request))) as events:
                async for event in events:
                    if (text := draft.add(event)) is not None:
                        yield text
        except ModelError:
            raise
        except Exception as error:
            secrets = [getattr(client, name, None) for name in ("api_key", "auth_token")]
            raise classify(error, begun=draft.begun, secrets=secrets) from None

    def _payload(self, request: Request) -> Json:
        """The arguments of the client's `post`."""
        body: Json = {"model": self._name, "max_tokens": request.max_tokens, **self._fields}
        if not request.tools:
            body.pop("tool_choice", None)
        parts = {"system": request.system, "tools": request.tools, "messages": request.messages}
        body |= {name: part for name, part in parts.items() if part}
        if stream := request.max_tokens > 0:  # a warm-up of the cache may not be streamed
            body["stream"] = True
        try:
            content = to_json(body)
        except PydanticSerializationError:  # a lone surrogate
            content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        # Bytes spare the SDK a walk of the history, but cloud clients have to edit the body.
        sent = {"body": json.loads(content)} if self._borrowed else {"content": content}
        return {"cast_to": object, "stream": stream, "options": {"headers": self._headers}, **sent}


def _connect(base_url: str | None) -> Any:
    with _setup_lock:  # or two threads could leave the collector off, and each load certificates
        # The import builds thousands of classes that all live on, so collecting meanwhile is waste.
        collecting = gc.isenabled()
        gc.disable()
        try:
            import anthropic
        finally:
            if collecting:
                gc.enable()
        ssl_context = _ssl_context()

    try:
        # A login that merely lies on the disk is not sent to a server that the model names.
        has_key = has_credentials(named_only=bool(base_url))
    except UsageError as error:
        raise Denied(str(error)) from None
    base_url = base_url or os.environ.get("ANTHROPIC_BASE_URL")
    client = anthropic.AsyncAnthropic(
        api_key="none" if base_url and not has_key else None,
        base_url=base_url or None,
        http_client=anthropic.DefaultAsyncHttpxClient(verify=ssl_context),
        max_retries=0,
        open_telemetry=False,  # jitney makes the span of a model call itself
    )
    if not (client.api_key or client.auth_token or client.credentials):
        raise Denied("there is no key, so set ANTHROPIC_API_KEY")
    return client


@cached(LRUCache(1), key=lambda: (os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR")))
def _ssl_context() -> ssl.SSLContext:
    """The context that all clients share. Loading certificates is most of a client's cost."""
    import httpx2

    return httpx2.create_ssl_context()


async def _post(client: Any, payload: Json) -> AsyncGenerator[Json, None]:
    """The reply's headers and events. An unstreamed reply is given as its start and its stop."""
    import anthropic

    is_async = inspect.iscoroutinefunction(client.post)
    if is_async:
        answer = await client.post(PATH, stream_cls=anthropic.AsyncStream[object], **payload)
    else:
        answer = await asyncio.to_thread(
            client.post, PATH, stream_cls=anthropic.Stream[object], **payload
        )
    if not payload["stream"]:
        if isinstance(answer, dict) and answer.get("type") == "message":
            yield {"type": "message_start", "message": answer}
            yield {"type": "message_stop"}
    elif is_async:
        async with answer:
            yield {"type": "headers", "headers": answer.response.headers}
            async for event in answer:
                yield event
    else:
        with answer:
            yield {"type": "headers", "headers": answer.response.headers}
            while (event := await asyncio.to_thread(next, answer, None)) is not None:
                yield event


class _Draft:
    """A reply as its events arrive. Blocks keep their wire form, so they can be sent back."""

    def __init__(self) -> None:
        self.begun = self._ended = False
        self._stop: str | None = None
        self._stop_detail = ""
        self._usage: Json = {}
        self._headers: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def add(self, event: Json) -> str | None:
        """Take one event, and return the text to show for it, if any."""
        match event["type"]:
            case "content_block_delta":
                index, delta = event["index"], event["delta"]
                if delta["type"] == "citations_delta":
                    block = self._blocks[index]
                    block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
                for key in ("text", "partial_json", "thinking", "signature"):
                    if key in delta:
                        self._pieces.setdefault((index, key), []).append(delta[key])
                return delta.get("text") or None
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "message_start":
                message, self.begun = event["message"], True
                self._blocks = dict(enumerate(message.get("content") or ()))
                self._note(message, message)
                return ""
            case "message_delta":
                self._note(event["delta"], event)
            case "message_stop":
                self._ended = True
            case "headers":
                self._headers = dict(event["headers"].items())
        return None

    def _note(self, ending: Json, counted: Json) -> None:
        self._stop = ending.get("stop_reason") or self._stop
        if isinstance(details := ending.get("stop_details"), dict):
            words = (str(details[key]) for key in ("category", "explanation") if details.get(key))
            self._stop_detail = one_line(": ".join(words))
        self._usage |= {name: n for name, n in (counted.get("usage") or {}).items() if n}

    def finish(self) -> Reply:
        if not self.begun:
            raise Transient("the server's answer held no message; check the base URL")
        if not self._ended or self._stop is None or {i for i, _ in self._pieces} - {*self._blocks}:
            raise Transient("the reply broke off before its end", billed=True)
        for (index, key), pieces in self._pieces.items():
            block, whole = self._blocks[index], "".join(pieces)
            if key != "partial_json":
                block[key] = (block.get(key) or "") + whole
            elif whole.strip():
                block["input"] = tool_input(whole)
        for block in self._blocks.values():
            if block["type"] == "tool_use":
                block.setdefault("input", {})
        usage = Usage(
            input=self._usage.get("input_tokens", 0),
            cache_read=self._usage.get("cache_read_input_tokens", 0),
            cache_write=self._usage.get("cache_creation_input_tokens", 0),
            output=self._usage.get("output_tokens", 0),
        )
        content = [self._blocks[i] for i in sorted(self._blocks)]
        return Reply(content, self._stop, usage, self._headers, self._stop_detail)


def tool_input(raw: str) -> Json:
    """A tool call's arguments. What is not a whole JSON object is kept under `_unparsed`."""
    try:
        value = json.loads(raw, strict=False)
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"_unparsed": raw}
