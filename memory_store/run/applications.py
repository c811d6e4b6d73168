"""Edits on their way into a workspace, kept so that a crash leaves none of them half made."""

import operator
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tenacity import Retrying, retry_if_result, wait_random_exponential

from jitney.errors import LeaseLost
from jitney.memory_store.codec import digest, pack
from jitney.memory_store.run.edits import Edit, Edits, Signature
from jitney.memory_store.run.scope import Scope

_TURN = "turn"
"""The origin of a row with no edits, whose `result` is the token of the lease that may write."""
_until_taken = Retrying(
    retry=retry_if_result(operator.not_), wait=wait_random_exponential(0.01, max=0.5)
)


@dataclass(frozen=True)
class Application:
    """One set of edits that is applied whole or not at all."""

    id: str
    state: Literal["held", "writing", "undoing", "done"]
    """Held edits wait to be applied. A write that fails is followed by undoing the others."""
    result: Any = None
    """What came with held edits, such as the output of the command that made them."""
    signature: Sequence[str] = ()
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
        self._lock = threading.Lock()
        self._token = ""
        """The lease's, while this worker has the turn."""

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The right to write to the workspace, which one thread of one worker has at a time."""
        lease = self.scope.lease
        with self._lock:
            if not (lease and lease.name):  # the owner of a whole run has no other worker beside it
                yield
                return
            _until_taken(self._take_turn, lease.token)
            self._token = lease.token
            try:
                yield
            finally:
                self._token = ""
                with self.scope.write():
                    if self._holder() == lease.token:
                        self.scope.delete("applications", "id = ?", digest(_TURN))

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
        begun = replace(self._current(origin), state="writing", signature=signature)
        self._replace_edits(begun, steps)
        self.scope.db.flush()  # the files will outlast a power cut, so this must too
        return begun

    def save(self, application: Application) -> None:
        detail = {k: v for k, v in vars(application).items() if k not in ("id", "state")}
        row = {"id": application.id, "state": application.state, "detail": pack(detail)}
        with self.scope.write():
            if self._token and self._holder() != self._token:
                raise LeaseLost(f"Another worker has taken over an apply of run {self.scope.run}.")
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

    def _take_turn(self, token: str) -> bool:
        with self.scope.write():
            holder = self._holder()
            if holder and holder != token and self._is_alive(holder):
                return False
            self.save(Application(digest(_TURN), "held", token))
            return True

    def _holder(self) -> str:
        return self._current(_TURN).result or ""

    def _is_alive(self, token: str) -> bool:
        is_live = f"token = ? AND expires > {self.scope.db.now}"
        return bool(self.scope.select("leases", is_live, token))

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
