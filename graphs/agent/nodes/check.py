"""An agent's check: the command that must succeed before the agent is done."""

from jitney.agents.context import events
from jitney.agents.prompts import notice
from jitney.agents.tool_output import Output
from jitney.agents.tools.apply import asks_before_edits
from jitney.agents.tools.shell.tool import CHECK
from jitney.agents.tools.toolbox import Toolbox
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.executor import ToolCall, execute
from jitney.graphs.agent.lifecycle import Verdict
from jitney.graphs.agent.nodes.act import ModelCaller
from jitney.graphs.agent.tools import AgentTools
from jitney.graphs.waiting import Wait
from jitney.memory_store.run.agents import CANCELLED_AGENT

REPAIRS = 3
"""How often an agent is sent back to mend what its check has found."""
DETAIL = 2_000
"""The characters from the end of the last output that a finding has."""

FAILED = "its check failed"
NOT_RUN = "its check could not run"
UNCHECKED = "it was stopped before its check"


class _CheckCaller(ModelCaller):
    """The runtime as the caller of an agent's check. The model has no such tool."""

    def __init__(self, agent: ActiveAgent, tools: AgentTools) -> None:
        super().__init__(agent, tools, None)
        shells = agent.execution.equipment.toolboxes.shells
        tool = shells.check(tools.tree, self.timeout, asks=asks_before_edits([agent.definition]))
        self.toolbox = Toolbox([tool], [], approve=())
        self.output = Output("")

    async def record(self, call: ToolCall, output: Output) -> None:
        self.output = output


async def checked(agent: ActiveAgent, tools: AgentTools, found: Verdict) -> Verdict | Wait | None:
    """The verdict once the check has run. None if the agent has been sent back to work."""
    command = agent.definition.check
    if not command or found.status != "done":
        return found
    last = await _last_check(agent)
    if not last or last.turn != agent.view.turn:
        caller = _CheckCaller(agent, tools)
        if wait := await execute(caller, [ToolCall("(check)", CHECK, {"command": command})]):
            return wait
        last = _recorded(agent, command, caller.output, last)
        if not last.passed and last.failures <= REPAIRS and agent.turns_left != 0 and last.ran:
            text = notice("check", command=await agent.on_input(command), output=last.text)
            await agent.journal.append(last, events.SentBack(), events.Noticed(text, CHECK))
            return None
        await agent.journal.append(last)
    if last.passed:
        return found
    detail = last.text[-DETAIL:].strip()
    if _is_missing(command, detail):
        detail += "\nInstall it, or put its virtual environment on the PATH of jitney's process"
    return found._replace(status="partial", cause=FAILED if last.ran else NOT_RUN, detail=detail)


async def unless_unchecked(agent: ActiveAgent, found: Verdict) -> Verdict:
    """The verdict for an agent that is stopped: it is done only if its last turn was checked."""
    if agent.definition.check and found.status == "done":
        last = await _last_check(agent)
        if not (last and last.passed and last.turn == agent.view.turn):
            return found._replace(status="partial", cause=UNCHECKED)
    return found


async def with_failed_check(agent: ActiveAgent, found: Verdict) -> Verdict:
    """The verdict for an agent that ends badly while it mends what its check has found."""
    is_explained = found.status == "done" or found.cause in (FAILED, NOT_RUN, CANCELLED_AGENT)
    last = await _last_check(agent) if agent.definition.check and not is_explained else None
    if not last or last.passed:
        return found
    output = f"The check's output: {last.text[-DETAIL:].strip()}"
    return found._replace(
        cause=f"{found.cause} (its last check had failed)",
        detail="\n".join(filter(None, [found.detail, output])),
    )


async def _last_check(agent: ActiveAgent) -> events.Checked | None:
    """The latest since the agent was last set to work."""
    stored = await agent.record.off_loop(agent.record.journals.last, agent.id, events.Checked.kind)
    last = stored and events.Checked(**stored.data)
    return last if last and last.turn > agent.view.since else None


def _recorded(
    agent: ActiveAgent, command: str, output: Output, before: events.Checked | None
) -> events.Checked:
    failures = (before.failures if before else 0) + output.error
    ran = not (output.refused or (output.error and _is_missing(command, output.text)))
    return events.Checked(agent.view.turn, failures, not output.error, output.text, ran)


def _is_missing(command: str, output: str) -> bool:
    """An agent can write a script that the check names, but can install no program."""
    return any(f" {word}: command not found" in output for word in command.split())
