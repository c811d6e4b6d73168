"""URLs as files, on the hosts that the user allows."""

import asyncio
import threading
import zlib
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache

from jitney.agents.files import documents
from jitney.agents.files.encoding import declared
from jitney.agents.files.hosts import allowed_addresses
from jitney.agents.files.text import as_text, decoded_like, suffix
from jitney.errors import ToolError

if TYPE_CHECKING:
    from httpx2 import URL, AsyncClient, Response

MAX_DOWNLOAD = 16 * 2**20
MAX_SECONDS = 30.0
CONNECT_SECONDS = 10.0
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
    """The body of a web response, with its type and charset."""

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

    target = httpx2.URL(url)
    headers = {"user-agent": "jitney", "accept-encoding": "gzip"}
    # A connection that was kept for one name at an address must not serve another name there.
    limits = httpx2.Limits(max_keepalive_connections=0)
    timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
    async with httpx2.AsyncClient(headers=headers, limits=limits, timeout=timeout) as client:
        # Not `follow_redirects`: it reads and unpacks each redirect's body, with no limit on size.
        for _ in range(MAX_REDIRECTS + 1):
            addresses = await allowed_addresses(target, hosts)
            async with aclosing(await _get(client, target, addresses)) as response:
                if response.next_request:
                    target = target.join(response.headers["location"])
                    continue
                if not response.is_success:
                    raise ToolError(f"{url} answered with status {response.status_code}.")
                media_type = response.headers.get("content-type", "").partition(";")[0]
                kind = _KINDS.get(media_type.strip().lower(), suffix(target.path))
                return Download(url, kind, response.charset_encoding, await _body(url, response))
    raise ToolError(f"{url} redirects more than {MAX_REDIRECTS} times.")


async def _get(client: "AsyncClient", url: "URL", addresses: list[str]) -> "Response":
    """Ask the first of `addresses` that answers: a second look-up of the name could give others."""
    import httpx2

    async def ask(address: str) -> "Response":
        request = client.build_request("GET", url, extensions={"sni_hostname": name})
        request.url = url.copy_with(host=address)
        return await client.send(request, stream=True)

    name = url.raw_host.decode()
    if not addresses:
        return await client.send(client.build_request("GET", url), stream=True)
    for address in addresses[:-1]:
        with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await ask(address)
    return await ask(addresses[-1])


async def _body(url: str, response: "Response") -> bytes:
    """Unpacked here, where the limit holds while it unpacks."""
    packed = response.headers.get("content-encoding", "").lower() == "gzip"
    unpacker = zlib.decompressobj(16 + zlib.MAX_WBITS)
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += unpacker.decompress(chunk, MAX_DOWNLOAD + 1 - len(body)) if packed else chunk
        if max(len(body), response.num_bytes_downloaded) > MAX_DOWNLOAD:
            raise ToolError(f"{url} is larger than the limit of {MAX_DOWNLOAD >> 20} MB.")
    if packed and body and not unpacker.eof:
        raise ToolError(f"{url} was cut short. Try again.")
    return bytes(body)
