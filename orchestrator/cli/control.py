"""The methods of a run's handle, as commands."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import click

from jitney.errors import UsageError
from jitney.memory_store.run.agents import LEAD
from jitney.orchestrator.cli import flags, terminal
from jitney.orchestrator.cli.built_in import built_in_target
from jitney.orchestrator.cli.outcome import attend, tell
from jitney.orchestrator.handle import AsyncRun, Run, find
from jitney.orchestrator.runtime import open_host

of_a_run = flags.together(click.argument("id"), flags.store, flags.temporal, flags.as_json)


def continuing(verb: Callable[..., object]) -> Callable[..., int]:
    """After the verb, go on with the run here if it needs no code and nobody else is at it."""

    @wraps(verb)
    def command(id: str, store: str, temporal: str | None, as_json: bool, **given: Any) -> int:
        with open_host(store, temporal=temporal) as host:
            verb(find(host, id), **given)
            state = host.store.get(id)
            is_free = state.status == "queued" or (
                state.status == "running" and host.store.is_abandoned(id)
            )
            if is_free and (target := built_in_target(host, state)):
                return attend(host, id, host.finish(id, target), as_json)
            status = tell(host, id, as_json)
            return terminal.DONE if state.status in ("queued", "running") else status

    return command


@click.command()
@of_a_run
@click.option("--timeout", type=float, metavar="SECONDS", help="Give up, with exit status 3.")
def wait(id: str, store: str, temporal: str | None, as_json: bool, timeout: float | None) -> int:
    """Wait for a run, and print its answer."""

    async def waiting() -> None:
        try:
            await AsyncRun(host, id).wait(timeout)
        except TimeoutError as error:
            terminal.say(str(error))

    with open_host(store, temporal=temporal) as host:
        return attend(host, id, waiting(), as_json)


@click.command()
@of_a_run
@click.argument("text")
@click.option("--agent", metavar="AGENT", help="Tell this agent, and not the lead.")
@click.option("--file", "files", multiple=True, metavar="FILE", help="Add it to the uploads.")
@continuing
def send(run: Run, text: str, agent: str | None, files: tuple[str, ...]) -> None:
    """Tell an agent something, or continue a run that has ended."""
    uploads = {path.name: path for path in (Path(file).expanduser() for file in files)}
    if len(uploads) < len(set(files)):
        raise UsageError("Two of the files have the same name. Rename one.")
    run.send(text, agent=agent, files=uploads)


@click.command()
@of_a_run
@click.argument("approval")
@click.option("--edit", metavar="JSON", help="The call's new arguments, or ctx.approve's result.")
@continuing
def approve(run: Run, approval: str, edit: str | None) -> None:
    """Approve what a run waits for."""
    run.approve(approval, edit=_parsed(edit, "--edit"))


@click.command()
@of_a_run
@click.argument("approval")
@click.option("--reason", default="", metavar="TEXT", help="What the agent is told.")
@continuing
def reject(run: Run, approval: str, reason: str) -> None:
    """Reject what a run waits for."""
    run.reject(approval, reason=reason)


@click.command()
@of_a_run
@click.argument("question")
@click.argument("text", required=False)
@click.option("--value", metavar="JSON", help="In place of TEXT, for a graph's interrupt.")
@continuing
def reply(run: Run, question: str, text: str | None, value: str | None) -> None:
    """Answer a question that a run has asked."""
    if (text is None) == (value is None):
        raise UsageError("Give the reply as TEXT or as --value JSON, and not as both.")
    run.reply(question, _parsed(value, "--value") if text is None else text)


@click.command()
@of_a_run
@click.argument("key")
@click.argument("value", required=False)
@continuing
def signal(run: Run, key: str, value: str | None) -> None:
    """Send a workflow a signal. VALUE is JSON, so a text needs its double quotes."""
    run.signal(key, _parsed(value, "VALUE"))
    if run.status == "waiting":  # else a mistyped key would look as if nothing had happened
        terminal.say(f"The signal {key!r} is stored, but the run waits for something else.")


@click.command()
@of_a_run
@flags.caps
@continuing
def resume(run: Run, **caps: Any) -> None:
    """Go on with a run that has stopped."""
    run.resume(**caps)


@click.command()
@of_a_run
@click.option("--agent", metavar="AGENT", help="End only this agent, and let the run go on.")
def cancel(id: str, agent: str | None, store: str, temporal: str | None, as_json: bool) -> int:
    """Stop a run or one of its agents, with the work kept."""
    if agent not in (None, LEAD):
        return continuing(_cancel_agent)(id, store, temporal, as_json, agent=agent)
    with open_host(store, temporal=temporal) as host:
        run = find(host, id).cancel(agent=agent)
        if run.status in ("done", "failed") and not as_json:
            terminal.say(f"Run {id} is {run.status}, so there is nothing to cancel.")
            return terminal.DONE
        with suppress(TimeoutError):
            run.wait(timeout=10)
        tell(host, id, as_json)
        return terminal.DONE


def _cancel_agent(run: Run, agent: str) -> None:
    ended = {member.id: member.status for member in run.agents if not member.activity}
    run.cancel(agent=agent)
    if agent in ended:
        terminal.say(f"{agent} has ended as {ended[agent]}, so there is nothing to cancel.")


@click.command()
@click.argument("id")
@flags.store
@flags.as_json
def delete(id: str, store: str, as_json: bool) -> None:
    """Delete a run and its findings."""
    with open_host(store) as host:
        find(host, id).delete()
    if as_json:
        terminal.print_json({"id": id, "status": "deleted"})


def _parsed(text: str | None, what: str) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"""{what} takes JSON, as in '"yes"' or '{{"n": 1}}': {error}."""
        ) from error
