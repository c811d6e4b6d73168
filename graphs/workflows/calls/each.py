"""`ctx.each`, as the workflow's own code meets it: briefs go in, and findings come out."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sized
from itertools import islice

from jitney.errors import UsageError
from jitney.graphs.agent.finding import Finding
from jitney.graphs.workflows.calls.agent_tasks import AgentCall
from jitney.graphs.workflows.calls.agents import AgentSteps
from jitney.graphs.workflows.calls.each_work import EachWork
from jitney.graphs.workflows.calls.unfinished import AgentFailed, is_unfinished
from jitney.graphs.workflows.claims import Claims
from jitney.memory_store.run.agents import fan_out_of
from jitney.memory_store.run.fan_outs import size_key

MAX_EACH = 1_000_000
"""The most briefs in one `ctx.each`."""
Findings = AsyncGenerator[tuple[str, Finding], None]


def each(claims: Claims, agents: AgentSteps, call: AgentCall, briefs: object) -> Findings:
    """Raises at once for briefs of the wrong kind."""
    if isinstance(briefs, str | bytes) or not isinstance(briefs, Iterable):
        raise UsageError(
            f"The briefs of {call.key!r} are a dict from a name to its brief, or an iterable of "
            f"such pairs, not {briefs!r:.60}."
        )
    size = len(briefs) if isinstance(briefs, Sized) else None
    _check_size(call.key, size or 0)
    pairs = iter(list(briefs.items()) if isinstance(briefs, Mapping) else briefs)
    return _Window(claims, agents, call, pairs, size).findings()


class _Window:
    """The briefs that have been taken, and whose findings have yet to be given.

    Each has a branch that claims its own key, so the history says in which order they ended. The
    endings also say how wide the window is, so every pass takes each brief at the same moment.
    """

    def __init__(
        self,
        claims: Claims,
        agents: AgentSteps,
        call: AgentCall,
        pairs: Iterator[object],
        size: int | None,
    ) -> None:
        self._claims = claims
        self._agents = agents
        self._call = call
        self._pairs: Iterator[object] | None = pairs
        self._size = size
        self._work = EachWork(agents, claims.history, call)
        self._names: set[str] = set()
        self._open: dict[asyncio.Task[int | None], str] = {}
        self._ended: asyncio.Queue[asyncio.Task[int | None]] = asyncio.Queue()

    async def findings(self) -> Findings:
        call = self._call
        *_, function = self._claims.loop.current_branch().upwards()
        unfinished = []
        if self._size is not None or not self._claims.history.start(self._size_key):
            self._note_size(self._size)
        width: int = await self._claims.perform(self._work.opening())
        try:
            while self._fill(width):
                branch = await self._ended.get()
                name = self._open.pop(branch)
                width = branch.result() or width
                finding = self._agents.finding(call.key, name, call.agent)
                if call.on_failure == "keep" or not is_unfinished(finding):
                    yield name, finding
                else:
                    unfinished.append(finding)
        finally:
            # Once the function has ended, the calls in flight may end too, as they are paid for.
            if not (function.done() or self._claims.is_closing):
                await self._close()
        self._work.note_if_changed()
        if unfinished:
            raise AgentFailed(call.key, unfinished)

    def _fill(self, width: int) -> bool:
        """Take more briefs once half the window is free, so that they share a write.

        False when no finding is left to give.
        """
        room = width - len(self._open)
        if self._pairs and room >= width / 2:
            for pair in (taken := list(islice(self._pairs, room))):
                self._begin(pair)
            if len(taken) < room:
                self._pairs = None
                self._work.check_none_is_missing()
                self._note_size(len(self._names))
        return bool(self._open)

    def _begin(self, pair: object) -> None:
        key = self._call.key
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise UsageError(f"Each brief of {key!r} is a pair, (name, brief), not {pair!r:.60}.")
        name, brief = pair
        self._call.check_brief(name, brief)
        if name in self._names:
            raise UsageError(f"Two briefs of {key!r} are named {name!r:.60}. Give each its own.")
        self._names.add(name)
        _check_size(key, len(self._names))
        work = self._work.of(name, brief)
        self._claims.use_key(work.key)
        branch = asyncio.create_task(self._claims.perform(work))
        branch.add_done_callback(self._ended.put_nowait)
        self._open[branch] = name

    async def _close(self) -> None:
        for branch in self._open:
            branch.cancel()
        await asyncio.gather(*self._open, return_exceptions=True)
        if self._pairs and self._size is None:
            self._note_size(len(self._names))

    def _note_size(self, size: int | None) -> None:
        """For the forecast."""
        history = self._claims.history
        noted = history.start(self._size_key)
        text = "" if size is None else str(size)
        if not (noted and noted.arguments == text):
            history.add_note(self._size_key, text)

    @property
    def _size_key(self) -> str:
        return size_key(fan_out_of(self._call.key))


def _check_size(key: str, size: int) -> None:
    if size > MAX_EACH:
        raise UsageError(
            f"{key!r} has more than the {MAX_EACH:,} briefs that ctx.each takes. Give each agent "
            "several items, or split the work over several runs."
        )
