"""The command line. Answers go to stdout, and all else to stderr."""

import sys
from importlib import import_module

import click

from jitney.errors import JitneyError, RunBusy, StoreError, UsageError
from jitney.log import log_traceback
from jitney.orchestrator.cli import collector
from jitney.orchestrator.cli.terminal import FAILED, STOPPED, WRONG_CALL, say

_SECTIONS = {
    "Start runs": [
        ("run", "run", "Have an agent do a task."),
        ("worker", "worker", "Serve the runs of a module."),
        ("schedule", "schedules", "Start a run at each time of a cron line."),
        ("schedules", "schedules", "List the schedules."),
        ("unschedule", "schedules", "Remove a schedule."),
        ("mcp", "mcp", "Serve explorations to an MCP client."),
        ("eval", "eval", "Measure accuracy and cost on your questions."),
    ],
    "See runs": [
        ("runs", "show", "List runs, newest first."),
        ("show", "show", "Show a run's status, agents, costs and answer."),
        ("wait", "control", "Wait for a run, and print its answer."),
        ("transcript", "inspect", "Print an agent's messages."),
        ("events", "inspect", "Print a run's events, and follow them."),
        ("files", "inspect", "Save what a run wrote under /outputs."),
        ("report", "report", "Write a run's report, as one HTML page."),
        ("console", "console", "Serve a live page for the store's runs."),
        ("check", "check", "List the findings whose evidence has changed."),
    ],
    "Steer a run": [
        ("send", "control", "Tell an agent something."),
        ("approve", "control", "Approve what a run waits for."),
        ("reject", "control", "Reject what a run waits for."),
        ("reply", "control", "Answer a run's question."),
        ("signal", "control", "Send a workflow a signal."),
        ("cancel", "control", "Stop a run or one of its agents."),
        ("resume", "control", "Go on with a run that has stopped."),
        ("retry", "redo", "Do agents or keys again."),
        ("fork", "redo", "Copy a run, up to a key or a turn."),
        ("replay", "redo", "Check new code against unfinished runs."),
    ],
    "Work with files": [
        ("diff", "diff", "Show what a run changed."),
        ("apply", "diff", "Merge a run's draft into the workspace."),
        ("rollback", "diff", "Undo what a run changed."),
        ("search", "search", "Rank a folder's passages for a query."),
    ],
    "Look after a store": [
        ("export", "move", "Write a run as plain files."),
        ("import", "move", "Take an exported run in."),
        ("delete", "control", "Delete a run."),
        ("prune", "move", "Delete old runs that have ended."),
        ("budget", "tenants", "Show or set a tenant's budget."),
        ("purge", "tenants", "Erase a tenant's data."),
        ("prepare", "prepare", "Build the python tool's interpreter ahead of time."),
    ],
}
"""Each command's name, module and gist. The list in --help needs none of the modules."""
_COMMANDS = {name: module for commands in _SECTIONS.values() for name, module, _ in commands}


class _Commands(click.Group):
    """A group that loads only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        members = vars(import_module(f"{__name__}.{_COMMANDS[name]}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), gist) for name, _, gist in commands])


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="jitney")
def jitney() -> None:
    """Long multi-agent tasks that resume after a crash.

    Exit status: 0 done, 1 failed, 2 wrong call, 3 stopped and resumable.
    """


def main() -> None:
    collector.tune()
    try:
        sys.exit(jitney(standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(WRONG_CALL)
    except click.ClickException as error:
        message = error.format_message()
        hint = " Put a text of several words in quotes." if "extra argument" in message else ""
        say(f"jitney: {message}{'' if message[-1] in '.?' else '.'}{hint} See --help.")
        sys.exit(WRONG_CALL)
    except click.Abort:
        sys.exit(STOPPED)
    except Exception as error:
        log_traceback()
        is_ours = isinstance(error, JitneyError)
        say(f"jitney: {error}" if is_ours else f"jitney: {error!r}. --verbose shows the traceback.")
        is_resumable = isinstance(error, StoreError | RunBusy)
        sys.exit(
            WRONG_CALL if isinstance(error, UsageError) else STOPPED if is_resumable else FAILED
        )
