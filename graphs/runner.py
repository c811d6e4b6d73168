"""Runs agents on the graph, and turns whatever goes wrong into the outcome that it calls for."""

import asyncio
import sys
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphBubbleUp

from jitney.agents.context.policy import BudgetTooSmall
from jitney.errors import StoreError, UsageError
from jitney.graphs import telemetry
from jitney.graphs.active import ActiveAgent
from jitney.graphs.execution import DECISION_SECONDS, Execution, Halt, leave_graph
from jitney.graphs.loop import Graph, Live, State, agent_graph
from jitney.graphs.model_calls.gateway import Calls
from jitney.graphs.model_calls.prompt_cache import SharedPrefixes
from jitney.graphs.nodes.finish import Verdict, end, latest_text
from jitney.graphs.reuse.previous_run import PreviousRun
from jitney.graphs.reuse.verify import offer, reuse
from jitney.log import log, log_traceback
from jitney.memory_store.run.agents import LEAD, AgentState


class Runner:
    def __init__(
        self,
        execution: Execution,
        checkpointer: BaseCheckpointSaver[Any],
        prefixes: SharedPrefixes | None = None,
    ) -> None:
        self.execution, self.checkpointer = execution, checkpointer
        self._live = Live({}, self._run_sub_agent)
        self._calls, self._prefixes = Calls(execution), prefixes or SharedPrefixes()
        self._graph = agent_graph().copy({"checkpointer": checkpointer})

    async def advance(self, id: str, *, nested: bool = False) -> None:
        """Work on an agent until it has ended, or is parked, or the run halts."""
        execution = self.execution
        member = execution.record.agents.get(id)
        async with execution.live[member.depth]:
            if execution.halted or (member.ended and id != LEAD):
                return
            try:
                agent = await self._activate(member)
            except UsageError as error:
                return execution.halt(Halt(str(error)))
            if agent is None:
                return
            name = agent.definition.name
            attributes = {"agent.id": id, "agent.name": name}
            attributes["provider.name"] = agent.endpoint.name.partition(":")[0]
            with telemetry.span("invoke_agent", name, execution.run.id, attributes) as span:
                await self._guarded(agent, nested)
                if agent.view.ending and agent.view.ending.status == "failed":
                    telemetry.mark_failed(span, "AgentFailed")

    def config(self, thread: str) -> RunnableConfig:
        """For a graph that stands alone, even when it is started inside another."""
        leave_graph()
        thread_id = f"{self.execution.run.id}/{thread}"
        return {"configurable": {"thread_id": thread_id}, "recursion_limit": sys.maxsize}

    @cached_property
    def _earlier(self) -> PreviousRun | None:
        return PreviousRun.of(self.execution)

    async def _run_sub_agent(self, id: str) -> None:
        """One that waits for a person looks out for the decision while others are at work."""
        execution = self.execution
        while True:
            decisions = execution.decisions()
            await self.advance(id, nested=True)
            while id in execution.parked and execution.decisions() == decisions:
                if execution.halted or all(agent.children for agent in self._live.agents.values()):
                    return
                await asyncio.sleep(DECISION_SECONDS)
            if id not in execution.parked:
                return
            execution.unpark(id)

    async def _activate(self, member: AgentState) -> ActiveAgent | None:
        """None if an earlier run's finding has been kept in its place."""
        execution, is_new = self.execution, member.status == "pending"
        definition = execution.definition(member)
        tools = await execution.equipment.mcp_tools(definition)
        agent = ActiveAgent(
            execution, self._calls, self._prefixes, member, definition, tools, self._earlier
        )
        offered = ""
        if agent.earlier and is_new:
            if agent.is_lead:
                offered = await offer(agent, agent.earlier)
            elif await reuse(agent, agent.earlier):
                return None
        agent.start(offered)
        await agent.count_children()
        log.info(
            "agent started" if is_new else "agent resumed", run=execution.run.id, agent=member.id
        )
        return agent

    async def _guarded(self, agent: ActiveAgent, nested: bool) -> None:
        self._live.agents[agent.id] = agent
        try:
            async with agent.clock.timeout as timeout:
                await self._invoke(agent, nested)
        except Halt as halt:
            self.execution.halt(halt)
        except (GraphBubbleUp, StoreError):
            raise
        except BudgetTooSmall as error:
            if agent.is_lead:
                self.execution.halt(Halt(str(error)))
            else:
                end(agent, Verdict("failed", "its brief is over its budget", detail=str(error)))
        except Exception as error:
            if timeout.expired():
                end(agent, Verdict("partial", "it ran out of time", latest_text(agent.view)))
            else:
                log_traceback()
                detail = f"{type(error).__name__}: {error}"
                end(agent, Verdict("failed", "it raised an error", detail=detail))
        finally:
            del self._live.agents[agent.id]
            await agent.warmth.let_go()

    async def _invoke(self, agent: ActiveAgent, nested: bool) -> None:
        start = State(agent=agent.id, cursor=agent.journal.cursor)
        if nested:
            return await self._run(agent_graph(), start)
        config = self.config(agent.id)
        if agent.view.turn and (await self._graph.aget_state(config)).next:
            await self._run(self._graph, None, config)
        execution = self.execution
        if not (agent.view.ending or execution.halted or agent.id in execution.parked):
            await self._run(self._graph, start, config)

    async def _run(
        self, graph: Graph, start: State | None, config: RunnableConfig | None = None
    ) -> None:
        """`ainvoke` would put together each step's output, which nobody reads."""
        steps = graph.astream(start, config, context=self._live, stream_mode=[], durability="sync")
        async for _ in steps:
            pass
