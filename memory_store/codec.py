"""Values as compressed JSON, which keeps the NULs and lone surrogates that SQL text refuses."""

import hashlib
import json
import zlib
from typing import Any

from jitney.errors import StoreError


class Damaged(StoreError):
    """The error for a stored value that cannot be read, however often it is tried."""


_PLAIN = json.JSONEncoder(ensure_ascii=False)
_SORTED = json.JSONEncoder(sort_keys=True)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def pack(value: object) -> bytes:
    data = encode(_PLAIN.encode(value))
    # Setting up zlib's usual 256 KB of tables takes ten times as long as packing a small row.
    window_bits = min(max(len(data).bit_length() + 1, 10), zlib.MAX_WBITS)
    packer = zlib.compressobj(level=1, wbits=window_bits, memLevel=window_bits - 7)
    return packer.compress(data) + packer.flush()


def unpack(blob: bytes | None, run: str, what: str) -> Any:
    """The value that was packed. `run` and `what` name it in the error if it is damaged."""
    if blob is None:
        return None
    try:
        return json.loads(zlib.decompress(blob).decode(errors="surrogatepass"))
    except (zlib.error, ValueError, TypeError) as error:
        raise damaged(run, what, error) from error


def damaged(run: str, what: str, error: Exception) -> Damaged:
    return Damaged(
        f"In run {run}, {what} is damaged ({error}). Restore the store from a backup, "
        "or delete the run."
    )


def digest(value: object) -> str:
    """A short fingerprint of a JSON value."""
    return hashlib.sha256(_SORTED.encode(value).encode()).hexdigest()[:32]
