"""Which files are withheld unless the user allows secrets."""

import re
from functools import lru_cache

from jitney.errors import ToolError

_NAME = re.compile(
    r"""
    \.(git|ssh|gnupg|aws|netrc|pgpass|pypirc|npmrc|git-credentials|envrc|env)
    | \.env[._-](?!(.*\.)?(example|sample|template|dist)$).*
    | id_(rsa|dsa|ecdsa|ed25519)(_sk)?
    | .*\.(env|p12|pfx|jks|keystore|ppk)
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# The header alone is not a key: code that parses keys holds it too.
_KEY = re.compile(r"(?s)BEGIN [A-Z\d ]{0,30}PRIVATE KEY(?: BLOCK)?-----.{0,200}?[A-Za-z\d+/]{60}")

KEY_SUFFIXES = frozenset({"", ".asc", ".json", ".key", ".p8", ".pem", ".txt", ".yaml", ".yml"})
"""The files that are opened to look for a key when all secrets must be listed."""


class Withheld(ToolError):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"{path} is withheld, as it may hold secrets. The user can pass --allow secrets."
        )


@lru_cache(maxsize=2**14)  # a tree repeats its names, and each walk asks again
def is_secret(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def holds_key(text: str) -> bool:
    return "PRIVATE KEY" in text and _KEY.search(text) is not None
