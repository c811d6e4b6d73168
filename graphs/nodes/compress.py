"""The compress node: take the step that is due, as one event in the journal."""

from dataclasses import replace

from jitney.agents import sizes
from jitney.agents.context import events, policy, summary
from jitney.agents.context.mounts import PLAN
from jitney.agents.context.turn import WARNING, Turn
from jitney.agents.context.view import PROVIDER_TOKENS
from jitney.agents.models.protocol import Overflow, Reply
from jitney.agents.prompts import notice
from jitney.errors import StoreError
from jitney.graphs.active import ActiveAgent
from jitney.graphs.execution import Halt
from jitney.graphs.model_calls.gateway import Call, Unavailable
from jitney.graphs.nodes.delegate import status_line
from jitney.log import log

SUMMARY_TRIES = 3


def due(agent: ActiveAgent) -> policy.CompressionStep | None:
    is_cold = agent.endpoint.can_warm and agent.warmth.is_cold
    return policy.due(agent.view, agent.definition.compression, cache_is_cold=is_cold)


async def compress(agent: ActiveAgent) -> None:
    settings = agent.definition.compression
    match due(agent):
        case policy.Admit(share):
            agent.journal.append(events.Admitted(share))
        case policy.Warn():
            agent.tell(notice("warning", hot=settings.hot_turns), WARNING)
        case policy.Clear(through):
            agent.journal.append(events.Cleared(through, policy.spared(settings), *_pinned(agent)))
            log.debug("cleared", agent=agent.id, through=through)
        case policy.Summarise(through, None):
            await _summarise(agent, [turn for turn in agent.view.turns if turn.number <= through])
        case policy.Summarise(through, str(learned)):
            _replace_turns(agent, through, learned, "agent")


async def _summarise(agent: ActiveAgent, old: list[Turn]) -> None:
    """Ask a model. Whatever it does, some of the turns are replaced."""
    view, settings = agent.view, agent.definition.compression
    endpoint = agent.execution.equipment.endpoint(settings.summary_model or agent.definition.model)
    before = view.summary
    for attempt in range(SUMMARY_TRIES if old[-1].reply else 0):
        max_tokens, through = endpoint.max_output, old[-1].number
        cached = None
        if endpoint is agent.endpoint and not attempt:
            cached = summary.on_cached_prefix(view, old, settings, max_tokens)
        if cached:
            request, size = cached
        else:
            budget = endpoint.room(view.budget.tokens)
            request, size, through = summary.on_transcript(view, old, settings, max_tokens, budget)

        def keep(reply: Reply, through: int = through) -> None:
            if reply.stop in ("end_turn", "stop_sequence") and reply.text.strip():
                _replace_turns(agent, through, reply.text.strip(), "model")

        most = int(size * sizes.BYTES_PER_TOKEN) + PROVIDER_TOKENS
        try:
            await agent.calls.make(
                Call(endpoint, replace(request, agent=agent.id), "summary", most, keep)
            )
        except Overflow as error:
            endpoint.narrow(error.window, size)
        except Exception as error:
            if isinstance(error, Halt | StoreError) and not isinstance(error, Unavailable):
                raise
            log.warning("summary failed", agent=agent.id, cause=str(error))
            if isinstance(error, Unavailable):
                break
        if view.summary is not before:
            return
    _replace_turns(
        agent,
        max(old[-1].number, before.through if before else 0),
        summary.digest(view, old),
        "rule",
    )


def _replace_turns(agent: ActiveAgent, through: int, text: str, by: str) -> None:
    view, journal = agent.view, agent.journal
    with agent.record.scope.write():
        room = policy.Room.of(view).summary
        if sizes.tokens(text) > room:
            journal.append(events.Shelved(text))
            text = sizes.shorten(
                text, room, events.history_path(journal.cursor, events.Shelved.kind)
            )
        kept = (turn.seq for turn in view.turns if turn.number > through)
        resume_at = next(kept, journal.cursor + 1)
        journal.append(events.Summarised(through, text, by, resume_at, *_pinned(agent)))
    log.info("summarised", agent=agent.id, through=through, by=by)


def _pinned(agent: ActiveAgent) -> tuple[str, str]:
    """The plan as it stands now, and an index of what the agent can read again."""
    room, notes = policy.Room.of(agent.view), agent.record.notes(agent.id)
    plan = sizes.shorten(notes.read(PLAN) or "", room.plan, f"/notes/{PLAN}")
    lines = [f"/notes/{row['path']}" for row in notes.listing() if row["path"] != PLAN]
    lines += [f"{path} (rules for its folder)" for path in agent.view.rules_shown]
    lines += map(status_line, agent.record.agents.latest_ended(agent.id, room.index // 5))
    return plan, sizes.listed(lines, room.index - 20, "ls /notes, ls /findings")
