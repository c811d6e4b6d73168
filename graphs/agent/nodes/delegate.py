"""Delegation: a brief goes down, and a path, a status and a size come back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from jitney.agents.agent import Agent
from jitney.agents.blocks import Json
from jitney.agents.context.events import Ended
from jitney.agents.sizes import human_size
from jitney.agents.tool_output import Output
from jitney.errors import ToolError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.finding import citations_of, tally, value_of
from jitney.graphs.agent.model import AgentModel
from jitney.graphs.reuse.previous_run import PreviousRun
from jitney.graphs.waiting import Group, Wait
from jitney.memory_store.run.agents import AgentState, NewAgent, NoRoom

SENDS_AT_ONCE = 500
"""LangGraph slows down more than in proportion past about a thousand Sends in a step."""


async def delegate(
    agent: ActiveAgent, previous: PreviousRun | None, origin: str, arguments: Json
) -> Output | Wait:
    """The `delegate` tool. It enrols a sub-agent for each task, and waits until all have ended.

    A task with no brief takes the one that it had in the `previous` run.
    """
    children = await agent.record.off_loop(_enrol, agent, previous, origin, arguments["tasks"])
    if unfinished := [child.id for child in children if not child.ended]:
        return wait_for_children(agent, unfinished)
    return Output("\n".join(map(status_line, children)))


def findings_as_data(agent: ActiveAgent, origin: str, tasks: list[Json]) -> list[Json]:
    """What a call of `delegate` that has ended gives a program."""
    enrolled = agent.record.agents.from_origins(origins_of(origin, len(tasks)))
    children = [child for child in enrolled if child]
    texts = dict(agent.record.findings.scan([child.finding for child in children]))
    return [
        {
            "name": task["name"],
            "status": child.status,
            "path": f"/findings/{child.finding}",
            "text": texts.get(child.finding, "").removesuffix("\n"),
            "value": value_of(child, None),
        }
        for task, child in zip(tasks, children, strict=True)
    ]


def wait_for_children(agent: ActiveAgent, ids: Sequence[str]) -> Wait:
    return Wait(groups={agent.id: Group(list(ids), len(ids))})


def status_line(member: AgentState) -> str:
    """Every word of it is the runtime's; none is the sub-agent's."""
    if not member.ended:
        return f"/findings/{member.finding} still at work"
    line = f"/findings/{member.finding} {member.status} {human_size(member.result['size'])}"
    if member.result.get("reused"):
        line += ", reused"
    if citations := citations_of(member):
        line += f", {tally(citations)}"
    return f"{line}: {member.result['cause']}" if member.result["cause"] else line


@dataclass(frozen=True)
class FanOut:
    """The sub-agents that an agent waits for, while this process runs them."""

    children: Mapping[str, Wait | None]
    """Those that have not ended, each with what it waits for once it has been run."""
    own: Wait = field(default_factory=Wait)
    """What else the agent waits for."""
    is_idle: bool = True
    """It cannot go on without its sub-agents, so a message wakes it."""
    after: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The siblings that each must not start before, as a retry redoes what it had read."""

    @classmethod
    def of(cls, wait: Wait, *, is_idle: bool) -> "FanOut":
        ids = (id for group in wait.groups.values() for id in group.agents)
        return cls(dict.fromkeys(ids), replace(wait, groups={}), is_idle)

    def left(self, results: Mapping[str, Ended | Wait]) -> "FanOut":
        known = {**self.children, **results}
        left = {id: wait for id, wait in known.items() if not isinstance(wait, Ended)}
        return replace(self, children=left)

    @property
    def due(self) -> dict[str, Wait | None]:
        """Those that wait for no sibling."""
        ids = self.children.keys()
        return {id: w for id, w in self.children.items() if ids.isdisjoint(self.after.get(id, ()))}

    def own_wait(self, agent: ActiveAgent) -> Wait:
        """What lets the agent go on before its sub-agents have ended."""
        return self.own.or_steered(agent.next_message_id) if self.is_idle else self.own


async def fan_out(agent: ActiveAgent, model: AgentModel, state: FanOut) -> list[str] | Wait | None:
    """The fan_out node. It returns the sub-agents to run next, while any can go on."""
    is_over = agent.execution.waiter.is_over
    own = state.own_wait(agent)
    if agent.execution.is_spread:
        return Wait.merge([own, wait_for_children(agent, list(state.due))])
    ready = [id for id, wait in state.due.items() if wait is None or is_over(wait)]
    if ready and not is_over(state.own):
        if state.is_idle:
            model.keep_alive.start(model.call, model.endpoint, agent.journal)
        return ready[:SENDS_AT_ONCE]
    await model.keep_alive.stop()
    if not state.children or is_over(state.own):
        return None
    return Wait.merge([own, *filter(None, state.children.values())])


def _enrol(
    agent: ActiveAgent, previous: PreviousRun | None, origin: str, tasks: list[Json]
) -> list[AgentState]:
    agents = agent.record.agents
    limit = agent.definition.limits.agents
    origins = origins_of(origin, len(tasks))
    if enrolled := [state for state in agents.from_origins(origins) if state]:
        return enrolled
    if previous:
        tasks = list(map(previous.with_brief, tasks))
    _check(agent.definition, tasks, is_reusing=previous is not None)
    turn = {"turn": agent.view.turn}
    new = [
        NewAgent(each, task["name"], _stored(task) | turn)
        for each, task in zip(origins, tasks, strict=True)
    ]
    try:
        return agents.enrol(new, agent.state, limit=limit)
    except NoRoom as room:
        raise ToolError(
            f"The run may have {limit:,} sub-agents, and has room for {room.left:,} more. "
            "Delegate fewer tasks, or do the work yourself."
        ) from None


def _stored(task: Json) -> Json:
    """A `form` is what a program has asked of the sub-agent: see `SubAgentKind`."""
    form = {"form": task["form"]} if "form" in task else {}
    return {"brief": task["brief"], "agent": task.get("agent"), **form}


def origins_of(origin: str, count: int) -> list[str]:
    return [f"{origin}:{index}" for index in range(count)]


def _check(parent: Agent, tasks: list[Json], *, is_reusing: bool) -> None:
    unbriefed = [task["name"] for task in tasks if not task.get("brief", "").strip()]
    if unbriefed and is_reusing:
        raise ToolError(f"The earlier run had no task {unbriefed[0]!r:.80}. Give it a brief.")
    if unbriefed or not tasks:
        raise ToolError("Give at least one task, and a brief for each.")
    names = [named.name for named in parent.sub_agents]
    for name in {task.get("agent") for task in tasks} - {None, *names}:
        raise ToolError(f"There is no agent {name!r:.80}. There are: {', '.join(names)}.")
