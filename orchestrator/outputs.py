"""A run's outputs, as the user gets them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from jitney.errors import UsageError
from jitney.memory_store.run.outputs import StoredOutputs


class OutputFiles(Mapping[str, bytes]):
    """The files under /outputs by name, as they were when it was made. Each is read on demand."""

    def __init__(self, stored: StoredOutputs) -> None:
        self._stored = stored
        self._rows = {row["path"]: row for row in stored.listing()}

    def __getitem__(self, name: str) -> bytes:
        return self._stored.contents.read(self._rows[name]["content"])

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<files {list(self._rows)}>"


def save(files: Mapping[str, bytes], folder: Path) -> list[Path]:
    """Write files into a folder, and give their paths. Nothing that is there is replaced."""
    # The names are in UTF-8 whatever the locale, which may have no way to spell them.
    paths = {name: folder / os.fsdecode(name.encode()) for name in files}
    try:
        for name, path in paths.items():
            if not path.resolve().is_relative_to(folder.resolve()):
                raise UsageError(f"{path} leads out of {folder}. Name another folder.")
            if path.exists() and path.read_bytes() != files[name]:
                raise UsageError(f"{path} exists, with other content. Name another folder.")
        for name, path in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if not (path.exists() and path.read_bytes() == files[name]):
                with path.open("xb") as file:  # where case is ignored, two names may be one
                    file.write(files[name])
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be written: {error.strerror}.") from error
    return list(paths.values())
