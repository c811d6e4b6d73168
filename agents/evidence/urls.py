"""Finding the URLs in a text, and telling when two are the same."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

_URL = re.compile(
    r"https?://(?:[^\s<>\"`()\[\]\\|\u2014\u201d\u3000-\u303f\uff00-\uffef]|\(\w*\))+"
)
_LOCAL = re.compile(r"https?://(?:[^/.]*|[\d.]+|[^/]*:\d+)(?:/|$)")


def urls_in(text: str) -> Iterator[tuple[int, str]]:
    """Each URL and its offset, without the punctuation of the sentence around it."""
    return ((found.start(), found[0].rstrip(".,;:!?*'")) for found in _URL.finditer(text))


def page_of(url: str) -> str:
    """Equal for URLs that differ only in scheme, fragment, escapes or a final slash."""
    host, _, path = url.partition("://")[2].partition("#")[0].partition("/")
    return f"{host.lower().removeprefix('www.')}/{unquote(path).replace('&amp;', '&').rstrip('/')}"


def pages_in(text: str) -> set[str]:
    return {page_of(url) for _, url in urls_in(text.replace("\\/", "/"))}


def is_local(url: str) -> bool:
    """It is the address of a service, such as http://localhost:8000, more likely than a source."""
    return bool(_LOCAL.match(url))
