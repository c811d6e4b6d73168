"""A replay as a test: today's code against a run's history, with no work and no write."""

from typing import Any

from jitney.errors import JitneyError, UsageError
from jitney.graphs.redo.past import Past
from jitney.graphs.workflows.asyncio_timers import Timer
from jitney.graphs.workflows.context import Workflow
from jitney.graphs.workflows.history import id_of
from jitney.graphs.workflows.passes import Pass
from jitney.graphs.workflows.work import Claim
from jitney.memory_store.run.record import Record

MOST_IDLE_ROUNDS = 1_000
"""How often a function that polls is let run before it counts as waiting."""


class NeedsDeps(BaseException):
    """The signal that the function uses `ctx.deps`, which the replay was not given."""


def check_replay(target: Workflow[..., Any], record: Record, deps: list[Any] | None) -> None:
    """Raise JitneyError where the function and the history part. It blocks.

    `deps` holds those of the run. With none, it raises NeedsDeps if the function looks at them.
    """
    with record.scope.db.snapshot():
        replay = _Replay(target, record)
    access = replay.current.access
    access.deps = deps[0] if deps else object()
    try:
        parting = replay.parting()
    finally:
        replay.current.claims.close()
    if deps is None and access.has_lent_deps:
        raise NeedsDeps
    if parting:
        message = f"{target.name} parts from the history of run {record.id} {parting}"
        raise JitneyError(message) from replay.error


class _Replay:
    """One pass that is given the recorded endings, and nothing else."""

    def __init__(self, target: Workflow[..., Any], record: Record) -> None:
        self._run = record.state()
        self.current = Pass(target, record, self._run, list(self._run.spec.hooks))
        self._claims = self.current.claims
        self._history = self.current.history
        self._past = Past(record)
        self._awaited = self._begun_and_open()
        self.error: BaseException | None = None

    def parting(self) -> str | None:
        """The words for the first place at which they part, if they do."""
        self._give_all()
        main = self.current.main
        assert main
        self.error = self._claims.loop.misuse
        if main.done() and not (self.error or main.cancelled()):
            self.error = main.exception()
        recorded = self._not_come_to() or [*map(id_of, self._unclaimed())]
        if recorded:
            return f"at {self._name(recorded[0])}: {self._instead(recorded[0])}"
        # The error of a run that failed is no news, unless it is one of changed code.
        has_failed_alike = self._run.status == "failed" and not isinstance(self.error, UsageError)
        if self.error and not has_failed_alike:
            return f"after {self._last_key()}: {self._raised()}"
        if self._run.status == "done" and not main.done():
            return f"at its end: {self._instead('')}"
        return None

    def _give_all(self) -> None:
        claims = self._claims
        claims.react(self.current.begin)
        rounds = 0
        while self.current.main and not (self.current.main.done() or claims.loop.misuse):
            if claim := claims.next_in_order():
                claims.give(claim)
            elif not self._history.unseen and (claim := claims.dispatcher.next_loose()):
                self._history.place([claim], claims.loop.seconds_at_work())
            elif (rounds := rounds + 1) > MOST_IDLE_ROUNDS:
                return
            elif not claims.loop.is_idle:
                claims.loop.advance_to(claims.loop.seconds_at_work())  # it may watch the clock
                claims.react()
            elif timer := self._unrecorded_timer():
                claim = claims.claim_timer(timer)
                claim.end("value", timer.detail)
                self._history.place([claim], claims.loop.seconds_at_work())
            else:
                return

    def _unrecorded_timer(self) -> Timer | None:
        """A timer that must have fired, for the run to have come as far as it has."""
        if self._history.unseen or not (self._unclaimed() or self._run.status == "done"):
            return None
        held = self._claims.dispatcher.held
        for timer in self._claims.loop.timers.live():
            if timer.is_sleep or any(claim.is_under(timer.branch) for claim in held):
                return timer
        return None

    def _begun_and_open(self) -> list[str]:
        """The keys that the run waits or works on. A failure or a retry leaves that unknown."""
        past = self._past
        status = self._run.status
        is_loose = any(each.is_loose and each.kind != "answer" for each in past.endings.values())
        if status in ("done", "failed") or (is_loose and status != "waiting"):
            return []
        keys = past.record.signals.awaited()
        if status == "waiting":
            keys += [each.key for each in past.record.approvals.waiting() if each.key]
        for key in sorted(past.keys):
            start = past.starts.get(id_of(key))
            if start and start.generation == self._run.generation:
                agents = past.agents_of.get(key)
                keys.append(past.key_of(agents[0]) if agents else key)
        return [key for key in keys if not past.ending(key)]

    def _not_come_to(self) -> list[str]:
        """The ids of the endings that are left, but for those of work that the function outran."""
        unseen = self._history.unseen
        main = self.current.main
        if not (main and main.done()):
            return [*unseen]
        claimed = {id: claim.ending for id, claim in self._claims.open.items()}
        return [id for id, ending in unseen.items() if claimed.get(id) is not ending]

    def _unclaimed(self) -> list[str]:
        return [key for key in self._awaited if not self._claims.has_used(key)]

    def _instead(self, id: str) -> str:
        main = self.current.main
        if self.error:
            return self._raised()
        if claim := self._claims.open.get(id):
            return _how_it_differs(claim, self._history.unseen[id].outcome)
        if main and main.done():
            return "the code ends before it comes to that."
        new = [claim.work.key for claim in self._claims.open.values() if not claim.ending]
        keys = new or [claim.work.key for claim in self._claims.open.values()]
        return f"the code comes to {keys[0]!r} instead." if keys else "the code waits instead."

    def _raised(self) -> str:
        if isinstance(self.error, JitneyError):
            return str(self.error)
        return f"the code raises {type(self.error).__name__}: {self.error}"

    def _last_key(self) -> str:
        return repr(self._claims.last_key) if self._history.given else "its start"

    def _name(self, id: str) -> str:
        known = self._past.key_by_id.get(id) or {id_of(key): key for key in self._awaited}.get(id)
        return repr(known) if known else f"the key after {self._last_key()}"


def _how_it_differs(claim: Claim, outcome: str) -> str:
    if claim.ending and outcome == "cancelled":
        return "the code no longer cancels it."
    return "the code gives it other arguments, or makes another kind of call."
