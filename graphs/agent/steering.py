"""How an agent at work hears of its messages, and of its cancel."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from jitney.agents.context import events
from jitney.graphs.agent.active import ActiveAgent
from jitney.memory_store.run.steering import Sent

CANCEL_SECONDS = 0.5
"""The time that a cancelled agent has to end its call in flight, before that is cut short."""


class AgentCancelled(Exception):
    """The exception that takes a cancelled agent out of its loop."""


async def look(agent: ActiveAgent) -> None:
    """Read what the agent has been sent, if its last write or the watcher says that there is news.

    So a run that is never steered makes no query here.
    """
    count = agent.record.scope.seen.steering
    has_come = agent.execution.waiter.has_come
    is_woken = has_come(agent.next_message_id) and not agent.unread
    is_stopped = has_come(agent.cancel_id) and not agent.is_cancelled
    if count != agent.steering_seen or is_woken or is_stopped:
        agent.steering_seen = count
        agent.unread, agent.is_cancelled = await agent.record.off_loop(_read, agent)


def _read(agent: ActiveAgent) -> tuple[list[Sent], bool]:
    steering = agent.record.steering
    unread = steering.messages(agent.id, agent.view.last_message)
    agent.execution.equipment.files.find_uploads()
    return unread, steering.is_cancelled(agent.id)


async def raise_if_cancelled(agent: ActiveAgent) -> None:
    await look(agent)
    if agent.is_cancelled:
        raise AgentCancelled


async def take_messages(agent: ActiveAgent) -> bool:
    """Show an agent what it has been sent since it last looked."""
    await look(agent)
    if not agent.unread or agent.is_cancelled:
        return False
    path_of = agent.execution.equipment.files.upload_path
    new = [
        events.Messaged(
            await agent.on_input(sent.text),
            sent.number,
            agent.view.turn,
            [await agent.on_input(path_of(name)) for name in sent.files],
        )
        for sent in agent.unread
    ]
    texts = {message.number: message.text for message in new}
    await agent.journal.append(*new, write=partial(agent.record.steering.deliver, agent.id, texts))
    agent.unread = []
    return True


@asynccontextmanager
async def cut_short_at_cancel(agent: ActiveAgent) -> AsyncIterator[None]:
    """Raise AgentCancelled if the block outlasts the agent's cancel, as when a tool hangs."""

    def count_down() -> None:
        timeout.reschedule(asyncio.get_running_loop().time() + CANCEL_SECONDS)

    timeout = asyncio.timeout(None)
    try:
        async with timeout:
            with agent.execution.waiter.listening(agent.cancel_id, count_down):
                yield
    except TimeoutError:
        if not timeout.expired():
            raise
        raise AgentCancelled from None
