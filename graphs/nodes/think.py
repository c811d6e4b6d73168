"""The think node: one request, and one reply in the journal."""

import re
import time
from dataclasses import replace

from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.context.view import View
from jitney.agents.models.protocol import ModelError, Overflow, Reply, StaleThinking
from jitney.agents.prompts import notice
from jitney.graphs.active import ActiveAgent
from jitney.graphs.model_calls.gateway import Call
from jitney.graphs.nodes.finish import CUT_OFF, EMPTY, OVERFLOW, REFUSED, Verdict, end
from jitney.log import log

STREAM_SECONDS = 0.1
_WELL_FORMED = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_UNUSABLE = {"max_tokens": CUT_OFF, "refusal": REFUSED, "model_context_window_exceeded": OVERFLOW}


async def think(agent: ActiveAgent) -> None:
    view, endpoint = agent.view, agent.endpoint
    cut_off = [discard for discard in view.discards if discard.why == CUT_OFF]
    request = replace(view.request(endpoint.max_output * (2 if cut_off else 1)), agent=agent.id)
    stream = _Stream(agent)

    def keep(reply: Reply) -> None:
        stream.flush()
        _record(agent, reply, request.max_tokens)

    agent.clock.pause()
    try:
        async with agent.prefixes.turn_of(view) as reply_began:

            def on_text(text: str) -> None:
                reply_began()
                stream.add(text)

            hooks = keep, on_text, agent.clock.go_on
            await agent.calls.make(Call(endpoint, request, "turn", view.most_tokens, *hooks))
    except Overflow as error:
        _narrow(agent, error.window, view.size)
    except ModelError as error:
        if isinstance(error, StaleThinking) and any(turn.thought for turn in view.turns):
            agent.journal.append(events.Stripped())
        elif cut_off:
            end(agent, Verdict("partial", CUT_OFF, cut_off[-1].text))
        else:
            end(agent, Verdict("failed", "the model refused its request", detail=str(error)))


def _record(agent: ActiveAgent, reply: Reply, max_tokens: int) -> None:
    view, usage = agent.view, reply.usage
    if why := _fault(reply):
        agent.journal.append(events.Discarded("" if why == REFUSED else reply.text, why))
        if why == OVERFLOW:
            _narrow(agent, usage.prompt + usage.output, view.size)
        elif why == EMPTY:
            agent.tell(notice("empty"), "empty")
        return
    content = _replayable(reply.content, view)
    agent.journal.append(
        events.Replied(
            view.turn + 1, content, max_tokens, usage.prompt, usage.output, view.estimate
        )
    )
    agent.record.agents.progress(agent.id, view.turn, usage.prompt or view.size)
    log.debug("turn", agent=agent.id, turn=view.turn, context=usage.prompt)


def _fault(reply: Reply) -> str | None:
    """Why a reply may not enter the view. Calls run only when the model stopped to make them."""
    if reply.stop in _UNUSABLE:
        return _UNUSABLE[reply.stop]
    if reply.calls:
        return None if reply.stop == "tool_use" else EMPTY
    is_over = reply.stop in ("end_turn", "stop_sequence", "tool_use")
    return None if is_over and reply.text.strip() else EMPTY


def _replayable(content: list[Json], view: View) -> list[Json]:
    """The reply without what the service would refuse to be sent back."""
    taken = {call["id"] for turn in view.turns for call in turn.calls}
    blocks = []
    for index, block in enumerate(content):
        if block["type"] == "text" and not block["text"].strip():
            continue
        if block["type"] == "tool_use":
            if block["id"] in taken or not _WELL_FORMED.fullmatch(block["id"]):
                block = block | {"id": f"jitney_{view.turn + 1}_{index}"}
            if not isinstance(block["input"], dict):
                block = block | {"input": {"_unparsed": block["input"]}}
            taken.add(block["id"])
        blocks.append(block)
    return blocks


def _narrow(agent: ActiveAgent, stated: int | None, refused: int) -> None:
    agent.endpoint.narrow(stated, refused)
    agent.fit_budget(overflowed=True)
    log.warning("overflow", agent=agent.id, budget=agent.view.budget.tokens)


class _Stream:
    """Puts the lead's text among the run's events as it arrives, a few pieces a second."""

    def __init__(self, agent: ActiveAgent) -> None:
        self._agent, self._held, self._offset, self._flushed = agent, "", 0, 0.0

    def add(self, text: str) -> None:
        if not text:  # an attempt begins, and with it the cache's clock
            self._held, self._offset, self._flushed = "", 0, time.monotonic()
            self._agent.warmth.touch()
        elif self._agent.is_lead:
            self._held += text
            if time.monotonic() > self._flushed + STREAM_SECONDS:
                self.flush()

    def flush(self) -> None:
        if self._held:
            piece = {"turn": self._agent.view.turn + 1, "offset": self._offset, "text": self._held}
            self._agent.record.scope.emit("text", piece, self._agent.id)
            self._offset, self._held = self._offset + len(self._held), ""
            self._flushed = time.monotonic()
