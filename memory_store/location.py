"""What a store's name means: a folder, or a PostgreSQL URL."""

import hashlib
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from jitney.memory_store.errors import UsageError

DEFAULT_STORE = ".jitney"


def is_postgres(store: str) -> bool:
    scheme, separator, _ = store.partition("://")
    if separator and scheme not in ("postgres", "postgresql"):
        raise UsageError(f"A store is a folder or a postgresql:// URL, not a {scheme}:// URL.")
    return bool(separator)


def local_folder(store: str) -> Path:
    """Where this machine keeps its files for the store: the store itself, if it is a folder."""
    if not is_postgres(store):
        return Path(store).expanduser().resolve()
    url = urlsplit(store)
    name = hashlib.sha256(f"{url.netloc.rpartition('@')[2]}{url.path}".encode()).hexdigest()[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jitney" / name


def cache_folder(store: str) -> Path:
    """Holds only what can be made again, such as the search index."""
    return local_folder(store) / "cache"


def without_password(store: str) -> str:
    """The store's name, fit to be shown."""
    if "://" not in store:
        return store
    return re.sub(r"(?<=[?&])password=[^&]*&?", "", re.sub(r"(://[^:/@]*):.*@", r"\1@", store))
