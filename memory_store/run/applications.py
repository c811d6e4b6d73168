"""Edits on their way into a workspace, kept so that a crash leaves none of them half made."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from jitney.memory_store.codec import digest, pack
from jitney.memory_store.run.edits import Edit, Edits, Signature
from jitney.memory_store.run.scope import Scope


@dataclass(frozen=True)
class Application:
    """One set of edits that is applied whole or not at all."""

    id: str
    state: Literal["held", "writing", "undoing", "done"]
    """Held edits wait to be applied. A write that fails is followed by undoing the others."""
    result: Any = None
    """What came with held edits, such as the output of the command that made them."""
    signature: Sequence[str] = ()
    lease: str = ""
    """The name of the lease under which it is written."""
    step: int = 0
    """The one step of which it is not known whether it was made."""
    paths: list[str] = field(default_factory=list)
    """The files that it changed, once it is done."""

    @property
    def layer(self) -> str:
        """Where its edits are until it is done. No agent's id has a colon."""
        return f"applying:{self.id}"


class Applications:
    """The table of one run's applications. An `origin` tells one from every other."""

    def __init__(self, scope: Scope, edits: Edits) -> None:
        self.scope = scope
        self._edits = edits
        self.lock = threading.Lock()
        """Held while one is written, so that those of one process do not interleave."""

    def get(self, origin: str) -> Application | None:
        return next(iter(self._where("id = ?", digest(origin))), None)

    def unfinished(self) -> list[Application]:
        return self._where("state IN ('writing', 'undoing')")

    def edits(self, application: Application) -> list[Edit]:
        return [*map(self._edits.read, self._edits.of(application.layer))]

    def hold(self, origin: str, edits: Sequence[Edit], result: object) -> None:
        self._replace_edits(Application(digest(origin), "held", result), edits)

    def begin(self, origin: str, steps: Sequence[Edit], signature: Signature) -> Application:
        """Store the steps, in the order in which they are to be made."""
        begun = replace(
            self._current(origin), state="writing", signature=signature, lease=self.scope.lease_name
        )
        self._replace_edits(begun, steps)
        self.scope.db.flush()  # the files will outlast a power cut, so this must too
        return begun

    def save(self, application: Application) -> None:
        detail = {k: v for k, v in vars(application).items() if k not in ("id", "state")}
        row = {"id": application.id, "state": application.state, "detail": pack(detail)}
        with self.scope.write():
            self.scope.insert("applications", row, replacing="run, id")

    def finish(self, application: Application, paths: list[str]) -> None:
        self._replace_edits(replace(application, state="done", paths=paths), [])

    def note_done(self, origin: str, paths: list[str]) -> None:
        """Record one that took a single transaction."""
        self.finish(self._current(origin), paths)

    def drop_edits(self, application: Application) -> None:
        """Keep only its result, as its edits will never be made."""
        self._replace_edits(application, [])

    def discard(self, application: Application) -> None:
        with self.scope.write():
            self._edits.drop(application.layer)
            self.scope.delete("applications", "id = ?", application.id)

    def _current(self, origin: str) -> Application:
        return self.get(origin) or Application(digest(origin), "held")

    def _replace_edits(self, application: Application, edits: Sequence[Edit]) -> None:
        with self.scope.write():
            self._edits.drop(application.layer)
            self._edits.append(application.layer, edits, Signature())
            self.save(application)

    def _where(self, where: str, *params: object) -> list[Application]:
        return [
            Application(row["id"], row["state"], **self.scope.unpack(row["detail"], "an apply"))
            for row in self.scope.select("applications", where, *params)
        ]
