"""What anyone may do to a run, from any process. These functions block."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from jitney.agents.blocks import Json
from jitney.agents.files.uploads import Upload, check_all_fit, checked_uploads
from jitney.agents.tools.arguments import checked
from jitney.errors import RunBusy, ToolError, UsageError
from jitney.memory_store.codec import encode
from jitney.memory_store.run.agent_names import agent_named
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.batches import with_open_batches
from jitney.memory_store.run.children import StoredChildren
from jitney.memory_store.run.first_answer import keep_first_answer
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import CANCELLED
from jitney.memory_store.run.steering import MAX_MESSAGE_BYTES
from jitney.memory_store.run.waits import Decision
from jitney.memory_store.store import Store
from jitney.orchestrator.left_batches import cancel_batches_now
from jitney.orchestrator.outside_values import stored_json

MAX_KEY_CHARACTERS = 10_000


def send(
    record: Record, text: str, agent: str | None = None, files: Mapping[str, Upload] | None = None
) -> int:
    """Send an agent a message, by default the lead, and give its number."""
    agent = LEAD if agent is None else agent
    if agent == LEAD and record.state().spec.is_workflow:
        raise UsageError(
            f"Run {record.id} is a workflow, which has no lead to send to. Name one of its "
            "agents, or use a signal."
        )
    uploads = {} if files is None else checked_uploads(files)
    if not isinstance(text, str) or not (text.strip() or uploads):
        raise UsageError("The message is empty. Say what the agent should know.")
    if len(encode(text)) > MAX_MESSAGE_BYTES:
        raise UsageError("A message is pinned, so it may take up to 50 KB. Put the rest in a file.")
    with record.scope.write_durably():
        if uploads:
            sizes = {row["path"]: row["size"] for row in record.uploads.listing()}
            check_all_fit(sizes | {name: len(data) for name, data in uploads.items()})
        if agent == LEAD:
            keep_first_answer(record)
        else:
            agent = agent_named(record.agents, agent).id
        return record.steering.send(text, agent, uploads)


def decide(record: Record, approval: str, decision: Decision) -> None:
    def check_edit(request: Json) -> None:
        if request.get("is_question") and decision.approved:
            raise UsageError(f"{approval} is a question. Answer it with reply, or reject it.")
        if "diff" in request and "schema" not in request and decision.edit is not None:
            raise UsageError(f"{approval} is of changes to files. Approve or reject them whole.")
        if request.get("schema") and decision.edit is not None:
            if not isinstance(decision.edit, dict):
                raise ToolError("It takes the call's new arguments, as a JSON object.")
            checked(decision.edit, request["schema"])

    if not isinstance(decision.reason, str):
        raise UsageError(f"A reason is text, not {type(decision.reason).__name__}.")
    if len(encode(decision.reason)) > MAX_MESSAGE_BYTES:
        raise UsageError("A reason may take up to 50 KB. Put the rest in a file.")
    decision = replace(decision, edit=stored_json(decision.edit, "An edit"))
    try:
        record.inbox.decide(approval, decision, check_edit)
    except ToolError as error:
        raise UsageError(f"The edit does not fit the tool. {error}") from error


def reply(record: Record, question: str, value: object) -> None:
    """An agent's question takes text. That of a graph takes any JSON."""

    def check(request: Json) -> None:
        if not request.get("is_question"):
            raise UsageError(f"{question} is an approval, not a question. Approve or reject it.")
        if request.get("tool") and not (isinstance(value, str) and value.strip()):
            raise UsageError(f"An agent asked this, so reply with some text, not {value!r:.60}.")

    record.inbox.decide(question, Decision(True, stored_json(value, "A reply")), check)


def signal(record: Record, key: str, value: object) -> None:
    if not record.state().spec.is_workflow:
        raise UsageError(f"Run {record.id} is an agent's, which takes no signals. Use send.")
    if not isinstance(key, str) or not key.strip():
        raise UsageError(f"A signal's key is text, such as 'signed', not {key!r:.60}.")
    if len(key) > MAX_KEY_CHARACTERS:
        raise UsageError(
            f"A signal's key may have up to {MAX_KEY_CHARACTERS:,} characters. Shorten it."
        )
    record.inbox.signal(key, stored_json(value, "A signal's value"))


def cancel(store: Store, id: str, agent: str | None = None) -> None:
    """Cancel a run or one agent. With no lead a run cannot go on, so that stands for the run."""
    if agent is not None and (agent != LEAD or store.get(id).spec.is_workflow):
        record = store.record(id)
        return record.steering.cancel(agent_named(record.agents, agent).id)
    store.record(id).status.cancel()
    below = StoredChildren(store.record(id).scope).descendants()
    for each in [id, *(child.id for child in below)]:
        _cancel_if_abandoned(store, each)
    cancel_batches_now(store, id)


def _cancel_if_abandoned(store: Store, id: str) -> None:
    """If its owner has died, nobody else will see the request."""
    if store.record(id).state().status == "running" and store.is_abandoned(id):
        with suppress(RunBusy), owned(store, id) as record:
            if record.state().status == "running":
                record.status.settle("cancelled", CANCELLED)


def delete(store: Store, id: str) -> None:
    if with_open_batches(store.db, id) and store.is_abandoned(id):  # or they would go on, unseen
        cancel(store, id)
    with owned(store, id) as record:
        store.delete(record)


@contextmanager
def owned(store: Store, id: str) -> Iterator[Record]:
    """Hold a run that no process is working on."""
    # An owner records the run's end a moment before it lets go.
    insisting = Retrying(
        retry=retry_if_result(lambda lease: lease is None),
        wait=wait_fixed(0.02),
        stop=stop_after_delay(0 if store.record(id).state().status == "running" else 5),
        retry_error_callback=lambda _: None,
    )
    if not (lease := insisting(store.leases.acquire, id)):
        raise RunBusy(f"A live process holds run {id}. Wait for it, or cancel it first.")
    try:
        store.get(id)  # its last owner may have deleted it
        yield store.record(id, lease)
    finally:
        store.leases.release(lease)
