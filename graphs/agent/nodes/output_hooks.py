"""An agent's result on its way through the `on_output` hooks."""

from jitney.agents.context import events
from jitney.agents.hooks import HookFailed
from jitney.agents.output import Misfit, output_type
from jitney.agents.prompts import notice
from jitney.errors import ToolError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.lifecycle import Verdict, whole_text

SEND_BACKS = 2
WHY = "sent back"


async def accepted(agent: ActiveAgent, verdict: Verdict, *, may_go_on: bool) -> Verdict | None:
    """The verdict with the text that the hooks let through. None if the agent was sent back."""
    text = await agent.record.off_loop(whole_text, agent.record, agent.state, verdict.text)
    if not text and verdict.status != "done":
        return verdict
    try:
        passed = await agent.hooks.on_output(text, agent.hook_context())
    except ToolError as refusal:
        if may_go_on and verdict.status == "done" and agent.view.notices[WHY] < SEND_BACKS:
            await _send_back(agent, str(refusal))
            return None
        return Verdict("failed", "a hook refused its result", detail=str(refusal), is_whole=True)
    value = verdict.value
    if value is not None and passed != text:
        try:
            value = output_type(agent.definition.output).valid_json(passed)
        except Misfit as misfit:
            raise HookFailed(
                f"After the on_output hooks, the result of {agent.id} does not fit its type: "
                f"{misfit}. Mend the hook, then resume the run."
            ) from None
    return verdict._replace(text=passed, value=value, is_whole=True)


async def _send_back(agent: ActiveAgent, reason: str) -> None:
    """What a finding's file holds stays part of the result, so the agent must be told of it."""
    record = agent.record
    finding = agent.state.finding
    held = None if agent.is_lead else await record.off_loop(record.findings.read, finding)
    text = notice("sent_back", reason=reason, path=f"/findings/{finding}" if held else "")
    await agent.journal.append(events.SentBack(), events.Noticed(text, WHY))
