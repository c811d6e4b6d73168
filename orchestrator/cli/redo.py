"""`jitney retry`, `jitney fork` and `jitney replay`."""

from contextlib import ExitStack

import click
from click.core import ParameterSource

from jitney.errors import JitneyError, StoreError, UsageError
from jitney.graphs.workflows.context import Workflow
from jitney.memory_store.run.state import STATUSES
from jitney.orchestrator.cli import flags, terminal
from jitney.orchestrator.cli.control import continuing, of_a_run
from jitney.orchestrator.cli.worker import load
from jitney.orchestrator.handle import Run, find
from jitney.orchestrator.hosting.targets import by_name
from jitney.orchestrator.runtime import Runtime, open_host


@click.command()
@of_a_run
@click.argument("names", metavar="[NAME]...", nargs=-1)
@continuing
def retry(run: Run, names: tuple[str, ...]) -> None:
    """Do the named agents or keys again, or else the failed agents; then what depended on them."""
    run.retry(*names)


@click.command()
@click.argument("source", metavar="ID")
@click.option("--key", metavar="KEY", help="Copy all that came before this key of the workflow.")
@click.option("--turn", type=int, metavar="N", help="Copy all that came before this turn.")
@click.option("--agent", metavar="AGENT", help="Whose turn it is.  [default: the lead's]")
@click.option("--id", metavar="ID", help="Of the copy.  [default: a new one]")
@flags.store
@flags.temporal
@flags.as_json
def fork(
    source: str,
    key: str | None,
    turn: int | None,
    agent: str | None,
    id: str | None,
    store: str,
    temporal: str | None,
    as_json: bool,
) -> None:
    """Make a stopped copy of a run, up to a key or a turn, and print its id."""
    with open_host(store, temporal=temporal) as host:
        copy = find(host, source).fork(key=key, turn=turn, agent=agent, id=id)
    if as_json:
        return terminal.print_json({"id": copy.id, "status": "stopped", "source": source})
    click.echo(copy.id)
    terminal.say(f"To go on with it: jitney resume {copy.id}")


@click.command()
@click.argument("source", metavar="MODULE[:ATTRIBUTE]")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@flags.store
@flags.as_json
def replay(source: str, ids: tuple[str, ...], store: str, as_json: bool) -> int:
    """Check a module's workflows against the histories of all unfinished runs, or of those named.

    It does no work and writes nothing. ATTRIBUTE is as for `jitney worker`. The exit status is 1 if
    the code parts from a history.
    """
    module, attribute = load(source)
    has_runtime = isinstance(attribute, Runtime)
    store_source = click.get_current_context().get_parameter_source("store")
    if has_runtime and store_source is ParameterSource.COMMANDLINE:
        raise UsageError(f"{source} is a Runtime, with a store of its own. Leave out --store.")
    targets = by_name([module if has_runtime else attribute or module])
    workflows = {name: each for name, each in targets.items() if isinstance(each, Workflow)}
    if not workflows:
        raise UsageError(f"{source} has no workflow. Name the module that a worker serves.")
    with ExitStack() as stack:
        runtime = stack.enter_context(attribute if has_runtime else Runtime(store))
        runtime._host.store.check_exists()  # in a mistyped store all would seem well
        results = [_replayed(runtime.get(id), workflows) for id in ids or _unfinished(runtime)]
    if as_json:
        terminal.print_json(results)
    else:
        _print(results)
    is_unknown = bool(ids) and any(each["result"] == "skipped" for each in results)
    has_parted = any(each["result"] == "parts" for each in results)
    return terminal.FAILED if has_parted or is_unknown else terminal.DONE


def _unfinished(runtime: Runtime) -> list[str]:
    store = runtime._host.store
    runs = (run for status in STATUSES if status != "done" for run in store.runs(status))
    return [run.id for run in runs if run.spec.is_workflow]


def _replayed(run: Run, workflows: dict[str, Workflow[..., object]]) -> dict[str, str]:
    if not (target := workflows.get(run.name)):
        why = f"Run {run.id} is of {run.name!r}, and the module has no such workflow."
        return {"id": run.id, "result": "skipped", "reason": why}
    try:
        run.replay(target)
    except StoreError:
        raise
    except JitneyError as error:
        return {"id": run.id, "result": "parts", "reason": str(error)}
    return {"id": run.id, "result": "agrees", "reason": ""}


def _print(results: list[dict[str, str]]) -> None:
    for each in results:
        if each["reason"]:
            terminal.print_text(each["reason"])
    replayed = [each for each in results if each["result"] != "skipped"]
    agreeing = sum(each["result"] == "agrees" for each in replayed)
    click.echo(f"{agreeing:,} of {len(replayed):,} runs replay as they were recorded.")
