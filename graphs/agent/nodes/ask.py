"""The `ask` tool: the lead puts a question to a person, and waits for the reply."""

from jitney.agents.blocks import Json
from jitney.agents.prompts import notice
from jitney.agents.tool_output import Output
from jitney.agents.tools.control import ASK
from jitney.errors import ToolError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.waiting import Wait
from jitney.memory_store.run.waits import approval_id


async def ask(agent: ActiveAgent, origin: str, arguments: Json) -> Output | Wait:
    record = agent.record
    question = arguments["question"]
    if not question.strip():
        raise ToolError("The question is empty.")
    id = approval_id(f"{origin}:question")  # the call itself may have needed approval
    details = {"tool": ASK, "arguments": arguments, "is_question": True}
    decision = await record.off_loop(record.approvals.ask, id, agent.id, question, **details)
    if not decision:
        return Wait(frozenset([id]))
    if not decision.approved:
        raise ToolError(notice("unanswered", reason=decision.reason))
    return Output(decision.edit)
