"""Seeing a run as far as it goes, and telling how it stands."""

import json
import shlex
from collections.abc import Coroutine, Iterator
from dataclasses import asdict
from typing import Any

import click

from jitney.agents.terms import Unserved
from jitney.errors import StoreError
from jitney.graphs.agent.finding import tally
from jitney.graphs.model_calls.caps import caps_to_go_on
from jitney.graphs.values import stored as values
from jitney.memory_store.db.database import Row
from jitney.memory_store.location import DEFAULT_STORE, without_password
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.family_approvals import waiting_in_family
from jitney.memory_store.run.first_answer import with_first_answer
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.cli import terminal
from jitney.orchestrator.cli.asking import as_text, ask_at_terminal
from jitney.orchestrator.cli.progress import showing_progress
from jitney.orchestrator.handle import Run, find
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.hosting.targets import target_of
from jitney.orchestrator.options import INLINE, Target
from jitney.orchestrator.sync import run_sync
from jitney.orchestrator.temporal.host import TemporalHost


def attend(
    host: Host,
    id: str,
    work: Coroutine[Any, Any, object],
    as_json: bool,
    asking: Target | None = None,
    first: Row | None = None,
) -> int:
    """Do `work` under a display of progress, then print the outcome. Returns the exit status.

    On a terminal, what the target `asking` waits for is put to the user, and it then goes on.
    `first` is an answer to print in place of the latest.
    """
    _show(host, id, work)
    while asking and not as_json and ask_at_terminal(find(host, id)):
        _show(host, id, host.finish(id, asking))
    return tell(host, id, as_json, first)


def _show(host: Host, id: str, work: Coroutine[Any, Any, object]) -> None:
    host.signals = signals = Signals("stopped")
    try:
        with signals.handled(), showing_progress(host.store, id):
            run_sync(work, instead="")
    except StoreError as error:
        raise StoreError(f"{error} Whatever run {id} has done is kept.") from error


def tell(host: Host, id: str, as_json: bool, first: Row | None = None) -> int:
    state = with_first_answer(host.store.get(id), first)
    if as_json:
        terminal.print_json(describe(host, state))
    elif state.status == "done":
        is_text = isinstance(state.answer, str)
        terminal.print_text(
            state.answer if is_text else json.dumps(state.answer, indent=2, ensure_ascii=False)
        )
    terminal.say(headline(state))
    members = host.store.record(id).agents.all()
    if citations := Run(host, id, first=first).citations:
        terminal.say(f"{tally(citations)}.")
    kept = ["reused" in member.result for member in members if member.id != LEAD]
    if kept and state.spec.reuse:
        terminal.say(f"{sum(kept)} of {len(kept)} findings reused.")
    if state.spec.terms.draft and host.store.record(id).drafts.of(LEAD).state.changes:
        terminal.say(f"Its changes are in a draft. To see them: {command(host, 'diff', id)}")
        terminal.say(f"To make them: {command(host, 'apply', id)}")
    for line in next_steps(host, state):
        terminal.say(line)
    return {"done": terminal.DONE, "failed": terminal.FAILED}.get(state.status, terminal.STOPPED)


def headline(state: RunState) -> str:
    unconfirmed = f", and up to ${state.unconfirmed:.2f} unconfirmed" if state.unconfirmed else ""
    line = f"Run {state.id}: {state.status}, ${state.cost:.2f}{unconfirmed}."
    return f"{line} {state.reason}" if state.reason else line


def next_steps(host: Host, state: RunState) -> list[str]:
    steps = _ways_on(host, state)
    if count := len(host.store.record(state.id).outputs.listing()):
        files = command(host, "files", state.id, may_dispatch=False)
        steps.append(f"To save its {count:,} file{'s' * (count > 1)}: {files}")
    return steps


def _ways_on(host: Host, state: RunState) -> list[str]:
    if state.status == "waiting":
        return [*_ways_to_answer(host, state.id)]
    if state.status == "done":
        findings = host.store.record(state.id).findings
        paths = [row["path"] for row in findings.listing()]
        findings.restore_copies(paths)
        return [f"Findings: {findings.mirror}"] if findings.mirror and paths else []
    is_dead = state.status == "running" and host.store.is_abandoned(state.id)
    if state.status == "running" and not is_dead:
        return [f"To follow it: {command(host, 'wait', state.id)}"]
    needed = caps_to_go_on(host.store.record(state.id)).items()
    caps = [word for name, cap in needed for word in (f"--{name.replace('_', '-')}", str(cap))]
    steps = ["Its process has died."] if is_dead else []
    if state.status == "failed" or built_in_target(host, state):
        verb = "retry" if state.status == "failed" else "resume"
        return [*steps, f"To go on: {command(host, verb, state.id, *caps)}"]
    if click.get_current_context().info_name == "run":
        return [f"To go on, give the same command with {shlex.join(['--id', state.id, *caps])}"]
    steps.append("It needs your code: start the same id from your program again.")
    if state.name != INLINE:
        resume = command(host, "resume", state.id, *caps)
        queue = "" if is_dead or state.status == "queued" else f"{resume}, and "
        steps.append(f"Or: {queue}{command(host, 'worker', 'MODULE')}")
    return steps


def built_in_target(host: Host, state: RunState) -> Target | None:
    """The run's agent, unless it needs code of the user's, such as a tool, hook or client."""
    target = target_of(state, {})
    if target is None or isinstance(host, TemporalHost):  # its workers have the code
        return target
    try:
        host.resources.defaults.honoured(target, state.spec)
    except Unserved:
        return None
    return target


def _ways_to_answer(host: Host, id: str) -> Iterator[str]:
    record = host.store.record(id)
    for asked in waiting_in_family(record.scope):
        words = ["reply", id, asked.id, "TEXT"] if asked.is_question else ["approve", id, asked.id]
        yield f"{as_text(asked)}\n  {command(host, *words)}    (or reject)"
    for run in [
        id,
        *(each.id for each in record.children.descendants() if each.status == "waiting"),
    ]:
        for key in host.store.record(run).signals.awaited():
            yield f"  {command(host, 'signal', run, key, 'JSON')}"


def command(host: Host, *words: str, may_dispatch: bool = True) -> str:
    store = without_password(host.store.location)
    flags = [] if store == DEFAULT_STORE else ["--store", store]
    if may_dispatch and (address := click.get_current_context().params.get("temporal")):
        flags += ["--temporal", address]
    return shlex.join(["jitney", *words, *flags])


def brief(state: RunState) -> dict[str, Any]:
    return {
        "id": state.id,
        "name": state.spec.target,
        "tenant": state.tenant,
        "arguments": [*map(values.as_json, state.spec.arguments)],
        "status": state.status,
        "reason": state.reason,
        "cost": state.cost,
        "unconfirmed_cost": state.unconfirmed,
        "created": state.created,
        "updated": state.updated,
    }


def describe(host: Host, state: RunState) -> dict[str, Any]:
    """The fields of a Run, by the same names. A finding's text is left to its file."""
    run = find(host, state.id)
    return brief(state) | {
        "answer": state.answer,
        "forecast": run.forecast,
        "usage": run.usage,
        "cost_by_agent": run.cost_by_agent,
        "findings": [
            {k: v for k, v in asdict(f).items() if k != "citations" and (k != "text" or not f.file)}
            for f in run.findings
        ],
        "citations": run.citations,
        "approvals": run.approvals,
    }
