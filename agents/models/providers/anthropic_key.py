"""Anthropic's Messages API over plain HTTP, for a model that logs in with an API key.

Importing the SDK takes more CPU than a hundred model calls, and a quarter of a run's memory. With
a key it adds nothing that jitney uses, so it is loaded only for other logins, and for batches.
"""

import json
import ssl
from collections.abc import AsyncGenerator, Mapping
from typing import Any

import httpx2

from jitney.agents.blocks import Json

API_VERSION = "2026-10-21"
_TIMEOUT = httpx2.Timeout(600, connect=5)
_LIMITS = httpx2.Limits(max_connections=1_000, max_keepalive_connections=100)


class ServiceError(Exception):
    """An error that the service has sent, with the attributes that the SDK's errors have."""

    def __init__(self, text: str, response: httpx2.Response) -> None:
        super().__init__(f"Error code: {response.status_code} - {text}")
        self.response = response
        self.status_code = response.status_code
        self.body = _parsed(text)


class KeyClient:
    """A client for one address and one key. Its headers, limits and timeouts are the SDK's."""

    def __init__(
        self, address: str, key: str, headers: Mapping[str, str], ssl_context: ssl.SSLContext
    ) -> None:
        self.api_key = key
        ours = {
            "accept": "application/json",
            "anthropic-version": API_VERSION,
            "authorization": f"Bearer {key}",
            "content-type": "application/json",
            "user-agent": "jitney",
        }
        self._http = httpx2.AsyncClient(
            base_url=address,
            headers={**ours, **headers},
            timeout=_TIMEOUT,
            limits=_LIMITS,
            follow_redirects=True,
            verify=ssl_context,
        )

    async def post(self, path: str, content: bytes, *, stream: bool) -> AsyncGenerator[Json, None]:
        """The reply's headers, and then its events, or else the whole of it."""
        async with self._http.stream("POST", path, content=content) as response:
            if not (stream and response.is_success):
                await response.aread()
            if not response.is_success:
                raise ServiceError(response.text, response)
            if not stream:
                yield _parsed(response.text)
                return
            yield {"type": "headers", "headers": response.headers}
            response.headers["content-type"] = "text/event-stream"  # some gateways give another
            async for event in httpx2.EventSource(response, max_event_size=None):
                if event.event == "error":
                    raise ServiceError(event.data, response)
                if event.data and event.event not in ("ping", "message"):
                    yield json.loads(event.data)

    async def close(self) -> None:
        await self._http.aclose()


def _parsed(text: str) -> Any:
    """A proxy may answer with a page in place of JSON."""
    try:
        return json.loads(text)
    except ValueError:
        return text.strip()
