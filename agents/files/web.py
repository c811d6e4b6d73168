"""URLs as files, on the hosts that the user allows."""

import asyncio
import threading
import zlib
from collections.abc import Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache

from jitney.agents.files import documents
from jitney.agents.files.encoding import declared
from jitney.agents.files.text import as_text, decoded_like, suffix
from jitney.errors import ToolError

if TYPE_CHECKING:
    from httpx2 import URL, Response

MAX_DOWNLOAD = 16 * 2**20
MAX_SECONDS = 30.0
MAX_REDIRECTS = 5
_KINDS = {
    "text/html": ".html",
    "application/xhtml+xml": ".html",
    "text/markdown": ".md",
    "application/pdf": ".pdf",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": ".pptx",
    "application/epub+zip": ".epub",
    "application/msword": ".doc",
    "application/rtf": ".rtf",
    "application/vnd.ms-excel": ".xls",
    "application/vnd.oasis.opendocument.spreadsheet": ".ods",
    "application/vnd.oasis.opendocument.text": ".odt",
    "message/rfc822": ".eml",
    **{f"image/{name}": f".{name}" for name in ("png", "jpeg", "gif", "webp")},
}


class Download(NamedTuple):
    url: str
    kind: str
    charset: str | None
    data: bytes

    def text(self, encoding: str = "") -> str:
        encoding = encoding or declared(self.data, self.charset)
        if self.kind not in documents.HTML:
            return as_text(self.url, self.data, self.kind, encoding)
        # What a server sends is never a template, however little of a page it is.
        markup = as_text(self.url, self.data, ".txt", encoding)
        is_small = len(markup) <= documents.MAX_PAGE
        page = is_small and documents.page_text(self.url, markup)
        return decoded_like(markup, page) if page else markup


_recent: LRUCache[tuple[str, ...], Download] = LRUCache(8)
_lock = threading.Lock()


def is_url(path: str) -> bool:
    return path[:8].lower().startswith(("http://", "https://"))


def normal_url(url: str) -> str:
    """`url` as it is requested: its host in lower case, and its path with no `..`."""
    import httpx2

    try:
        return str(httpx2.URL(url))
    except (httpx2.InvalidURL, ValueError):
        return url


def fetch(url: str, hosts: Sequence[str], *, fresh: bool) -> Download:
    """Unless `fresh`, a recent download serves, so that its pages join."""
    import httpx2

    key = (url, *hosts)
    with _lock:
        if not fresh and (download := _recent.get(key)):
            return download
    try:
        # Only a cancellation bounds the whole exchange: a server can drip bytes for ever.
        download = asyncio.run(asyncio.wait_for(_follow(url, hosts), MAX_SECONDS))
    except TimeoutError:
        raise ToolError(f"{url} took more than {MAX_SECONDS:g} s.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, zlib.error) as error:
        raise ToolError(f"{url} cannot be read: {str(error) or type(error).__name__}") from error
    with _lock:
        _recent[key] = download
    return download


async def _follow(url: str, hosts: Sequence[str]) -> Download:
    import httpx2

    headers = {"user-agent": "jitney", "accept-encoding": "gzip"}
    async with httpx2.AsyncClient(headers=headers, timeout=None) as client:
        request = client.build_request("GET", url)
        # Not `follow_redirects`: it reads and unpacks each redirect's body, with no limit on size.
        for _ in range(MAX_REDIRECTS + 1):
            _check(request.url, hosts)
            async with aclosing(await client.send(request, stream=True)) as response:
                if response.next_request:
                    request = response.next_request
                    continue
                if not response.is_success:
                    raise ToolError(f"{url} answered with status {response.status_code}.")
                media_type = response.headers.get("content-type", "").partition(";")[0]
                kind = _KINDS.get(media_type.strip().lower(), suffix(request.url.path))
                return Download(url, kind, response.charset_encoding, await _body(url, response))
    raise ToolError(f"{url} redirects more than {MAX_REDIRECTS} times.")


def _check(url: "URL", hosts: Sequence[str]) -> None:
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise ToolError("Only http and https URLs with a host and no password can be read.")
    port = url.port or (443 if url.scheme == "https" else 80)
    host = f"[{url.host}]" if ":" in url.host else url.host
    names = {url.host, host, f"{host}:{port}", url.raw_host.decode()}
    if names.isdisjoint(allowed.lower() for allowed in hosts):
        raise ToolError(f"The host {host} is not allowed. The user can pass --allow-host {host}.")


async def _body(url: str, response: "Response") -> bytes:
    """Unpacked here, where the limit holds while it unpacks."""
    packed = response.headers.get("content-encoding", "").lower() == "gzip"
    unpacker = zlib.decompressobj(16 + zlib.MAX_WBITS)
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += unpacker.decompress(chunk, MAX_DOWNLOAD + 1 - len(body)) if packed else chunk
        if max(len(body), response.num_bytes_downloaded) > MAX_DOWNLOAD:
            raise ToolError(f"{url} is larger than the limit of {MAX_DOWNLOAD >> 20} MB.")
    return bytes(body)
