"""A workflow's history, as one pass knows it."""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from jitney.errors import UsageError
from jitney.graphs.workflows.known_children import KnownChildren, name_in
from jitney.graphs.workflows.work import Claim
from jitney.memory_store.codec import digest
from jitney.memory_store.run.history import FORK_KEY, Ending, Kind, Start, redone_key
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.waits import Arrival
from jitney.memory_store.upgrades import keyless_id

id_of = lru_cache(maxsize=64)(digest)
"""The id of a key's entries. Each call of `ctx` asks for it several times in a row."""


def step_origin(key: str, arguments: str, redone: Start | None) -> str:
    return f"step:{key}:{arguments}" + (f":{redone.generation}" if redone else "")


class History:
    """A working copy of the history. Making one reads the store, and blocks.

    One that `keeps` lets the arguments of a key change.
    """

    def __init__(self, record: Record, generation: int, *, keeps: bool = False) -> None:
        self.generation = generation
        self.keeps = keeps
        self._starts, self._endings = record.history.read()
        fork = self.start(FORK_KEY)
        self._forked = fork.generation if fork else 0
        """The generation with which the run began, if it is a fork."""
        self._unwritten: list[Callable[[Record], None]] = []
        self.arrivals: dict[str, Arrival] = {}
        """The signals and decisions that had come by `read_at`, by id."""
        self.read_at = 0.0
        self.children = KnownChildren()
        self.catch_up(record)
        self.newest_generation = 0
        """The latest retry in which any key was done whose ending this pass has been given."""
        self.length = max((ending.position for ending in self._endings.values()), default=0)
        self.given = 0
        """The position of the last ending that this pass has been given."""
        self.clock = max((ending.clock for ending in self._endings.values()), default=0)
        self.unseen = OrderedDict((id, e) for id, e in self._endings.items() if not e.is_loose)
        """What this pass has yet to be given, in order, by id."""

    def catch_up(self, record: Record) -> None:
        """Read what has come from outside since the last look. It blocks."""
        self.read_at = time.time()
        known = self.arrivals.keys()
        self.arrivals |= record.signals.arrivals(known) | record.approvals.arrivals(known)
        if any(map(name_in, self._starts.values())):
            self.children.catch_up(record, self._starts, self._endings)

    # What a call of `ctx` looks up.

    def start(self, key: str) -> Start | None:
        return self._starts.get(id_of(key)) if self._starts else None

    def matching_start(self, key: str, arguments: str) -> Start | None:
        """The key's start, if it is for these arguments. Only a retry lets them change."""
        start = self.start(key)
        self._check_unchanged(key, arguments, start)
        return start if start and start.arguments == arguments else None

    def ending(self, kind: Kind, key: str, arguments: str) -> Ending | None:
        """How the key ended, if it had these arguments. A value is only for its kind of call."""
        ending = self._endings.get(id_of(key))
        if kind == "step" and ending and ending.outcome == "value":
            self._check_unchanged(key, arguments, ending)
        elif kind == "step" and not (ending and ending.arguments == arguments):
            self._check_unchanged(key, arguments, self.start(key))
            ending = self._endings.get(keyless_id(key))
        if not (ending and ending.arguments == arguments):
            return None
        return ending if ending.kind == kind or ending.outcome != "value" else None

    def kept_arguments(self, key: str, arguments: str, call: str = "") -> str:
        """Those that the key had before, under `on_change="keep"` or if a fork has copied it.

        After a retry that has redone earlier work, a change comes of that work and is not kept.
        For an agent of a map, `call` is the key of the map.
        """
        if not (self.keeps or self._forked):
            return arguments
        old = self._last_entry(key)
        if not old:
            return arguments
        in_order = self.unseen.get(id_of(key)) or self.unseen.get(id_of(call))
        is_current = old.generation >= self.newest_generation
        if old.generation < self._forked:  # its arguments may hold the id of the source
            is_kept = is_current or bool(in_order and in_order.outcome == "value")
        else:
            is_kept = is_current and self.keeps
        if not is_kept:
            return arguments
        if arguments != old.arguments:
            self.note_kept(key, arguments)
        return old.arguments

    def origin(self, key: str, arguments: str) -> str:
        """Tells a step's work from all other of the run, and from its own before it was redone."""
        return step_origin(key, arguments, self.start(redone_key(key)))

    def is_in_order(self, key: str) -> bool:
        """Whether the key's ending has its place. Then nothing that came before it is redone."""
        return id_of(key) in self.unseen

    def _last_entry(self, key: str) -> Start | Ending | None:
        """The one with the key's own arguments. The ending of agents has those of a whole call."""
        start = self.start(key)
        ending = self._endings.get(id_of(key))
        if not ending or ending.kind == "agents":
            return start
        return ending if not start or (ending.kind, ending.outcome) == ("step", "value") else start

    def _check_unchanged(self, key: str, arguments: str, old: Start | Ending | None) -> None:
        if old and old.arguments != arguments and old.generation == self.generation:
            raise UsageError(
                f"The arguments of {key!r} differ from those of the last attempt. Compute them "
                "in a step, so that they are recorded, or use a new key or run id. If the code has "
                'changed, @workflow(on_change="keep") keeps what was done.'
            )

    # What it adds. These go with the next write.

    def new_start(self, arguments: str, detail: Any = None) -> Start:
        return Start(arguments, self.generation, detail, self.given)

    def note_started(self, key: str, start: Start) -> None:
        """Note a start that the caller has stored."""
        self._starts[id_of(key)] = start

    def add_start(self, key: str, start: Start) -> None:
        self.note_started(key, start)
        self._unwritten.append(lambda record: record.history.start({key: start}))

    def add_note(self, key: str, arguments: str) -> None:
        """Add a start with no event, for a key that is not the workflow's own."""
        start = self.new_start(arguments)
        self.note_started(key, start)
        self._unwritten.append(lambda record: record.history.note(key, start))

    def forget_start(self, key: str) -> None:
        if self._starts.pop(id_of(key), None):
            self._unwritten.append(lambda record: record.history.forget_start(key))

    def note_kept(self, key: str, arguments: str) -> None:
        """Have an event say, once for these arguments, that a key kept what it did with others."""
        mark = f"{key}\0kept"
        if not ((noted := self.start(mark)) and noted.arguments == arguments):
            self.add_note(mark, arguments)
            self._unwritten.append(lambda r: r.history.announce(key, "kept"))

    # What the scheduler writes. With no record, only this copy changes.

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    async def append(self, record: Record | None, claims: Sequence[Claim], clock: float) -> None:
        """Store the endings of these claims as the next in order."""
        placed = self._placed(claims, clock)
        writes = []
        for claim in claims:
            assert claim.ending
            if claim.is_cancelled and claim.work.withdraw:
                writes.append(claim.work.withdraw)
            if claim.task and (claim.work.kind, claim.ending.outcome) == ("step", "value"):
                writes.append(partial(_announce, claim.work.key))
        writes += self._unwritten
        self._unwritten = []
        if record:
            bound = [partial(write, record) for write in writes]
            await record.off_loop(record.history.append, placed, bound)
        self._take_in(claims, placed)

    def place(self, claims: Sequence[Claim], clock: float) -> None:
        """As `append`, in this copy alone."""
        self._take_in(claims, self._placed(claims, clock))

    def _placed(self, claims: Sequence[Claim], clock: float) -> dict[str, Ending]:
        """The endings with their new places, by key. A loose one keeps its clock."""
        placed = {}
        for position, claim in enumerate(claims, self.length + 1):
            assert claim.ending
            at = claim.ending.clock if claim.ending.position else clock
            placed[claim.work.key] = replace(
                claim.ending, position=position, is_loose=False, clock=at, claimed=claim.after
            )
        return placed

    def _take_in(self, claims: Sequence[Claim], placed: dict[str, Ending]) -> None:
        self.length += len(claims)
        for claim in claims:
            claim.ending = self.unseen[id_of(claim.work.key)] = placed[claim.work.key]

    async def loosen(
        self, record: Record | None, position: int, discarding: Sequence[str] = ()
    ) -> None:
        """The workflow may take another path from here, so no pass is to wait for what followed."""
        self.unseen.clear()
        if record:
            await record.off_loop(record.history.loosen, position, discarding)


def _announce(key: str, record: Record) -> None:
    record.history.announce(key)
