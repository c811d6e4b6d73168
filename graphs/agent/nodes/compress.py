"""The compress node: take the step that is due, and record it in the journal."""

from dataclasses import replace
from functools import partial

from jitney.agents import sizes
from jitney.agents.context import events, policy, summary
from jitney.agents.context.mounts import PLAN
from jitney.agents.context.turn import Turn
from jitney.agents.context.view import PROVIDER_TOKENS
from jitney.agents.models.endpoint import Endpoint
from jitney.agents.models.prices import FREE
from jitney.agents.models.protocol import (
    ModelError,
    Overflow,
    Reply,
    TooLarge,
    TooManyValues,
    Usage,
)
from jitney.agents.prompts import notice
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.model import AgentModel
from jitney.graphs.agent.nodes.delegate import status_line
from jitney.graphs.faults import AgentError
from jitney.graphs.model_calls.call import Kept, ModelCall
from jitney.graphs.model_calls.outage import ModelUnavailable
from jitney.log import log

SUMMARY_TRIES = 3


def due(agent: ActiveAgent, model: AgentModel) -> policy.CompressionStep | None:
    is_cold = model.endpoint.can_warm and model.keep_alive.is_cold
    # Before the first reply there is nothing that it could pay to compress.
    price = model.endpoint.price_at(agent.view.size) if agent.view.turn else FREE
    return policy.due(agent.view, agent.definition.compression, price, cache_is_cold=is_cold)


async def compress(agent: ActiveAgent, model: AgentModel) -> None:
    view = agent.view
    journal = agent.journal
    settings = agent.definition.compression
    match due(agent, model):
        case policy.Admit(share, blocks):
            await journal.append(events.Admitted(share, blocks))
        case policy.Warn(why):
            await agent.tell(notice(why, has_notes=view.setup.is_builtin("write")), why)
        case policy.Clear(through):
            pinned = await agent.record.off_loop(_pinned, agent)
            await journal.append(events.Cleared(through, policy.spared(view, settings), *pinned))
            log.debug("cleared", agent=agent.id, through=through)
        case policy.Summarise(through, None):
            await summarise(agent, model, [turn for turn in view.turns if turn.number <= through])
        case policy.Summarise(through, str(learned)):
            await journal.append(*await _summary_events(agent, through, learned, "agent"))


async def summarise(agent: ActiveAgent, model: AgentModel, old: list[Turn]) -> None:
    """Ask a model. Whatever it does, some of the turns are replaced."""
    view = agent.view
    settings = agent.definition.compression
    endpoints = agent.execution.equipment.endpoints
    before = view.summary
    endpoint = endpoints.of(settings.summary_model or agent.definition.model)
    for attempt in range(SUMMARY_TRIES if old[-1].reply else 0):
        is_cached = endpoint is model.endpoint and not (view.fallback or attempt)
        call_to = partial(_summary_call, agent, model, old, attempt)
        call = call_to(endpoint, is_cached=is_cached)
        fallbacks = [partial(call_to, each) for each in endpoint.fallbacks]
        try:
            await model.call(replace(call, fallbacks=fallbacks))
        except TooManyValues:
            continue  # the next try is on a transcript, which is one text
        except Overflow as error:
            # The next try is on a transcript, which has no images.
            if not (isinstance(error, TooLarge) and is_cached and any(t.has_images for t in old)):
                endpoint.narrow(error.window, call.expected.prompt)
        except (ModelError, AgentError, ModelUnavailable) as error:
            log.warning("summary failed", agent=agent.id, cause=str(error) or str(error.__cause__))
            if isinstance(error, ModelUnavailable):
                break
        if view.summary is not before:
            return
    through = max(old[-1].number, before.through if before else 0)
    digest = summary.digest(view, old)
    await agent.journal.append(*await _summary_events(agent, through, digest, "rule"))


def _summary_call(
    agent: ActiveAgent,
    model: AgentModel,
    old: list[Turn],
    attempt: int,
    endpoint: Endpoint,
    *,
    is_cached: bool = False,
) -> ModelCall:
    view = agent.view
    settings = agent.definition.compression
    max_tokens = endpoint.max_output
    through = old[-1].number
    if is_cached and (cached := summary.on_cached_prefix(view, old, settings, max_tokens)):
        request, size = cached
        expected = Usage(cache_read=size)
    else:
        budget = endpoint.room(view.budget.tokens)
        request, size, through = summary.on_transcript(view, old, settings, max_tokens, budget)
        expected = Usage(input=size)

    async def keep(reply: Reply, max_tokens: int) -> Kept:
        if reply.stop in ("end_turn", "stop_sequence") and (text := reply.text.strip()):
            return Kept(await _summary_events(agent, through, text, "model"))
        return Kept()

    request = replace(request, agent=agent.id)
    most = int(size * sizes.BYTES_PER_TOKEN) + PROVIDER_TOKENS
    return ModelCall(
        endpoint,
        request,
        "summary",
        most,
        agent.journal,
        keep,
        expected,
        may_shorten=True,
        on_queued=model.clock.pause,
        on_sent=model.clock.go_on,
        step=f"summary {attempt}",
    )


async def _summary_events(
    agent: ActiveAgent, through: int, text: str, by: str
) -> list[events.Event]:
    """What puts `text` in place of the turns up to `through`. Too long a text is shelved first."""
    pinned = await agent.record.off_loop(_pinned, agent)
    view = agent.view
    seq = agent.journal.cursor + 1
    shelved: list[events.Event] = []
    if sizes.tokens(text) > (room := policy.Room.of(view).summary):
        shelved.append(events.Shelved(text))
        text = sizes.shorten(text, room, events.history_path(seq, events.Shelved.kind))
    resume_at = next((turn.seq for turn in view.turns if turn.number > through), seq + len(shelved))
    log.info("summarised", agent=agent.id, through=through, by=by)
    counts = view.cleared_count, view.reread_count
    return [*shelved, events.Summarised(through, text, by, resume_at, *pinned, *counts)]


def _pinned(agent: ActiveAgent) -> tuple[str, str]:
    """The plan as it stands now, and an index of what the agent can read again."""
    room = policy.Room.of(agent.view)
    notes = agent.record.notes(agent.id)
    plan = sizes.shorten(notes.read(PLAN) or "", room.plan, f"/notes/{PLAN}")
    lines = [f"/notes/{row['path']}" for row in notes.listing() if row["path"] != PLAN]
    lines += [f"{path} (rules for its folder)" for path in agent.view.rules_shown]
    lines += map(status_line, agent.record.agents.latest_ended(agent.id, room.index // 5))
    return plan, sizes.listed(lines, room.index - 20, "ls /notes, ls /findings")
