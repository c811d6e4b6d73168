"""Flags that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from jitney.memory_store.location import DEFAULT_STORE
from jitney.orchestrator.cli.terminal import start_logging

F = TypeVar("F", bound=Callable[..., Any])


def together(*flags: Callable[[Any], Any]) -> Callable[[F], F]:
    def add(command: F) -> F:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return add


store = together(
    click.option(
        "--store",
        default=DEFAULT_STORE,
        envvar="JITNEY_STORE",
        metavar="STORE",
        help=f"A folder or a PostgreSQL URL.  [default: $JITNEY_STORE or {DEFAULT_STORE}]",
    ),
    click.option(
        "--verbose",
        is_flag=True,
        expose_value=False,
        callback=lambda _, __, verbose: start_logging(verbose),
        help="Log each turn, and show tracebacks.",
    ),
)
temporal = click.option(
    "--temporal", metavar="ADDRESS", help="Leave the work to workers, through Temporal."
)
tenant = click.option("--tenant", metavar="NAME", help="The customer whose runs these are.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
embeddings = click.option(
    "--embeddings", metavar="NAME", help="Search by meaning too, with this ONNX model."
)
caps = together(
    click.option(
        "--max-cost",
        type=float,
        metavar="DOLLARS",
        help="Stop before passing this.  [a new run: 10]",
    ),
    click.option(
        "--max-tokens", type=int, metavar="N", help="The same in tokens, for a model with no price."
    ),
    click.option(
        "--max-parallel", type=int, metavar="N", help="Model calls in flight.  [a new run: 8]"
    ),
    click.option("--deadline", type=float, metavar="SECONDS", help="Stop after this long."),
    click.option("--max-wait", type=float, metavar="SECONDS", help="Wait out a model's outage."),
)
