"""Runs agents on the graph, and turns whatever goes wrong into the outcome that it calls for."""

import asyncio
from collections.abc import Sequence, Set
from functools import partial
from typing import NamedTuple

from jitney.agents.agent import Agent, GraphAgent
from jitney.agents.context.events import Ended, Replied
from jitney.agents.context.journal import Journal
from jitney.agents.context.policy import BudgetTooSmall
from jitney.agents.redaction import without_secrets
from jitney.agents.sub_agents import SubAgentKind, sub_agent_for
from jitney.errors import StoreError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.drafting import Drafting
from jitney.graphs.agent.inputs import admit_task, start
from jitney.graphs.agent.lifecycle import Verdict
from jitney.graphs.agent.loop import LoopContext, run_loop
from jitney.graphs.agent.model import AgentModel
from jitney.graphs.agent.nodes.finish import end
from jitney.graphs.agent.nodes.wake import stop_sub_agents
from jitney.graphs.agent.outfitter import Outfitter
from jitney.graphs.agent.start_over import start_over
from jitney.graphs.agent.steering import (
    AgentCancelled,
    cut_short_at_cancel,
    look,
    raise_if_cancelled,
)
from jitney.graphs.agent.sub_agent_tasks import SubAgentTasks
from jitney.graphs.agent.verdicts import latest_text
from jitney.graphs.execution import Execution, leave_graph
from jitney.graphs.faults import AgentError, Batched, Interrupted, Postponed, halt_for
from jitney.graphs.model_calls.batches.agent_calls import BatchAnswer, stored_answers
from jitney.graphs.model_calls.gateway import Gateway
from jitney.graphs.model_calls.prompt_cache import SharedPrefixes
from jitney.graphs.reuse.previous_run import PreviousRun
from jitney.graphs.reuse.verify import offer, reuse
from jitney.graphs.tracing import telemetry, traces
from jitney.graphs.user_graphs.sub_agent import run_graph
from jitney.graphs.waiting import Wait
from jitney.log import log, log_traceback
from jitney.memory_store.run.agents import CANCELLED_AGENT, LEAD, AgentState, AlreadyEnded
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.steering import cancel_id


class _Stored(NamedTuple):
    """The stored state of an agent when work on it starts."""

    state: AgentState
    journal: Journal
    last_reply: float | None = None
    asked: Set[str] = frozenset()
    unfinished: Sequence[AgentState] = ()
    answers: Sequence[BatchAnswer] | None = ()
    """Of batches, to its last calls. None if it still waits for one."""


def _load(record: Record, id: str) -> _Stored:
    state = record.agents.get(id)
    journal = Journal(record, id)
    if state.status == "pending" and state.attempts == 1:
        return _Stored(state, journal)
    journal.load()
    answers = stored_answers(record, id, journal.cursor) if state.status == "running" else ()
    if answers and not journal.view.turn:  # it has yet to take its first reply
        return _Stored(state, journal, answers=answers)
    last = record.journals.last(id, Replied.kind)
    children = record.agents.unfinished(id)
    asked = record.approvals.asked_by(id)
    return _Stored(state, journal, last and last.time, asked, children, answers)


def _for_batch(id: str) -> Wait:
    return Wait(replies=frozenset({id})).or_steered(cancel_id(id))


async def _is_steered(agent: ActiveAgent) -> bool:
    await look(agent)
    return bool(agent.unread) or agent.is_cancelled


class Runner:
    """The place where each agent of a run is put together, run and, at a fault, ended."""

    def __init__(
        self, execution: Execution, gateway: Gateway, prefixes: SharedPrefixes | None = None
    ) -> None:
        self.execution = execution
        self.gateway = gateway
        self._prefixes = prefixes or SharedPrefixes()
        self._previous_run: asyncio.Future[PreviousRun | None] | None = None

    async def advance(self, id: str, parent: ActiveAgent | None = None) -> Ended | Wait:
        """Work on an agent until it has ended or must wait.

        What is no fault of the agent's stops the run, and the agent waits for it to be resumed.
        """
        execution = self.execution
        if id in execution.waiter.batched and not await self._is_cancelled(id):
            return _for_batch(id)
        async with execution.live[parent.state.depth + 1 if parent else 0]:
            try:
                execution.raise_if_draining()
                with traces.off_for(execution.run.id):  # hooks are given the task here
                    loop = await self._activate(id, parent)
                return loop if isinstance(loop, Ended | Wait) else await self._trace(loop, parent)
            except AlreadyEnded:
                return Ended("partial")
            except Interrupted:
                pass
            except StoreError:
                raise
            except Exception as error:
                execution.halt(halt_for(error))
            return Wait()

    async def _activate(self, id: str, parent: ActiveAgent | None) -> LoopContext | Ended | Wait:
        execution = self.execution
        record = self.execution.record
        stored = await record.off_loop(_load, record, id)
        state = stored.state
        is_new = stored.state.status == "pending"
        if state.ended and id != LEAD:  # a lead goes on if it has been sent a message
            return Ended(state.status)
        if stored.answers is None and not await self._is_cancelled(id):
            return _for_batch(id)
        if parent:
            definition = parent.sub_agent(SubAgentKind.of(state.task))
            drafting = parent.drafting.of_child(parent.definition, state, definition)
        else:
            definition, drafting = await record.off_loop(self._definition, state)
        is_retried = is_new and state.attempts > 1
        if is_retried and (failure := await start_over(execution, state, drafting)):
            return failure
        mcp_tools = await execution.equipment.toolboxes.mcp_tools(definition)
        previous = None
        if execution.run.spec.reuse:
            previous = await asyncio.shield(self._load_previous_run())
        agent = ActiveAgent(execution, definition, state, stored.journal, drafting)
        model = AgentModel(
            execution,
            self.gateway,
            self._prefixes,
            definition,
            stored.last_reply,
            stored.answers or (),
        )
        outfitter = Outfitter(agent, mcp_tools, stored.asked)
        tools = outfitter.tools
        offered = ""
        if is_new:
            await admit_task(agent)
        if previous and is_new:
            if agent.is_lead:
                offered = await offer(agent, tools, previous)
            elif not await _is_steered(agent) and await reuse(agent, tools.tree, previous):
                return Ended("done")
        if not stored.answers:  # or the loop does so, once it has taken them
            await start(agent, model, tools, offered)
        log.info("agent started" if is_new else "agent resumed", run=execution.run.id, agent=id)
        sub_agents = SubAgentTasks(execution.waiter, partial(self.advance, parent=agent))
        loop = LoopContext(agent, model, outfitter, previous, stored.unfinished, sub_agents)
        return agent.view.ending or loop

    async def _is_cancelled(self, id: str) -> bool:
        record = self.execution.record
        may_be = record.scope.seen.steering or self.execution.waiter.has_come(cancel_id(id))
        return bool(may_be) and await record.off_loop(record.steering.is_cancelled, id)

    def _definition(self, state: AgentState) -> tuple[Agent, Drafting]:
        if not state.parent:
            root = self.execution.roots[state.id]
            return root, Drafting().of_child(None, state, root)
        parent, above = self._definition(self.execution.record.agents.get(state.parent))
        definition = sub_agent_for(parent, SubAgentKind.of(state.task))
        return definition, above.of_child(parent, state, definition)

    def _load_previous_run(self) -> asyncio.Future[PreviousRun | None]:
        if self._previous_run is None:
            load = self.execution.record.off_loop(PreviousRun.of, self.execution)
            self._previous_run = asyncio.ensure_future(load)
        return self._previous_run

    async def _trace(self, loop: LoopContext, parent: ActiveAgent | None) -> Ended | Wait:
        agent = loop.agent
        name = agent.definition.name
        attributes = {"agent.id": agent.id, "agent.name": name}
        attributes["provider.name"] = loop.model.endpoint.name.partition(":")[0]
        if not parent:
            leave_graph()
            telemetry.run_tenant.set(self.execution.run.tenant)
        with (
            telemetry.span("invoke_agent", name, self.execution.run.id, attributes) as span,
            traces.agent(self.execution, agent.state, name, agent.hooks) as traced,
        ):
            try:
                result = await self._run(loop)
            except Exception as error:
                if agent.view.detached and not isinstance(error, StoreError):
                    self.execution.halt(halt_for(error))
                    await loop.sub_agents.see_through([])
                raise
            finally:
                await loop.sub_agents.close()
            if isinstance(result, Ended) and result.status == "failed":
                telemetry.mark_failed(span, "AgentFailed")
            if traced:
                await agent.record.off_loop(traced.end_agent, agent.record, agent.id)
            return result

    async def _run(self, loop: LoopContext) -> Ended | Wait:
        """Run the graph. A fault that is the agent's own ends the agent."""
        agent = loop.agent
        try:
            async with loop.model.clock.timeout as timeout, cut_short_at_cancel(agent):
                await raise_if_cancelled(agent)
                graph = agent.definition.graph if isinstance(agent.definition, GraphAgent) else None
                result = await (run_loop(loop) if graph is None else run_graph(agent, graph))
                if isinstance(result, Wait):
                    return result.or_steered(agent.cancel_id)
                if isinstance(result, Ended):
                    return result
                verdict = result
        except Interrupted:
            await loop.sub_agents.see_through([])  # their calls in flight are being paid for
            return Wait()
        except Batched:
            await loop.sub_agents.see_through([])
            return _for_batch(agent.id)
        except Postponed as postponed:
            return Wait(until=postponed.until).or_steered(agent.cancel_id)
        except AgentCancelled:
            verdict = Verdict("partial", CANCELLED_AGENT, latest_text(agent.view))
        except TimeoutError:
            if not timeout.expired():
                raise
            verdict = Verdict("partial", "it ran out of time", latest_text(agent.view))
        except BudgetTooSmall as error:
            if agent.is_lead:
                raise
            verdict = Verdict("failed", "its brief is over its budget", detail=str(error))
        except AgentError as error:
            log_traceback()
            detail = without_secrets(f"{type(error.__cause__).__name__}: {error.__cause__}")
            verdict = Verdict("failed", "it raised an error", detail=detail)
        finally:
            await loop.model.keep_alive.stop()
        is_steered = verdict.cause == CANCELLED_AGENT or agent.view.detached
        if is_steered and (wait := await stop_sub_agents(agent, loop.sub_agents)):
            return wait
        await loop.sub_agents.close()
        return await end(agent, loop.tools.checker(), verdict)
