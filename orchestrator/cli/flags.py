"""Flags that several commands share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import click

from jitney.agents.models.model import DEFAULT_MODEL, Model, ModelLike, as_model
from jitney.agents.models.prices import Price
from jitney.errors import UsageError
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
model = together(
    click.option(
        "--model",
        metavar="PROVIDER:NAME",
        help=f"With no key, use offline, which only quotes.  [default: {DEFAULT_MODEL}]",
    ),
    click.option("--base-url", metavar="URL", help="The server of the model."),
    click.option("--key-env", metavar="NAME", help="The variable that holds that server's key."),
    click.option(
        "--price",
        metavar="IN,OUT[,READ,WRITE]",
        callback=lambda _, __, text: _price(text),
        help="Of the model, in dollars per million tokens.",
    ),
    click.option(
        "--effort", metavar="LEVEL", help="How hard the model works: low, medium, high..."
    ),
    click.option(
        "--batch/--no-batch", default=None, help="Send its calls in batches: half price, but slow."
    ),
)


def chosen_model(name: str | None, settings: dict[str, Any]) -> Model:
    return Model(DEFAULT_MODEL if name is None else name, **settings)


def beside(model: ModelLike | None, name: str | None) -> ModelLike | None:
    """Another model of the same provider is on the same server, with settings of its own."""
    if not (model and name):
        return name
    ours = as_model(model)
    if name.partition(":")[0] != str(ours.source).partition(":")[0]:
        return name
    return (
        ours
        if name == ours.source
        else replace(ours, source=name, price=None, effort=None, extra=None)
    )


def _price(text: str | None) -> Price | None:
    try:
        return None if text is None else Price(*map(float, text.split(",")))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"--price takes dollars per million tokens, as in 2,10, not {text!r}."
        ) from error
