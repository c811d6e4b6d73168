"""What a store's name means: a folder, or a PostgreSQL URL."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from jitney.errors import UsageError
from jitney.memory_store.codec import digest

DEFAULT_STORE = ".jitney"
PRIVATE = 0o700
"""The mode of a folder that only its owner may enter."""


def is_postgres(store: str) -> bool:
    scheme, separator, _ = store.partition("://")
    if re.search(r"(^|\s)password\s*=|^postgres(ql)?:(?!//)", store):
        raise UsageError("Write a PostgreSQL store as postgresql://USER@HOST:PORT/DATABASE.")
    if separator and scheme not in ("postgres", "postgresql"):
        raise UsageError(f"A store is a folder or a postgresql:// URL, not a {scheme}:// URL.")
    return bool(separator)


def local_folder(store: str) -> Path:
    """Where this machine keeps its files for the store: the store itself, if it is a folder."""
    if not is_postgres(store):
        return Path(store).expanduser().resolve()
    name = digest(without_password(store))[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jitney" / name


def cache_folder(store: str) -> Path:
    """Holds only what can be made again, such as the search index."""
    return local_folder(store) / "cache"


def without_password(store: str) -> str:
    """The store's name, fit to be shown."""
    if "://" not in store:
        return store
    # The query begins at the first `?name=`: any other `?` is a part of the password.
    place, *query = re.split(r"\?(?=[\w%]+=)", store, maxsplit=1)
    settings = [pair for text in query for pair in text.split("&")]
    shown = [
        pair for pair in settings if not re.match(r"\w*(password|_secret|_key)=", unquote(pair))
    ]
    return re.sub(r"(://[^:/@]*):.*@", r"\1@", place) + (f"?{'&'.join(shown)}" if shown else "")


def make_folder(folder: Path) -> None:
    """Make a store's local folder. All that is made here is for its owner alone.

    Git is told to ignore a folder that is new, and so holds nothing but ours.
    """
    with suppress(FileExistsError):
        folder.mkdir(PRIVATE, parents=True)
        (folder / ".gitignore").write_text("*\n")
    for name in ("runs", "cache"):  # the folder itself may be one that others can read
        (folder / name).mkdir(PRIVATE, exist_ok=True)
