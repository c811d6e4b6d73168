"""The command line. Answers go to stdout, and all else to stderr."""

import sys

import click

from jitney.agents.log import log_traceback
from jitney.memory_store.errors import JitneyError, StoreError, UsageError
from jitney.orchestrator.cli import control, inspect, run, search, worker
from jitney.orchestrator.cli.terminal import FAILED, STOPPED, WRONG_CALL, say
from jitney.orchestrator.verbs import RunBusy


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="jitney")
def jitney() -> None:
    """Long multi-agent tasks that resume after a crash.

    Exit status: 0 done, 1 failed, 2 wrong call, 3 stopped and resumable.
    """


for command in (
    run.run,
    inspect.runs,
    inspect.show,
    inspect.events,
    control.wait,
    control.send,
    control.approve,
    control.reject,
    control.cancel,
    control.resume,
    control.retry,
    control.delete,
    worker.worker,
    search.search,
):
    jitney.add_command(command)


def main() -> None:
    try:
        sys.exit(jitney(standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(WRONG_CALL)
    except click.ClickException as error:
        say(f"jitney: {error.format_message()} See --help.")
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
