"""The think node: one request, and one reply in the journal."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.context.view import View
from jitney.agents.models.protocol import (
    ModelError,
    Overflow,
    Reply,
    StaleThinking,
    TooLarge,
    TooManyValues,
    Usage,
)
from jitney.agents.prompts import notice
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.lifecycle import Verdict
from jitney.graphs.agent.model import AgentModel
from jitney.graphs.agent.nodes.compress import summarise
from jitney.graphs.agent.nodes.text_stream import TextStream, is_shown
from jitney.graphs.agent.verdicts import CAPPED, CUT_OFF, EMPTY, OVERFLOW, REFUSED
from jitney.graphs.model_calls.call import Kept, ModelCall
from jitney.graphs.model_calls.gateway import fallback_event
from jitney.log import log
from jitney.memory_store.run.record import Progress

_WELL_FORMED = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_UNUSABLE = {"max_tokens": CUT_OFF, "refusal": REFUSED, "model_context_window_exceeded": OVERFLOW}


async def think(agent: ActiveAgent, model: AgentModel) -> Verdict | None:
    """Ask the model once. It gives a verdict if the model can never answer."""
    view = agent.view
    stream = TextStream(agent)
    cut_off = [discard for discard in view.discards if discard.why == CUT_OFF]
    model.clock.pause()
    try:
        async with model.prefixes.turn_of(view) as reply_began:

            def on_text(text: str) -> None:
                reply_began()
                if not text:  # an attempt begins, and with it the cache's clock
                    model.keep_alive.touch()
                stream.add(text)

            first, *others = (
                partial(_call, agent, model, n, stream, on_text)
                for n in _willing(agent.view, model)
            )
            await model.call(replace(first(), fallbacks=others))
    except Overflow as error:
        if isinstance(error, TooLarge) and (stripped := _without_images(view)):
            log.warning("images left out", agent=agent.id, through=stripped.images_through)
            await agent.journal.append(stripped)
        elif isinstance(error, TooManyValues) and len(view.turns) > 2:
            await summarise(agent, model, view.turns[: len(view.turns) // 2 + 1])
        else:
            await agent.journal.append(*_narrow(agent, model, error.window))
    except ModelError as error:
        if isinstance(error, StaleThinking) and any(turn.thought for turn in view.turns):
            await agent.journal.append(events.Stripped())
        elif cut_off:
            return Verdict("partial", CUT_OFF, cut_off[-1].text)
        else:
            return Verdict("failed", "the model refused its request", detail=str(error))
    finally:
        await stream.flushed()
    return None


def _willing(view: View, model: AgentModel) -> list[int]:
    """The places, in its chain of fallbacks, of the models that have not refused this turn."""
    refused = {discard.fallback for discard in view.discards if discard.why == REFUSED}
    return [n for n in range(len(model.endpoint.chain)) if n not in refused] or [0]


def _call(
    agent: ActiveAgent,
    model: AgentModel,
    fallback: int,
    stream: TextStream,
    on_text: Callable[[str], None],
) -> ModelCall:
    """The turn's call to one model of the chain."""
    chain = model.endpoint.chain
    view = agent.view.for_model(fallback)
    endpoint = chain[fallback]
    whys = {discard.why for discard in view.discards}
    wanted = endpoint.max_output * (2 if CUT_OFF in whys else 1)
    # The setup is likely in the cache from other agents, and all but the last turn from this one.
    is_warm = view.measured and not model.keep_alive.is_cold
    new = view.turns[-1].tokens if is_warm else view.estimate - view.setup_tokens

    async def keep(reply: Reply, max_tokens: int) -> Kept:
        await stream.flushed()
        why = _fault(reply)
        if why == CUT_OFF and max_tokens < wanted:
            why = CAPPED
        if not why:
            return _kept(agent, view, reply, max_tokens, fallback)._replace(streamed=stream.take())
        stream.begin_anew()
        streamed = stream.take()
        if why == REFUSED and (others := [n for n in _willing(agent.view, model) if n != fallback]):
            cause = f"{REFUSED} ({reply.stop_detail})" if reply.stop_detail else REFUSED
            streamed.append(fallback_event(agent.id, endpoint, chain[others[0]], cause))
        return Kept(_discarded(agent, model, reply, why, fallback), streamed=streamed)

    return ModelCall(
        endpoint,
        replace(model.prefixes.request(view, wanted), agent=agent.id),
        "turn",
        view.most_tokens,
        agent.journal,
        keep,
        expected=Usage(input=new, cache_read=max(view.size - new, 0)),
        may_shorten=CAPPED not in whys,
        on_text=on_text,
        on_queued=model.clock.pause,
        on_sent=model.clock.go_on,
    )


def _discarded(
    agent: ActiveAgent, model: AgentModel, reply: Reply, why: str, fallback: int
) -> list[events.Event]:
    text = "" if why == REFUSED else reply.text
    discarded = events.Discarded(text, why, fallback, reply.stop_detail)
    if why == OVERFLOW:
        return [discarded, *_narrow(agent, model, reply.usage.prompt + reply.usage.output)]
    if why == EMPTY:
        return [discarded, events.Noticed(notice("empty"), "empty")]
    return [discarded]


def _kept(agent: ActiveAgent, view: View, reply: Reply, max_tokens: int, fallback: int) -> Kept:
    """`view` is what the model was sent. If that lacked another's thinking, all later ones do."""
    usage = reply.usage
    turn = view.turn + 1
    content = _replayable(reply.content, view)
    log.debug("turn", agent=agent.id, turn=turn, context=usage.prompt)
    replied = events.Replied(
        turn,
        content,
        max_tokens,
        usage.prompt,
        usage.output,
        view.estimate,
        fallback,
        is_shown=is_shown(agent),
    )
    return Kept(
        [replied] if view is agent.view else [events.Stripped(), replied],
        Progress(agent.id, turn, usage.prompt or view.size),
    )


def _fault(reply: Reply) -> str | None:
    """Why a reply may not enter the view. Calls run only if the model got to its end."""
    if reply.stop in _UNUSABLE:
        return _UNUSABLE[reply.stop]
    if reply.calls:
        # Some gateways say end_turn whatever the reply holds.
        are_whole = all(_is_whole(call["input"]) for call in reply.calls)
        return (
            None if reply.stop == "tool_use" or (reply.stop == "end_turn" and are_whole) else EMPTY
        )
    is_over = reply.stop in ("end_turn", "stop_sequence", "tool_use")
    return None if is_over and reply.text.strip() else EMPTY


def _is_whole(arguments: object) -> bool:
    return isinstance(arguments, dict) and "_unparsed" not in arguments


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


def _without_images(view: View) -> events.Stripped | None:
    """The latest turn that has images keeps them, unless there are no others to give up."""
    turns = [turn.number for turn in view.turns if turn.has_images]
    return events.Stripped(max(turns[:-1] or turns)) if turns else None


def _narrow(agent: ActiveAgent, model: AgentModel, stated: int | None) -> list[events.Budgeted]:
    model.endpoint.narrow(stated, agent.view.size)
    log.warning("overflow", agent=agent.id, budget=model.budget)
    return model.new_budget(agent.view, overflowed=True)
