"""A run's handle. Each look reads the store."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, Self, Unpack

from jitney.agents.agent import Agent, T_co
from jitney.agents.checks import check_duration
from jitney.agents.evidence.citations import Citation
from jitney.agents.files.uploads import Upload
from jitney.errors import JitneyError
from jitney.graphs.agent.drafting import read_diffs
from jitney.graphs.agent.finding import Finding, citations_of, finding_of, read_findings, value_of
from jitney.graphs.forecast import cost_of_whole
from jitney.graphs.workflows.run_values import restored_answer
from jitney.memory_store.db.database import Row
from jitney.memory_store.family import parent_of
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.family_approvals import waiting_in_family
from jitney.memory_store.run.first_answer import with_first_answer
from jitney.memory_store.run.state import ACTIVE, Status
from jitney.memory_store.run.waits import Approval, Decision
from jitney.orchestrator import activity, control, erasure, redo, undo
from jitney.orchestrator.events import Event, aevents, events
from jitney.orchestrator.following import Place
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.options import Caps, NewRun, Target, check_target, stored_caps
from jitney.orchestrator.outputs import OutputFiles
from jitney.orchestrator.sync import run_sync
from jitney.orchestrator.transcript import Message, transcript


class _Handle(Generic[T_co]):
    """The properties that `Run` and `AsyncRun` share."""

    def __init__(
        self,
        host: Host,
        id: str,
        target: Target | None = None,
        drives: bool = False,
        first: Row | None = None,
    ) -> None:
        """`first` is the lead's result for the task, if a follow-up has taken its place."""
        self.id = id
        self._first = first
        self._host = host
        self._target = target
        self._drives = drives
        self._store = host.store
        self._record = self._store.record(id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @property
    def name(self) -> str:
        """Of its agent or workflow."""
        return self._record.state().spec.target

    @property
    def tenant(self) -> str | None:
        return self._record.state().tenant

    @property
    def created(self) -> float:
        """Unix time, as an event's is."""
        return self._record.state().created

    @property
    def children(self) -> list[Self]:
        """The runs that its workflow has started with `ctx.child`, oldest first."""
        return [type(self)(self._host, child.id) for child in self._record.children.all()]

    @property
    def status(self) -> Status:
        """queued, running, waiting (for a person), stopped, cancelled, done or failed."""
        return self._record.state().status

    @property
    def reason(self) -> str | None:
        """Why it is not done, and what to do about it."""
        return self._record.state().reason

    @property
    def answer(self) -> T_co:
        """The lead's text or typed value, or what the workflow returned. Raises unless done."""
        answer: T_co = self._answer()
        return answer

    def _answer(self) -> Any:
        state = with_first_answer(self._record.state(), self._first)
        target = self._target
        if state.status != "done" and not self._first:
            raise JitneyError(
                f"Run {self.id} has no answer: it is {state.status}. {state.reason or ''}".strip()
            )
        if isinstance(target, Agent):
            lead = self._as_asked(self._record.agents.get(LEAD))
            return value_of(lead, target.output) if target.output else state.answer
        if target:
            return restored_answer(target.function, self._record, state.answer)
        return state.answer

    def _as_asked(self, agent: AgentState) -> AgentState:
        return replace(agent, result=self._first) if self._first and agent.id == LEAD else agent

    @property
    def cost(self) -> float:
        """Dollars, for every call whose reply arrived, with those of its child runs."""
        return self._record.state().cost

    @property
    def forecast(self) -> float | None:
        """What the whole will cost, by the agents of each fan-out that have ended.

        It is None while their number is unknown, or none has ended.
        """
        return cost_of_whole(self._record)

    @property
    def unconfirmed_cost(self) -> float:
        """The worst case of the calls whose replies were lost. It counts against `max_cost`."""
        return self._record.state().unconfirmed

    @property
    def usage(self) -> dict[str, int]:
        """The tokens that were billed, as input, cache_read, cache_write and output."""
        family = [self.id, *(run.id for run in self._record.children.descendants())]
        bills = [charge.bill for id in family for charge in self._store.record(id).ledger.charges()]
        kinds = ("input", "cache_read", "cache_write", "output")
        return {kind: sum(bill[kind][0] for bill in bills if kind in bill) for kind in kinds}

    @property
    def cost_by_agent(self) -> dict[str, float]:
        """A child run counts as one, under its id."""
        children = {child.id: child.cost for child in self._record.children.all()}
        return self._record.ledger.cost_by_agent() | children

    @property
    def findings(self) -> list[Finding]:
        """Of the sub-agents that have ended, in the order in which they were started."""
        named = self._target.sub_agents if isinstance(self._target, Agent) else ()
        outputs = {agent.name: agent.output for agent in named}
        ended = [agent for agent in self._record.agents.all() if agent.ended and agent.id != LEAD]
        texts = read_findings(self._record, ended)
        diffs = read_diffs(self._record, ended)
        return [
            finding_of(
                self._record.findings,
                agent,
                texts[agent.id],
                outputs.get(agent.task["agent"]) if agent.depth == 1 else None,
                diffs.get(agent.id, ""),
            )
            for agent in ended
        ]

    @property
    def citations(self) -> list[Citation]:
        """Those of the answer and of each finding, and whether each was verified."""
        members = map(self._as_asked, self._record.agents.all())
        return [citation for member in members for citation in citations_of(member)]

    @property
    def approvals(self) -> list[Approval]:
        """What it and its child runs wait for a person to decide, or to answer."""
        return waiting_in_family(self._record.scope)

    @property
    def agents(self) -> list[activity.Member]:
        """Each agent, and then each step in flight, with what it does now and since when."""
        return activity.members(self._record)

    @property
    def files(self) -> Mapping[str, bytes]:
        """What its agents have written under /outputs, by name."""
        return OutputFiles(self._record.outputs)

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

    def diff(self) -> str:
        """What it changed in the user's files or in its lead's draft, as `git apply` takes it."""
        return undo.diff(self._record)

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

    async def diff(self) -> str:
        return await asyncio.to_thread(undo.diff, self._record)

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
