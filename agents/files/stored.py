"""What the sources that live in the store have in common."""

from jitney.agents.files.source import File
from jitney.memory_store.db.database import Row


def stored_key(folder: str) -> str:
    """The key of a source. `folder` begins with its owner, such as a run's id, and a slash."""
    return f"mount\0{folder}"


def stored_file(row: Row) -> File:
    return File(row["path"], row["size"], int(row["modified"] * 1e9))
