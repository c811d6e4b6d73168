"""The flags that choose a model."""

from dataclasses import replace
from typing import Any

import click

from jitney.agents.models.model import DEFAULT_MODEL, Model, ModelLike, as_model
from jitney.agents.models.prices import Price
from jitney.errors import UsageError
from jitney.orchestrator.cli.flags import together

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
