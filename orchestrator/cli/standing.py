"""How a run stands, and the commands with which it goes on.

`jitney show` must start quickly, so the engine is imported only for a run that has stopped.
"""

import json
import shlex
from collections.abc import Iterator
from typing import Any

import click

from jitney.memory_store.dollars import dollars
from jitney.memory_store.location import DEFAULT_STORE, without_password
from jitney.memory_store.run.batches import unconfirmed_cost
from jitney.memory_store.run.family_approvals import waiting_in_family
from jitney.memory_store.run.state import RunState
from jitney.memory_store.run.waits import Approval
from jitney.memory_store.store import Store
from jitney.orchestrator.showing import arguments_of


def headline(store: Store, state: RunState) -> str:
    unknown = unconfirmed_cost(store.db, state)
    unconfirmed = f", and up to {dollars(unknown)} unconfirmed" if unknown else ""
    line = f"Run {state.id}: {state.status}, {dollars(state.cost)}{unconfirmed}."
    return f"{line} {state.reason}" if state.reason else line


def next_steps(store: Store, state: RunState) -> list[str]:
    steps = _ways_on(store, state)
    if count := len(store.record(state.id).outputs.listing()):
        files = command(store, "files", state.id, may_dispatch=False)
        steps.append(f"To save its {count:,} file{'s' * (count > 1)}: {files}")
    return steps


def _ways_on(store: Store, state: RunState) -> list[str]:
    if state.status == "waiting":
        return [*_ways_to_answer(store, state.id)]
    if state.status == "done":
        findings = store.record(state.id).findings
        paths = [row["path"] for row in findings.listing()]
        findings.restore_copies(paths)
        return [f"Findings: {findings.mirror}"] if findings.mirror and paths else []
    is_dead = state.status == "running" and store.is_abandoned(state.id)
    if state.status == "running" and not is_dead:
        return [f"To follow it: {command(store, 'wait', state.id)}"]
    from jitney.graphs.model_calls.caps import resumption
    from jitney.orchestrator.options import INLINE

    way_on = resumption(store.record(state.id))
    id = way_on.id
    caps = way_on.flags
    steps = ["Its process has died."] if is_dead else []
    if state.status == "failed" or _needs_no_code(store, state):
        verb = "retry" if state.status == "failed" else "resume"
        return [*steps, f"To go on: {command(store, verb, id, *caps)}"]
    if click.get_current_context().info_name == "run" and id == state.id:
        return [f"To go on, give the same command with {shlex.join(['--id', state.id, *caps])}"]
    steps.append("It needs your code: start the same id from your program again.")
    if state.name != INLINE:
        resume = command(store, "resume", id, *caps)
        queue = "" if is_dead or state.status == "queued" else f"{resume}, and "
        steps.append(f"Or: {queue}{command(store, 'worker', 'MODULE')}")
    return steps


def _needs_no_code(store: Store, state: RunState) -> bool:
    from jitney.orchestrator.cli.built_in import built_in_target
    from jitney.orchestrator.runtime import open_host

    temporal = click.get_current_context().params.get("temporal")
    with open_host(store.location, temporal=temporal) as host:
        return bool(built_in_target(host, state))


def _ways_to_answer(store: Store, id: str) -> Iterator[str]:
    record = store.record(id)
    for asked in waiting_in_family(record.scope):
        words = ["reply", id, asked.id, "TEXT"] if asked.is_question else ["approve", id, asked.id]
        yield f"{as_text(asked)}\n  {command(store, *words)}    (or reject)"
    for run in [
        id,
        *(each.id for each in record.children.descendants() if each.status == "waiting"),
    ]:
        for key in store.record(run).signals.awaited():
            yield f"  {command(store, 'signal', run, key, 'JSON')}"


def command(store: Store, *words: str, may_dispatch: bool = True) -> str:
    location = without_password(store.location)
    flags = [] if location == DEFAULT_STORE else ["--store", location]
    if may_dispatch and (address := click.get_current_context().params.get("temporal")):
        flags += ["--temporal", address]
    return shlex.join(["jitney", *words, *flags])


def brief(store: Store, state: RunState) -> dict[str, Any]:
    return {
        "id": state.id,
        "name": state.spec.target,
        "tenant": state.tenant,
        "arguments": arguments_of(state),
        "status": state.status,
        "reason": state.reason,
        "cost": state.cost,
        "unconfirmed_cost": unconfirmed_cost(store.db, state),
        "created": state.created,
        "updated": state.updated,
    }


def as_text(approval: Approval) -> str:
    if approval.diff:
        return f"{approval.question}\n{approval.diff.rstrip()}"
    has_call = approval.tool and not approval.is_question
    return f"{approval.question} {json.dumps(approval.arguments) if has_call else ''}".rstrip()
