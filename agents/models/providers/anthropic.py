"""Anthropic's Messages API. A model with a plain key has a `KeyClient`, and any other the SDK's.

Calls use that client's `post`, which keeps its authentication, its routing to Bedrock and Vertex
and its stream decoders. `messages.create` and `messages.stream` walk the whole history and build a
pydantic model for each event, which takes up to three times the CPU on a long history.
"""

import asyncio
import gc
import inspect
import json
import os
import re
import ssl
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Any, cast

from cachetools import LRUCache, cached
from pydantic_core import PydanticSerializationError, to_json

from jitney.agents.blocks import Json
from jitney.agents.models.blocking import on_own_thread
from jitney.agents.models.credentials import NO_KEY, Login, custom_headers, missing_key
from jitney.agents.models.failures import classify
from jitney.agents.models.model import Model
from jitney.agents.models.protocol import (
    Denied,
    Description,
    ModelError,
    Reply,
    Request,
    TooManyValues,
    Transient,
)
from jitney.agents.models.providers import bedrock, claude
from jitney.agents.models.providers.anthropic_stream import StreamedReply
from jitney.agents.models.tariff import Tariff
from jitney.agents.redaction import one_line
from jitney.errors import UsageError

PATH = "/v1/messages"
LOGIN = Login(
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ("ANTHROPIC_BASE_URL",),
    "https://api.anthropic.com",
    needs_key=False,
)
_LOGIN_VARIABLES = ("ANTHROPIC_PROFILE", "ANTHROPIC_FEDERATION_RULE_ID")
_SDK_VARIABLES = ("ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_LOG")
_CLIENT_KEYS = ("api_key", "auth_token")
_CLIENT_ACCOUNT = (*_CLIENT_KEYS, "aws_profile", "project_id")
_ACCOUNT_CODES = re.compile(
    r"cmek_|claude_code_|inference_geo_|organization_|parent_organization_|user_profile_"
    r"|workspace_human_review_|region_not_supported|unsupported_region"
)
"""The error codes of a 400 that every request of the account would get."""
_API_VERSION = re.compile(r"invalid api version|anthropic_version", re.IGNORECASE)
_setup_lock = threading.Lock()


class AnthropicProvider:
    """The provider for Anthropic's Messages API.

    The model's `client`, sync or async, stays its owner's to close.

    Its effort and extra fields go into every request, warm-ups and summaries too, or those would
    miss the cache.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._name = str(model.source).partition(":")[2]
        self._fields = claude.request_fields(self._name, model)
        self._key = None if model.client else _key_for(model)
        if claude.needs_old_bedrock_version(self._name, model.client):
            self._fields.setdefault("anthropic_version", claude.OLD_BEDROCK_VERSION)
        betas = self._fields.pop("betas", None)
        self.headers = {"anthropic-beta": ",".join(betas)} if betas else {}
        self._borrowed: Any = model.client and cast(Any, model.client).with_options(max_retries=0)
        self._plain_key = "" if model.client else _plain_key(self._key, LOGIN.address(model))
        self._own: dict[Callable[[], Any], asyncio.Future[Any]] = {}
        """The clients that it has made, by what made each."""

    @property
    def description(self) -> Description:
        client = self._model.client
        if client:
            account = [getattr(client, name, None) for name in _CLIENT_ACCOUNT]
            if not getattr(client, "aws_session_token", None):  # or the key soon changes
                account.append(getattr(client, "aws_access_key", None))
        else:
            account = [self._key or LOGIN.own_key or " ".join(map(_variable, _LOGIN_VARIABLES))]
        asked = Tariff.of_request(self._fields)
        if region := getattr(client, "region", None):  # Vertex's
            asked = asked._replace(is_regional=region != "global")
        budget = claude.thinking_budget(self._fields)
        return Description(
            f"anthropic:{self._name}",
            address=str(getattr(client, "base_url", None) or LOGIN.address(self._model)),
            account=tuple(part for part in account if part and isinstance(part, str)),
            asked=asked,
            can_warm=not budget,
            thinking_budget=budget,
        )

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        client = await (self._made_by(self._key_client) if self._plain_key else self.client())
        streamed = StreamedReply()
        async with aclosing(self._fill(client, request, streamed)) as texts:
            async for text in texts:
                on_text(text)
        return streamed.finish()

    async def aclose(self) -> None:
        own = self._own
        self._own = {}
        for client in own.values():
            await asyncio.wait([client])  # a cancelled call may have left it half built
            if not client.exception():
                await client.result().close()

    def body(self, request: Request) -> Json:
        body: Json = {"model": self._name, "max_tokens": request.max_tokens, **self._fields}
        if not request.tools:
            body.pop("tool_choice", None)
        parts = {"system": request.system, "tools": request.tools, "messages": request.messages}
        return body | {name: part for name, part in parts.items() if part}

    async def client(self) -> Any:
        """The SDK's client."""
        return self._borrowed or await self._made_by(self._sdk_client)

    async def _made_by(self, make: Callable[[], Any]) -> Any:
        """A client of our own is made once, in a thread, as that takes up to two seconds."""
        own = self._own.get(make)
        if own is None or (own.done() and own.exception()):
            # Not the loop's executor: runs that start together would fill it while they wait.
            thread = ThreadPoolExecutor(1, "jitney-anthropic")
            own = self._own[make] = asyncio.wrap_future(thread.submit(make))
            thread.shutdown(wait=False)
        return await asyncio.shield(own)

    def _sdk_client(self) -> Any:
        return _connect(self._model, self._key)

    def _key_client(self) -> Any:
        from jitney.agents.models.providers.anthropic_key import KeyClient

        address = LOGIN.address(self._model)
        with _setup_lock:
            return KeyClient(address, self._plain_key, self.headers, _ssl_context())

    async def _fill(
        self, client: Any, request: Request, streamed: StreamedReply
    ) -> AsyncGenerator[str, None]:
        """Fill it, yielding its text. A fault of the caller's is not taken for the model's."""
        try:
            async with aclosing(_post(client, self._payload(request))) as events:
                async for event in events:
                    if (text := streamed.add(event)) is not None:
                        yield text
        except ModelError:
            raise
        except Exception as error:
            raise failure_of(error, client, streamed.begun) from None

    def _payload(self, request: Request) -> Json:
        """The arguments of the client's `post`."""
        body = self.body(request)
        if stream := request.max_tokens > 0:  # a warm-up of the cache may not be streamed
            body["stream"] = True
        content = as_bytes(body)
        # Bytes spare the SDK a walk of the history, but cloud clients have to edit the body.
        sent = {"body": json.loads(content)} if self._borrowed else {"content": content}
        return {"cast_to": object, "stream": stream, "options": {"headers": self.headers}, **sent}


def as_bytes(body: Json) -> bytes:
    try:
        return to_json(body)
    except PydanticSerializationError:  # a lone surrogate
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")


def _key_for(model: Model) -> str | None:
    """The key to give the SDK, or None if it will find a login by itself."""
    if (key := LOGIN.key_for(model)) or _has_login(may_be_unnamed=not model.base_url):
        return key
    if model.base_url:
        return NO_KEY
    raise missing_key(str(model.source), "ANTHROPIC_API_KEY or ANTHROPIC_PROFILE")


def _plain_key(named: str | None, address: str) -> str:
    """The API key, or "" if the SDK would add a proxy, an address's password or settings to it."""
    from urllib.request import getproxies

    has_proxy = getproxies().keys() & {"all", "http", "https"}
    if has_proxy or "@" in address or any(map(_variable, _SDK_VARIABLES)):
        return ""
    return named or _variable("ANTHROPIC_API_KEY") or ""


def _has_login(*, may_be_unnamed: bool) -> bool:
    """Whether the SDK will find a key, an identity, or a profile, which may merely lie on disk."""
    if LOGIN.own_key:
        return True
    # The SDK takes seconds to import, so it is asked only where it might find something.
    folders = (os.path.expanduser("~/.config/anthropic"), os.path.expandvars("%APPDATA%/Anthropic"))
    has_profiles = _variable("ANTHROPIC_CONFIG_DIR") or any(map(os.path.isdir, folders))
    if not (any(map(_variable, _LOGIN_VARIABLES)) or (may_be_unnamed and has_profiles)):
        return False
    import anthropic

    try:
        return anthropic.default_credentials() is not None
    except anthropic.AnthropicError as error:
        cause = one_line(str(error))
        raise UsageError(f"Anthropic's credentials cannot be loaded: {cause}") from None


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _connect(model: Model, key: str | None) -> Any:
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

    headers: Json = {}
    if LOGIN.is_elsewhere(model):
        headers = dict.fromkeys(custom_headers("ANTHROPIC_CUSTOM_HEADERS"), anthropic.omit)
        headers["Authorization"] = f"Bearer {key}"
    client = anthropic.AsyncAnthropic(
        api_key=key,
        base_url=model.base_url or _variable("ANTHROPIC_BASE_URL") or None,
        default_headers=headers,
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
    """The reply's headers and events."""
    from jitney.agents.models.providers.anthropic_key import KeyClient

    if isinstance(client, KeyClient):
        stream = payload["stream"]
        async with aclosing(client.post(PATH, payload["content"], stream=stream)) as parts:
            async for part in parts:
                for event in [part] if stream else _whole(part):
                    yield event
        return
    import anthropic

    if not inspect.iscoroutinefunction(client.post):
        async with aclosing(on_own_thread(_post_and_block(client, payload))) as events:
            async for event in events:
                yield event
        return
    answer = await client.post(PATH, stream_cls=anthropic.AsyncStream[object], **payload)
    if not payload["stream"]:
        for event in _whole(answer):
            yield event
        return
    async with answer:
        yield {"type": "headers", "headers": answer.response.headers}
        async for event in answer:
            yield event


def _post_and_block(client: Any, payload: Json) -> Generator[Json, None, None]:
    import anthropic

    answer = client.post(PATH, stream_cls=anthropic.Stream[object], **payload)
    if not payload["stream"]:
        yield from _whole(answer)
        return
    with answer:
        yield {"type": "headers", "headers": answer.response.headers}
        yield from answer


def _whole(answer: object) -> list[Json]:
    """An unstreamed reply, as its start and its stop."""
    if isinstance(answer, dict) and answer.get("type") == "message":
        return [{"type": "message_start", "message": answer}, {"type": "message_stop"}]
    return []


def failure_of(error: Exception, client: Any, begun: bool) -> ModelError:
    """The failure that an error stands for. Its code says more than its status does."""
    code = _error_code(error)
    secrets = [getattr(client, name, None) for name in _CLIENT_KEYS]
    failure = classify(
        error,
        begun=begun,
        has_output=begun,
        status=408 if code == "request_body_timeout" else bedrock.status_of(error),
        secrets=secrets,
        is_keyless=NO_KEY in secrets,
    )
    if _is_of_login(error) and not isinstance(failure, Transient):
        return Denied(
            f"no token could be had, so check the profile or workload identity ({failure})"
        )
    if type(failure) is not ModelError or begun:
        return failure
    if code == "request_json_values_limit_exceeded":
        return TooManyValues(str(failure))
    if _ACCOUNT_CODES.match(code):
        return Denied(f"the account cannot be used, so check its settings: {code} ({failure})")
    if _API_VERSION.search(str(failure)):
        fix = f"Model(extra={{'anthropic_version': '{claude.OLD_BEDROCK_VERSION}'}})"
        return Denied(
            f"the API version was refused; on Bedrock, an older model needs {fix} ({failure})"
        )
    return failure


def _is_of_login(error: Exception) -> bool:
    if not type(error).__module__.startswith("anthropic"):
        return False
    import anthropic

    return isinstance(error, anthropic.WorkloadIdentityError | anthropic.CredentialsError)


def _error_code(error: Exception) -> str:
    match getattr(error, "body", None):
        case {"error": {"details": {"error_code": str(code)}} | {"error_code": str(code)}}:
            return code
    return ""
