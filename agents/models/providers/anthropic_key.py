"""Anthropic's Messages API over plain HTTP, for a model that logs in with an API key.

Importing the SDK takes more CPU than a hundred model calls, and its HTTP library takes a third of
each call's. With a key it adds nothing that jitney uses, so it serves only other logins, proxies
and batches.
"""

import asyncio
import io
import json
import ssl
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from typing import Any

import aiohttp
import httpx2

from jitney.agents.blocks import Json

API_VERSION = "2026-10-21"
CONNECT_SECONDS = 10
"""For the look-up of the name, the connection and its TLS together."""
SILENT_SECONDS = 600
IDLE_SECONDS = 5
"""For so long a connection is kept. Later the server might close it just as a request sets out."""
HEADER_BYTES = 2**16


class ServiceError(Exception):
    """An error that the service has sent, with the attributes that the SDK's errors have."""

    def __init__(self, text: bytes, response: aiohttp.ClientResponse) -> None:
        self.response = response
        self.status_code = response.status
        self.body = _parsed(text)
        super().__init__(f"Error code: {response.status} - {self.body}")


class KeyClient:
    """A client for one address and one key. Its headers, timeouts and errors are the SDK's."""

    def __init__(
        self, address: str, key: str, headers: Mapping[str, str], ssl_context: ssl.SSLContext
    ) -> None:
        self.api_key = key
        self._address = address
        self._headers = {
            "accept": "application/json",
            "anthropic-version": API_VERSION,
            "authorization": f"Bearer {key}",
            "content-type": "application/json",
            "user-agent": "jitney",
            **headers,
        }
        self._ssl_context = ssl_context
        self._session: aiohttp.ClientSession | None = None

    async def post(self, path: str, content: bytes, *, stream: bool) -> AsyncGenerator[Json, None]:
        """The reply's headers, and then its events, or else the whole of it."""
        self._session = self._session or self._open()
        try:
            async with asyncio.timeout(SILENT_SECONDS):
                response = await self._session.post(self._address + path, data=io.BytesIO(content))
            async with response:
                if response.status >= 300 or not stream:
                    body = b"".join([chunk async for chunk in _chunks(response)])
                    if response.status >= 300:
                        raise ServiceError(body, response)
                    yield _parsed(body)
                    return
                headers = {name.lower(): value for name, value in response.headers.items()}
                yield {"type": "headers", "headers": headers}
                async for name, data in _events(_chunks(response)):
                    if name == b"error":
                        raise ServiceError(data, response)
                    if data and name not in (b"", b"ping", b"message"):
                        yield json.loads(data.decode(errors="replace"))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _as_the_sdks(error) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _open(self) -> aiohttp.ClientSession:
        """A session can only be made on its event loop."""
        connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=IDLE_SECONDS, ssl=self._ssl_context
        )
        timeout = aiohttp.ClientTimeout(connect=CONNECT_SECONDS)
        return aiohttp.ClientSession(
            connector=connector, headers=self._headers, timeout=timeout, max_field_size=HEADER_BYTES
        )


async def _chunks(response: aiohttp.ClientResponse) -> AsyncGenerator[bytes, None]:
    """The body as it comes. After a malformed chunk, aiohttp's own timeout would never end it."""
    while True:
        async with asyncio.timeout(SILENT_SECONDS):
            chunk = await response.content.readany()
        if not chunk:
            return
        yield chunk


async def _events(chunks: AsyncIterable[bytes]) -> AsyncGenerator[tuple[bytes, bytes], None]:
    """The name and the data of each server-sent event."""
    rest = name = b""
    data: list[bytes] = []
    ended_in_cr = False
    async for chunk in chunks:
        text = rest + (chunk.removeprefix(b"\n") if ended_in_cr else chunk)
        ended_in_cr = chunk.endswith(b"\r")
        *lines, rest = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        for line in lines:
            field, colon, value = line.strip().partition(b":")
            if field == b"event":
                name = value.strip()
            elif field == b"data":
                data.append(value)
            elif not (field or colon):
                yield name, b"\n".join(data)
                name = b""
                data = []


def _as_the_sdks(error: Exception) -> Exception:
    """Its class tells whether the request went out, and so whether it may have been billed."""
    said = str(error) or "timed out"
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return httpx2.ConnectError(said)
    if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
        return httpx2.InvalidURL(f"{said} is no http:// or https:// address, so check the base URL")
    if isinstance(error, aiohttp.TooManyRedirects):
        return httpx2.TooManyRedirects("the server only redirects, so check the base URL")
    if isinstance(error, aiohttp.ServerDisconnectedError):
        said = "the server disconnected"  # its own text may hold the headers, and so cookies
    return (httpx2.ReadTimeout if isinstance(error, TimeoutError) else httpx2.ReadError)(said)


def _parsed(text: bytes) -> Any:
    """A proxy may answer with a page in place of JSON."""
    try:
        return json.loads(text)
    except ValueError:
        return text.decode(errors="replace").strip()
