"""Putting a run's approvals and questions to the person at the terminal."""

import sys

import click

from jitney.errors import UsageError
from jitney.memory_store.run.waits import Approval
from jitney.orchestrator.cli.standing import as_text
from jitney.orchestrator.cli.terminal import say
from jitney.orchestrator.handle import Run


def ask_at_terminal(run: Run) -> bool:
    """True if all that the run waited for has been answered. Ctrl-C or Ctrl-D leaves the rest."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() and run.status == "waiting"):
        return False
    approvals = run.approvals
    for approval in approvals:
        say(as_text(approval))
        try:
            _answer(run, approval)
        except click.Abort:
            say("")
            return False
        except UsageError as error:  # somebody else may have been quicker
            say(str(error))
    return bool(approvals)


def _answer(run: Run, approval: Approval) -> None:
    if approval.is_question:
        run.reply(approval.id, click.prompt("Your reply", err=True))
    elif click.confirm("Approve", default=None, err=True):
        run.approve(approval.id)
    else:
        reason = click.prompt("Why not (optional)", default="", show_default=False, err=True)
        run.reject(approval.id, reason=reason)
