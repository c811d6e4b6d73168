"""`jitney worker`."""

import importlib
import os
import sys
from contextlib import closing
from types import ModuleType
from typing import Any

import click
from click.core import ParameterSource

from jitney.errors import UsageError
from jitney.memory_store.store import Store
from jitney.orchestrator.cli import flags, terminal
from jitney.orchestrator.runtime import Runtime


@click.command()
@click.argument("source", metavar="[MODULE[:ATTRIBUTE]]", required=False)
@click.option(
    "--concurrency",
    type=int,
    metavar="N",
    help="Runs at a time; with Temporal, agents.  [default: 4; with Temporal, 16]",
)
@click.option("--until-idle", is_flag=True, help="Exit when no run is left to take.")
@flags.store
@flags.temporal
def worker(
    source: str | None, concurrency: int | None, until_idle: bool, store: str, temporal: str | None
) -> None:
    """Serve the runs of a module's agents and workflows, and of the built-in agent.

    ATTRIBUTE is the module's Runtime, for its store and factory, or else the agent, workflow or
    list of them to serve. SIGTERM drains.
    """
    module, attribute = load(source)
    if isinstance(attribute, Runtime):
        if (
            temporal
            or click.get_current_context().get_parameter_source("store")
            is ParameterSource.COMMANDLINE
        ):
            raise UsageError(
                f"{source} is a Runtime, with a store of its own. Leave out --store and --temporal."
            )
        runtime = attribute
        served = module
    else:
        runtime = Runtime(store, temporal=temporal)
        served = attribute or module or []
        if until_idle:  # in a mistyped store it would seem to have done all the work
            with closing(Store(store)) as named:
                named.check_exists()
        if module:
            _warn_of_unused_runtime(module)
    with runtime:
        runtime.work(served, concurrency=concurrency, until_idle=until_idle)


def _warn_of_unused_runtime(module: ModuleType) -> None:
    """Without it the worker cannot serve the runs that need that one's hooks or deps."""
    for name, value in vars(module).items():
        if isinstance(value, Runtime):
            terminal.say(
                f"This worker does not use the Runtime {name!r}, so it lacks that one's store, "
                f"model, hooks and deps. To use it: jitney worker {module.__name__}:{name}"
            )


def load(source: str | None) -> tuple[Any, Any]:
    if source is None:
        return None, None
    name, _, attribute = source.partition(":")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(name.removesuffix(".py").replace("/", "."))
        return module, getattr(module, attribute) if attribute else None
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UsageError(
            f"Cannot load {source}: {error}. Name a module that imports from here."
        ) from error
