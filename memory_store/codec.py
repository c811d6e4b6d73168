"""Values as compressed JSON, which keeps the NULs and lone surrogates that SQL text refuses."""

import hashlib
import json
import zlib
from typing import Any


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def pack(value: object) -> bytes:
    return zlib.compress(encode(json.dumps(value, ensure_ascii=False)), level=1)


def unpack(blob: bytes | None) -> Any:
    if blob is None:
        return None
    return json.loads(zlib.decompress(blob).decode(errors="surrogatepass"))


def digest(value: object) -> str:
    """A short fingerprint of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
