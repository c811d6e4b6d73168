"""Following events as they come. One thread polls a store for all the followers in a process.

A follower asks for its next page only once it has dealt with the last. So nothing is buffered for
one that is slow, and it holds up nobody.
"""

import asyncio
import os
import threading
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

from jitney.errors import UsageError
from jitney.memory_store.db.database import PAGE, Row
from jitney.memory_store.feed import Feed, Stretch
from jitney.memory_store.run.summary import RunSummary
from jitney.memory_store.store import Store
from jitney.memory_store.tenants import check_tenant

POLL_SECONDS = 0.05
SCANNED_AT_ONCE = 50_000
"""The positions that one query searches for a tenant's events."""


@dataclass(frozen=True)
class Place:
    """Where a follower stands: after a cursor of one `run`, or else of the whole store."""

    after: int
    run: str | None = None
    tenant: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.after, int) or not 0 <= self.after < 2**62:
            raise UsageError(f"after is the cursor of an event, or 0, not {self.after!r:.60}.")
        if self.tenant is not None:
            check_tenant(self.tenant)


class Page(NamedTuple):
    """The rows of the events that follow a place, and the cursor to go on from."""

    rows: list[Row]
    cursor: int
    has_more: bool = False
    run: RunSummary | None = None
    """How the followed run stood before its events were read. None if it has been deleted."""


def pages(store: Store, place: Place) -> Iterator[Page]:
    """What is stored, then a page whenever there is more, without end."""
    page = None
    while True:
        if page is None or page.has_more:
            page = _read(store, [place])[place]
        else:
            news = _ask(store, place)
            try:
                page = news.result()
            finally:
                news.cancel()
        yield page
        place = replace(place, after=page.cursor)


async def apages(store: Store, place: Place, patience: float | None = None) -> AsyncGenerator[Page]:
    """As `pages`, and an empty page whenever nothing has come for `patience` seconds."""
    page = None
    while True:
        if page is None or page.has_more:
            page = (await asyncio.to_thread(_read, store, [place]))[place]
        else:
            try:
                page = await asyncio.wait_for(asyncio.wrap_future(_ask(store, place)), patience)
            except TimeoutError:
                page = page._replace(rows=[])
        yield page
        place = replace(place, after=page.cursor)


def _read(store: Store, places: Collection[Place]) -> dict[Place, Page]:
    if not store.exists:
        return {place: Page([], 0) for place in places}
    of_runs = {place: place.run for place in places if place.run}
    of_store = [place for place in places if not place.run]
    return _read_runs(store, of_runs) | _read_store(Feed(store.db), of_store)


def _read_runs(store: Store, places: dict[Place, str]) -> dict[Place, Page]:
    if not places:
        return {}
    runs = store.summaries(list(set(places.values())))
    stretches = {
        place: Stretch(id, place.after, min(runs[id].cursor, place.after + PAGE))
        for place, id in places.items()
        if id in runs and runs[id].cursor > place.after
    }
    rows = defaultdict(list)
    for row in Feed(store.db).of_runs(list(set(stretches.values()))):
        rows[row["run"]].append(row)
    found = {place: Page([], place.after, run=runs.get(id)) for place, id in places.items()}
    for place, (id, after, through) in stretches.items():
        start, end = (
            bisect_right(rows[id], at, key=itemgetter("cursor")) for at in (after, through)
        )
        found[place] = Page(rows[id][start:end], through, through < runs[id].cursor, runs[id])
    return found


def _read_store(feed: Feed, places: list[Place]) -> dict[Place, Page]:
    """Followers that keep up all stand at the same position, and share a query."""
    if not places:
        return {}
    head = feed.head()
    if head.is_behind and any(place.after >= head.position for place in places):
        head = feed.advance()
    together = defaultdict(list)
    for place in places:
        together[place.after].append(place)
    found = {}
    for after, group in together.items():
        tenants = {place.tenant for place in group}
        through = min(head.position, after + SCANNED_AT_ONCE)
        named = None if None in tenants else [*filter(None, tenants)]
        rows = feed.between(after, through, named) if through > after else []
        if len(rows) == PAGE:
            through = rows[-1]["position"]
        for place in group:
            own = [row for row in rows if place.tenant in (None, row["tenant"])]
            found[place] = Page(own, through, through < head.position or head.is_behind)
    return found


class _Poller:
    """The thread that polls one store. It ends when nobody waits."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.waiting: dict[Future[Page], Place] = {}

    def poll(self) -> None:
        while waiting := self._after_a_pause():
            try:
                found = _read(self._store, set(waiting.values()))
            except Exception as error:
                for news in waiting:
                    with suppress(InvalidStateError):  # its follower has left
                        news.set_exception(error)
                continue
            for news, place in waiting.items():
                page = found[place]
                if page.cursor != place.after or (place.run and not page.run):
                    with suppress(InvalidStateError):
                        news.set_result(page)

    def _after_a_pause(self) -> dict[Future[Page], Place]:
        time.sleep(POLL_SECONDS)
        with _pollers.lock:
            self.waiting = {news: place for news, place in self.waiting.items() if not news.done()}
            if not self.waiting:
                del _pollers.by_store[self._store]
            return dict(self.waiting)


class _Pollers:
    """The pollers of this process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.by_store: dict[Store, _Poller] = {}


_pollers = _Pollers()
os.register_at_fork(after_in_child=lambda: _Pollers.__init__(_pollers))  # no thread crosses a fork


def _ask(store: Store, place: Place) -> Future[Page]:
    """The next page, once there is one."""
    news = Future[Page]()
    with _pollers.lock:
        if store not in _pollers.by_store:
            poller = _Poller(store)
            threading.Thread(target=poller.poll, name="jitney-events", daemon=True).start()
            _pollers.by_store[store] = poller
        _pollers.by_store[store].waiting[news] = place
    return news
