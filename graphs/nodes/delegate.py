"""What crosses between agents: a brief goes down, and a path, a status and a size come back."""

from jitney.agents.blocks import Json
from jitney.agents.sizes import human_size
from jitney.agents.tool_output import Output
from jitney.errors import ToolError
from jitney.graphs.active import ActiveAgent
from jitney.graphs.finding import citations_of, tally
from jitney.memory_store.run.agents import AgentState


async def delegate(agent: ActiveAgent, origin: str, arguments: Json) -> Output | None:
    """Enrol a sub-agent for each task. The result is None until all of them have ended."""
    tasks, agents = arguments["tasks"], agent.record.agents
    if agent.earlier and agent.is_lead:
        tasks = list(map(agent.earlier.with_brief, tasks))
    with agent.record.scope.write():
        if not agents.from_origin(f"{origin}:0"):
            _check(agent, tasks)
        members = [
            agents.enrol(
                f"{origin}:{index}",
                task["name"],
                {"brief": task.get("brief"), "agent": task.get("agent")},
                agent.member,
            )
            for index, task in enumerate(tasks)
        ]
    if not all(member.ended for member in members):
        return None
    return Output("\n".join(map(status_line, members)))


def status_line(member: AgentState) -> str:
    """Every word of it is the runtime's; none is the sub-agent's."""
    line = f"/findings/{member.finding} {member.status} {human_size(member.result['size'])}"
    if member.result.get("reused"):
        line += ", reused"
    if citations := citations_of(member):
        line += f", {tally(citations)}"
    return f"{line}: {member.result['cause']}" if member.result["cause"] else line


def _check(agent: ActiveAgent, tasks: list[Json]) -> None:
    unbriefed = [task["name"] for task in tasks if not task.get("brief", "").strip()]
    if unbriefed and agent.earlier and agent.is_lead:
        raise ToolError(f"The earlier run had no task {unbriefed[0]!r:.80}. Give it a brief.")
    if unbriefed or not tasks:
        raise ToolError("Give at least one task, and a brief for each.")
    names = [named.name for named in agent.definition.sub_agents]
    for name in {task.get("agent") for task in tasks} - {None, *names}:
        raise ToolError(f"There is no agent {name!r:.80}. There are: {', '.join(names)}.")
    most = agent.definition.limits.agents
    left = most - (agent.record.agents.count() - 1)
    if len(tasks) > left:
        raise ToolError(
            f"The run may have {most:,} sub-agents, and has room for {max(left, 0):,} more. "
            "Delegate fewer tasks, or do the work yourself."
        )
