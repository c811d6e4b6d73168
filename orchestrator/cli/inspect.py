"""The commands that print a run's events and messages, and save its files."""

import json
from pathlib import Path

import click

from jitney.orchestrator.cli import flags
from jitney.orchestrator.cli.terminal import one_line, print_json, print_text, say
from jitney.orchestrator.handle import find
from jitney.orchestrator.outputs import save
from jitney.orchestrator.runtime import open_host


@click.command()
@click.argument("id")
@click.option(
    "--after", type=click.IntRange(0, 2**62), default=0, metavar="CURSOR", help="Go on from here."
)
@flags.store
@flags.as_json
def events(id: str, after: int, store: str, as_json: bool) -> None:
    """Print a run's events, and follow them while it is active."""
    with open_host(store) as host:
        for event in find(host, id).events(after):
            if as_json:
                print_json(event)
            else:
                data = json.dumps(event.data, ensure_ascii=False)
                print_text(one_line(f"{event.cursor} {event.agent} {event.kind} {data}", 200))


@click.command()
@click.argument("id")
@click.option("--agent", metavar="AGENT", help="[default: the lead]")
@flags.store
@flags.as_json
def transcript(id: str, agent: str | None, store: str, as_json: bool) -> None:
    """Print an agent's messages."""
    with open_host(store) as host:
        messages = find(host, id).transcript(agent)
    if as_json:
        return print_json(messages)
    for message in messages:
        if text := _both_ends(message.text) if message.role == "tool" else message.text:
            print_text(f"{message.role}: {text}")
        for path in message.files:
            print_text(f"file: {path}")
        for call in message.calls:
            arguments = json.dumps(call["arguments"], ensure_ascii=False)
            print_text(one_line(f"call: {call['tool']} {arguments}", 200))


def _both_ends(result: str) -> str:
    """A tool's result on one line. The end of a command's output is where its error is."""
    line = " ".join(result.split())
    return line if len(line) <= 200 else f"{line[:80]} … {line[-117:]}"


@click.command()
@click.argument("id")
@click.option("--out", metavar="DIR", help="No file in it is replaced.  [default: ./ID-files]")
@flags.store
@flags.as_json
def files(id: str, out: str | None, store: str, as_json: bool) -> None:
    """Save the files that a run's agents wrote under /outputs."""
    with open_host(store) as host:
        saved = save(find(host, id).files, Path(out or f"{id}-files").expanduser())
    if as_json:
        print_json(saved)
    elif saved:
        print_text("\n".join(map(str, saved)))
    else:
        say(f"Run {id} has written no files.")
