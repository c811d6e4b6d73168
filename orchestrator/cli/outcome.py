"""Seeing a run as far as it goes, and telling how it stands."""

import json
from collections.abc import Coroutine
from dataclasses import asdict
from typing import Any

from jitney.errors import StoreError
from jitney.graphs.agent.finding import tally
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.first_answer import with_first_answer
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.cli import terminal
from jitney.orchestrator.cli.asking import ask_at_terminal
from jitney.orchestrator.cli.progress import showing_progress
from jitney.orchestrator.cli.standing import brief, command, headline, next_steps
from jitney.orchestrator.handle import Run, find
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.options import Target
from jitney.orchestrator.sync import run_sync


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
    terminal.say(headline(host.store, state))
    members = host.store.record(id).agents.all()
    if citations := Run(host, id, first=first).citations:
        terminal.say(f"{tally(citations)}.")
    kept = ["reused" in member.result for member in members if member.id != LEAD]
    if kept and state.spec.reuse:
        terminal.say(f"{sum(kept)} of {len(kept)} findings reused.")
    if state.spec.terms.draft and host.store.record(id).drafts.of(LEAD).state.changes:
        terminal.say(f"Its changes are in a draft. To see them: {command(host.store, 'diff', id)}")
        terminal.say(f"To make them: {command(host.store, 'apply', id)}")
    for line in next_steps(host.store, state):
        terminal.say(line)
    return {"done": terminal.DONE, "failed": terminal.FAILED}.get(state.status, terminal.STOPPED)


def describe(host: Host, state: RunState) -> dict[str, Any]:
    """The fields of a Run, by the same names. A finding's text is left to its file."""
    run = find(host, state.id)
    return brief(host.store, state) | {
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
