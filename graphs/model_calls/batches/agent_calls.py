"""An agent's side of a batched call: storing its request, and later taking its answer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from uuid import uuid4

from jitney.agents.blocks import Json
from jitney.agents.models.protocol import ModelError, Reply, Request
from jitney.errors import StoreError
from jitney.graphs.execution import Execution
from jitney.graphs.faults import AgentError
from jitney.graphs.model_calls.admission import Patience, shortest_reply
from jitney.graphs.model_calls.batches import answers, models
from jitney.graphs.model_calls.batches.gathering import MOST_CALLS
from jitney.graphs.model_calls.call import ModelCall
from jitney.graphs.model_calls.caps import check_unpriced
from jitney.graphs.model_calls.payment import HOW_TO_PRICE
from jitney.memory_store.codec import digest
from jitney.memory_store.run.batched_calls import BatchedCall
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.run.record import Record


class BatchAnswer(NamedTuple):
    """What a batch answered to a call. A reply has been paid for."""

    call: BatchedCall
    outcome: Reply | ModelError

    def is_for(self, call: ModelCall) -> bool:
        return (self.call.seq, self.call.step) == (call.journal.cursor, call.step)


def stored_answers(record: Record, agent: str, seq: int) -> Sequence[BatchAnswer] | None:
    """For an agent whose journal has this length. None while it waits for one. It blocks."""
    stored = record.batched_calls.of_agent(agent, seq)
    if any(call.is_out for call, _ in stored):
        return None
    return [BatchAnswer(call, answers.revived(answer)) for call, answer in stored]


async def store_call(execution: Execution, call: ModelCall, patience: Patience) -> None:
    """Queue a call for the next batch. Nothing is reserved until that is sent."""
    record = execution.record
    endpoint = call.endpoint
    model = endpoint.batches
    assert model
    execution.raise_if_draining()
    if not endpoint.listing:
        await record.off_loop(check_unpriced, execution, endpoint.name, HOW_TO_PRICE)
    request = _without_message_marks(call.request)
    row = BatchedCall(
        id=uuid4().hex[:16],
        agent=request.agent,
        seq=call.journal.cursor,
        purpose=call.purpose,
        step=call.step,
        model=model.key,
        kind=digest([model.key, request.system, request.tools]),
        prompt=call.most_tokens,
        max_tokens=request.max_tokens,
        most_attempts=patience.attempts,
        room=MOST_CALLS,
    )
    data = {"request": vars(request), "model": model.identity, "shortest": shortest_reply(call)}
    models.keep_at_hand(record.id, model)
    execution.waiter.batched[row.agent] = row.id  # first, as the answer could overtake the write
    try:
        await record.off_loop(record.batched_calls.add, row, data)
    except BaseException:
        execution.waiter.hear_answers({row.agent: row.id})
        raise
    execution.gathering.add()


async def keep_reply(record: Record, call: ModelCall, reply: Reply, max_tokens: int) -> None:
    """Move a reply into the journal. One that adds nothing to it stays, to be found again."""

    def write(events: list[NewEvent]) -> None:
        record.take_reply(call.request.agent, [*kept.streamed, *events], kept.progress)

    try:
        kept = await call.keep(reply, max_tokens)
        if kept.events:
            await call.journal.append(*kept.events, write=write)
    except StoreError:
        raise
    except Exception as error:
        raise AgentError from error


def _without_message_marks(request: Request) -> Request:
    """The agent's next batch would come too late to read its messages from the cache."""

    def unmarked(message: Json) -> Json:
        blocks = message["content"]
        plain = [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks]
        return message | {"content": plain}

    return replace(request, messages=[*map(unmarked, request.messages)])
