"""A run's handle, sync and async: what can be done to a run."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, Self, Unpack

from jitney.agents.agent import T_co
from jitney.agents.checks import check_duration
from jitney.agents.files.uploads import Upload
from jitney.memory_store.family import parent_of
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.state import ACTIVE
from jitney.memory_store.run.waits import Decision
from jitney.orchestrator import control, erasure, redo, undo
from jitney.orchestrator.events import Event, aevents, events
from jitney.orchestrator.following import Place
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.options import Caps, NewRun, Target, check_target, stored_caps
from jitney.orchestrator.run_properties import RunProperties
from jitney.orchestrator.sync import run_sync
from jitney.orchestrator.transcript import Message, transcript


class _Handle(RunProperties[T_co]):
    """The actions that `Run` and `AsyncRun` share. They block, but for `_wait`."""

    def _send(self, text: str, agent: str | None, files: Mapping[str, Upload] | None) -> None:
        control.send(self._record, text, agent, files)
        self._first = None
        self._host.dispatch(self.id)

    def _cancel(self, agent: str | None) -> None:
        control.cancel(self._store, self.id, agent)
        if agent not in (None, LEAD) or parent_of(self.id):
            self._host.dispatch(self.id)

    def _decide(self, approval: str, decision: Decision) -> None:
        control.decide(self._record, approval, decision)
        self._host.dispatch(self.id)

    def _reply(self, question: str, value: Any) -> None:
        control.reply(self._record, question, value)
        self._host.dispatch(self.id)

    def _signal(self, key: str, value: Any) -> None:
        control.signal(self._record, key, value)
        self._host.dispatch(self.id)

    def _resume(self, caps: Caps) -> None:
        self._record.status.resume(stored_caps(caps))
        self._host.dispatch(self.id)

    def _retry(self, names: Sequence[str]) -> None:
        redo.retry(self._store, self.id, names)
        self._host.dispatch(self.id)

    def _fork(self, point: redo.Point, id: str | None) -> Self:
        id = redo.fork(self._store, self.id, point, id)
        return type(self)(self._host, id, self._target, self._drives)

    def _delete(self) -> None:
        for id in erasure.delete(self._store, self.id):
            self._host.resources.searcher.forget(f"{id}/")

    async def _wait(self, timeout: float | None) -> None:
        check_duration("timeout", timeout)
        await self._host.finish(self.id, self._target if self._drives else None, timeout)
        if timeout is None:
            return
        if (status := (await self._store.off_loop(self._record.state)).status) in ACTIVE:
            raise TimeoutError(f"Run {self.id} is {status} after {timeout:g} s.")


class Run(_Handle[T_co]):
    """A run's handle: its state, and what can be done to it.

    `send`, `approve`, `reject`, `reply`, `signal`, `resume` and `retry` queue the run. A worker
    then executes it, or `wait` does, on the handle that `Runtime.run` gave.
    """

    def wait(self, timeout: float | None = None) -> Self:
        """Until it is neither queued nor running. Raises TimeoutError."""
        run_sync(self._wait(timeout), instead="(await runtime.aget(id)).wait()")
        return self

    def events(self, after: int = 0) -> Iterator[Event]:
        """What has happened since a cursor, and what happens until it is no longer active."""
        return events(self._store, Place(after, self.id))

    def transcript(self, agent: str | None = None) -> list[Message]:
        """An agent's messages, by default the lead's."""
        return transcript(self._record, agent)

    def send(
        self, text: str, *, agent: str | None = None, files: Mapping[str, Upload] | None = None
    ) -> Self:
        """Tell an agent something at its next turn, or continue a run that has ended.

        By default it is the lead. `files` are added to the run's uploads.
        """
        self._send(text, agent, files)
        return self

    def approve(self, approval: str, *, edit: Any = None) -> Self:
        """`edit` is a tool call's new arguments, or what `ctx.approve` returns."""
        self._decide(approval, Decision(True, edit))
        return self

    def reject(self, approval: str, *, reason: str = "") -> Self:
        self._decide(approval, Decision(False, reason=reason))
        return self

    def reply(self, question: str, value: Any) -> Self:
        """Answer one of `approvals` that is a question: an agent's in text, a graph's in JSON."""
        self._reply(question, value)
        return self

    def signal(self, key: str, value: Any = None) -> Self:
        """Give a workflow what `ctx.receive(key)` returns. It is kept until that is called."""
        self._signal(key, value)
        return self

    def cancel(self, *, agent: str | None = None) -> Self:
        """Stop it promptly, with its work kept. Or end one `agent` as partial, and go on."""
        self._cancel(agent)
        return self

    def resume(self, **caps: Unpack[Caps]) -> Self:
        self._resume(caps)
        return self

    def retry(self, *names: str) -> Self:
        """Do these agents or keys again, or else the failed agents; then what depended on them."""
        self._retry(names)
        return self

    def fork(
        self,
        *,
        key: str | None = None,
        turn: int | None = None,
        agent: str | None = None,
        id: str | None = None,
    ) -> Self:
        """A stopped copy of all before a key, or before a turn of the lead or of `agent`."""
        return self._fork(redo.Point(key, turn, agent), id)

    def replay(self, target: Target) -> None:
        """Run today's workflow against the history. Raises JitneyError where they part."""
        replaying = redo.replay(self._host.resources, self.id, target)
        run_sync(replaying, instead="(await runtime.aget(id)).replay(target)")

    def diff(self, agent: str | None = None) -> str:
        """What it changed in the user's files or in its lead's draft, as `git apply` takes it.

        With an `agent`, what the draft of that one changes.
        """
        return undo.diff(self._record, agent)

    def apply(self) -> list[str]:
        """Merge its lead's draft into the workspace, and give the paths. It may raise Conflict."""
        return undo.apply(self._store, self.id)

    def rollback(self) -> list[str]:
        """Undo its `diff`, and give the paths. Raises if somebody has changed one of them since."""
        return undo.rollback(self._store, self.id)

    def delete(self) -> None:
        self._delete()


class AsyncRun(_Handle[T_co]):
    """A Run whose methods are awaited. Its properties each read the store on the calling thread."""

    async def wait(self, timeout: float | None = None) -> Self:
        await self._wait(timeout)
        return self

    def events(self, after: int = 0) -> AsyncIterator[Event]:
        return aevents(self._store, Place(after, self.id))

    async def transcript(self, agent: str | None = None) -> list[Message]:
        return await asyncio.to_thread(transcript, self._record, agent)

    async def send(
        self, text: str, *, agent: str | None = None, files: Mapping[str, Upload] | None = None
    ) -> Self:
        await asyncio.to_thread(self._send, text, agent, files)
        return self

    async def approve(self, approval: str, *, edit: Any = None) -> Self:
        await asyncio.to_thread(self._decide, approval, Decision(True, edit))
        return self

    async def reject(self, approval: str, *, reason: str = "") -> Self:
        await asyncio.to_thread(self._decide, approval, Decision(False, reason=reason))
        return self

    async def reply(self, question: str, value: Any) -> Self:
        await asyncio.to_thread(self._reply, question, value)
        return self

    async def signal(self, key: str, value: Any = None) -> Self:
        await asyncio.to_thread(self._signal, key, value)
        return self

    async def cancel(self, *, agent: str | None = None) -> Self:
        await asyncio.to_thread(self._cancel, agent)
        return self

    async def resume(self, **caps: Unpack[Caps]) -> Self:
        await asyncio.to_thread(self._resume, caps)
        return self

    async def retry(self, *names: str) -> Self:
        await asyncio.to_thread(self._retry, names)
        return self

    async def fork(
        self,
        *,
        key: str | None = None,
        turn: int | None = None,
        agent: str | None = None,
        id: str | None = None,
    ) -> Self:
        return await asyncio.to_thread(self._fork, redo.Point(key, turn, agent), id)

    async def replay(self, target: Target) -> None:
        await redo.replay(self._host.resources, self.id, target)

    async def diff(self, agent: str | None = None) -> str:
        return await asyncio.to_thread(undo.diff, self._record, agent)

    async def apply(self) -> list[str]:
        return await asyncio.to_thread(undo.apply, self._store, self.id)

    async def rollback(self) -> list[str]:
        return await asyncio.to_thread(undo.rollback, self._store, self.id)

    async def delete(self) -> None:
        await asyncio.to_thread(self._delete)


async def start(host: Host, target: Target, new: NewRun) -> AsyncRun:
    """Start a run or resume it, and see it as far as it goes."""
    first = await host.run(target, new)
    return AsyncRun(host, new.id, target, drives=True, first=first)


def find(host: Host, id: str, target: Target | None = None) -> Run:
    """Raises UsageError if there is no such run, or if it is not a run of `target`."""
    run = host.store.get(id)
    if target is not None:
        check_target(target, run)
    return Run(host, run.id, target)
