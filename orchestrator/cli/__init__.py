"""The command line. Answers go to stdout, and all else to stderr."""

import sys
from importlib import import_module

import click

from jitney.errors import JitneyError, StoreError, UsageError
from jitney.log import log_traceback
from jitney.orchestrator.cli import collector
from jitney.orchestrator.cli.terminal import FAILED, STOPPED, WRONG_CALL, say
from jitney.orchestrator.control import RunBusy

_MODULES = {
    "run": ["run"],
    "inspect": ["runs", "show", "transcript", "events", "files"],
    "control": [
        "wait",
        "send",
        "approve",
        "reject",
        "reply",
        "signal",
        "cancel",
        "resume",
        "delete",
    ],
    "redo": ["retry", "fork", "replay"],
    "worker": ["worker"],
    "schedules": ["schedule", "schedules", "unschedule"],
    "search": ["search"],
    "report": ["report"],
    "console": ["console"],
    "check": ["check"],
    "diff": ["diff", "apply", "rollback"],
    "move": ["export", "import", "prune"],
    "tenants": ["budget", "purge"],
    "eval": ["eval"],
    "mcp": ["mcp"],
    "prepare": ["prepare"],
}
_COMMANDS = {command: module for module, commands in _MODULES.items() for command in commands}


class _Commands(click.Group):
    """A group that loads only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        members = vars(import_module(f"{__name__}.{_COMMANDS[name]}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == name)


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
