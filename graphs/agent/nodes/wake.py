"""An agent that a message wakes while it waits for its sub-agents, which work on.

Every provider wants a result for each call before the next turn. So the open calls get theirs at
once, and how the sub-agents ended comes later, in a notice. Both are in the runtime's words alone.
"""

from collections.abc import Sequence
from functools import partial

from jitney.agents import sizes
from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.context.policy import Room
from jitney.agents.context.view import View
from jitney.agents.prompts import notice
from jitney.agents.tool_output import Output
from jitney.agents.tools.control import STEER, steer_tool
from jitney.agents.tools.toolbox import Toolbox
from jitney.errors import ToolError, UsageError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.inputs import new_setup
from jitney.graphs.agent.nodes.delegate import origins_of, status_line, wait_for_children
from jitney.graphs.agent.sub_agent_tasks import SubAgentTasks
from jitney.graphs.agent.tools import AgentTools
from jitney.graphs.waiting import Wait
from jitney.memory_store.codec import encode
from jitney.memory_store.near_names import did_you_mean
from jitney.memory_store.run.agents import AgentState
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.run.steering import MAX_MESSAGE_BYTES

WOKEN = "woken"


async def wake(agent: ActiveAgent, tools: AgentTools) -> bool:
    """Make ready for a turn, if the agent has a message to answer and sub-agents at work."""
    record = agent.record
    if not _has_new_message(agent.view):
        return False
    if not (running := await record.off_loop(record.agents.unfinished, agent.id)):
        return False
    ids = [child.id for child in running]
    results = await record.off_loop(_early_results, agent, tools.toolbox)
    tools.toolbox = with_steer_tool(tools.toolbox)
    listed = sizes.listed(ids, Room.of(agent.view).index, "ls /findings shows those that ended")
    told = notice("woken", agents=listed, tool=_steer_name(tools.toolbox.builtin))

    def write(stored: list[NewEvent]) -> None:
        with record.scope.write():
            record.journals.append(stored)
            record.approvals.withdraw_all(agent.id)

    await agent.journal.append(
        *results,
        *await new_setup(agent, tools.toolbox),
        events.Detached(list(dict.fromkeys([*agent.view.detached, *ids]))),
        events.Noticed(told, WOKEN),
        write=write,
    )
    return True


async def rejoin(agent: ActiveAgent) -> Wait | None:
    """Tell a woken agent how its sub-agents ended, or give the wait for them."""
    record = agent.record
    children = await record.off_loop(record.agents.children, agent.id)
    if running := [child.id for child in children if not child.ended]:
        return wait_for_children(agent, running)
    detached = set(agent.view.detached)
    ended = sorted((c for c in children if c.id in detached), key=lambda c: c.status == "done")
    room = Room.of(agent.view).plan
    lines = sizes.listed([*map(status_line, ended)], room, "ls /findings")
    told = events.Noticed(notice("rejoined", lines=lines), "rejoined")
    await agent.journal.append(events.Detached([]), told)
    return None


async def stop_sub_agents(agent: ActiveAgent, tasks: SubAgentTasks) -> Wait | None:
    """Have each end by itself, which keeps its work. Another worker may be at it."""
    record = agent.record

    def cancel() -> list[str]:
        with record.scope.write():
            for child in record.agents.unfinished(agent.id):
                record.steering.cancel(child.id)
            return [child.id for child in record.agents.unfinished(agent.id)]

    if not (ids := await record.off_loop(cancel)):
        return None
    if agent.execution.is_spread:
        return wait_for_children(agent, ids)
    results = await tasks.see_through(ids)
    return next((result for result in results if isinstance(result, Wait)), None)


def was_woken(view: View) -> bool:
    """The agent has been given the tool to steer with, and keeps it for its prompt cache's sake."""
    return bool(_steer_name(view.setup.builtin))


def with_steer_tool(toolbox: Toolbox) -> Toolbox:
    if _steer_name(toolbox.builtin):
        return toolbox
    name = STEER
    while name in toolbox.tools:  # a user's tool may have any name
        name += "_"
    return toolbox.with_builtin(steer_tool(name))


async def steer(agent: ActiveAgent, origin: str, arguments: Json) -> Output:
    """The tool with which an agent passes word to its own sub-agents, or stops them."""
    carry_out = partial(_steer, agent, origin, arguments["agents"], arguments.get("message") or "")
    return Output(await agent.record.off_loop(carry_out, stops=bool(arguments.get("stop"))))


def _steer(agent: ActiveAgent, origin: str, names: list[str], text: str, *, stops: bool) -> str:
    record = agent.record
    if stops == bool(text.strip()):
        raise ToolError("Give either a message, or stop as true.")
    if len(encode(text)) > MAX_MESSAGE_BYTES:
        raise ToolError(f"A message may have up to {MAX_MESSAGE_BYTES:,} bytes. Shorten it.")
    with record.scope.write():
        children = _named(record.agents.children(agent.id), names)
        for child in children:
            if stops:
                record.steering.cancel(child.id)
            elif not child.ended:
                try:
                    record.steering.send(text, child.id, origin=f"{origin}:{child.id}")
                except UsageError as error:
                    raise ToolError(str(error)) from error
    done = "is being stopped" if stops else "gets it at its next turn"
    lines = [f"{child.id} {'has ended already' if child.ended else done}" for child in children]
    return "\n".join(lines) or "None is at work."


def _named(children: list[AgentState], names: list[str]) -> list[AgentState]:
    """`*` stands for all that are at work."""
    by_name = {child.id.rpartition("/")[2]: child for child in children}
    by_name |= {name: c for c in children for name in (c.id, f"/findings/{c.finding}")}
    for name in names:
        if name != "*" and name not in by_name:
            near = did_you_mean(name, (child.id for child in children))
            raise ToolError(f"You have no sub-agent {name!r:.80}.{near} Nothing was done.")
    ids = {by_name[name].id for name in names if name != "*"}
    return [child for child in children if child.id in ids or ("*" in names and not child.ended)]


def _has_new_message(view: View) -> bool:
    """A message has come since the agent's last reply, and has not woken it yet."""
    for aside in reversed(view.turns[-1].asides):
        if isinstance(aside, events.Messaged):
            return True
        if isinstance(aside, events.Noticed) and aside.why == WOKEN:
            break
    return False


def _steer_name(builtin: Sequence[str]) -> str:
    return next((name for name in builtin if name.startswith(STEER)), "")


def _early_results(agent: ActiveAgent, toolbox: Toolbox) -> list[events.Returned]:
    """A result for each open call. Those after the one that waits may have counted on its end."""
    agents = agent.record.agents
    most = len(agents.children(agent.id))
    results = []
    for call in agent.view.turns[-1].pending:
        tool = toolbox.called_by(call)
        origins = origins_of(agent.origin(call["id"]), most)
        is_delegate = tool and tool.control == "delegate"
        if is_delegate and (children := [*filter(None, agents.from_origins(origins))]):
            output = Output("\n".join(map(status_line, children)))
        elif call["id"] in agent.view.programs:
            from jitney.graphs.programs.records import ProgramRecords

            account = ProgramRecords(agent.journal, call["id"]).account()
            output = Output(f"{notice('program_woken')}\n{account}", error=True)
        else:
            output = Output(notice("not_run"), error=True, refused=True)
        results.append(events.Returned.of(call["id"], output))
    return results
