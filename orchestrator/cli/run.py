"""`jitney run`."""

import time
from dataclasses import replace
from typing import Any, cast

import click
from click.core import ParameterSource

from jitney.agents.agent import Agent, from_data
from jitney.agents.checks import PERMISSIONS
from jitney.agents.models.model import Model, ModelLike, as_model
from jitney.agents.settings import Compression
from jitney.memory_store.run.record import RunState
from jitney.orchestrator.cli import flags
from jitney.orchestrator.cli.outcome import attend
from jitney.orchestrator.cli.terminal import say
from jitney.orchestrator.options import Options, new_id, new_run
from jitney.orchestrator.runtime import open_host

agent_flags = flags.together(
    flags.model,
    click.option("--sub-model", metavar="PROVIDER:NAME", help="The model of the sub-agents."),
    click.option("--summary-model", metavar="PROVIDER:NAME", help="The model that summarises."),
    click.option(
        "--context-budget",
        type=int,
        default=Compression.context_budget,
        show_default=True,
        metavar="TOKENS",
        help="The most that a request may hold.",
    ),
    click.option("--preload", multiple=True, metavar="FILE", help="Pin this file in every agent."),
    click.option("--skills", multiple=True, metavar="DIR", help="A folder of skills."),
    click.option(
        "--mcp", metavar="FILE", help="Use the tools of the mcpServers in this JSON file."
    ),
    click.option(
        "--approve",
        multiple=True,
        metavar="TOOL",
        help="Have this tool, or glob, wait for approval.",
    ),
)
access_flags = flags.together(
    click.option(
        "--dir", default=".", metavar="DIR", help="A folder, or a bucket's URL.  [default: .]"
    ),
    click.option(
        "--allow", multiple=True, type=click.Choice(PERMISSIONS), help="Each is off by default."
    ),
    click.option(
        "--allow-host",
        "allow_hosts",
        multiple=True,
        metavar="HOST",
        help="Let agents read its URLs.",
    ),
    click.option("--memory", metavar="NAME", help="Keep /memories in this namespace."),
    flags.tenant,
)


def agent_from(given: dict[str, Any], stored: Model | None = None) -> Agent:
    """Take the `agent_flags` out of `given`. `stored` is the model of a run that resumes."""
    name = given.pop("model")
    settings = {flag: given.pop(flag) for flag in ("base_url", "price", "effort")}
    if stored:
        model = replace(stored, **{k: v for k, v in settings.items() if v is not None})
    elif given.get("temporal") and not (name or any(settings.values())):
        model = None  # workers elsewhere may have a key that we lack
    else:
        model = flags.chosen_model(name, *settings.values())

    return Agent(
        model=model,
        sub_model=flags.beside(model, given.pop("sub_model")),
        compression=Compression(
            context_budget=given.pop("context_budget"),
            summary_model=flags.beside(model, given.pop("summary_model")),
        ),
        **{flag: given.pop(flag) for flag in ("preload", "skills", "mcp", "approve")},
    )


@click.command()
@click.argument("task")
@click.option("--id", metavar="ID", help="The same id resumes the run, or prints its answer.")
@access_flags
@agent_flags
@flags.caps
@click.option(
    "--reuse",
    metavar="[ID]",
    is_flag=False,
    flag_value="",
    callback=lambda _, __, id: True if id == "" else id,
    help="Keep that run's findings where nothing has changed.  [with no ID: the latest]",
)
@flags.embeddings
@flags.store
@flags.temporal
@flags.as_json
def run(
    task: str, id: str | None, store: str, embeddings: str | None, as_json: bool, **given: Any
) -> int:
    """Have an agent do TASK, and print its answer."""
    id = new_id() if id is None else id
    with open_host(store, embeddings=embeddings, temporal=given["temporal"]) as host:
        known, stored = host.store.find(id), None
        if known and given["tenant"] in (None, known.tenant):
            given |= _kept_flags(known)
            stored = _kept_model(known, given["model"])
        agent = agent_from(given, stored)
        del given["temporal"]
        new = new_run(agent, [task], cast(Options, given | {"id": id}))
        status = attend(host, id, host.run(agent, new), as_json, asking=agent)
    if known and known.status == "done":
        day = time.strftime("%Y-%m-%d %H:%M", time.localtime(known.updated))
        say(f"That is the stored answer, from {day}. To ask again, use a new --id.")
    return status


def _kept_model(run: RunState, name: str | None) -> Model | None:
    """Unless another is named, so that a run never changes model or server by omission."""
    model = from_data(run.spec.agent).model if run.spec.agent else None
    return as_model(model) if model and name in (None, _name(model)) else None


def _kept_flags(run: RunState) -> dict[str, Any]:
    """Those that are not given again."""
    kept = {**vars(run.spec.access), "reuse": run.spec.reuses_latest or run.spec.reuse}
    if run.spec.agent:
        agent = from_data(run.spec.agent)
        kept |= {flag: getattr(agent, flag) for flag in ("preload", "skills", "approve")}
        kept["context_budget"] = agent.compression.context_budget
        kept["sub_model"] = _name(agent.sub_model)
        kept["summary_model"] = _name(agent.compression.summary_model)
    source = click.get_current_context().get_parameter_source
    return {
        flag: value
        for flag, value in kept.items()
        if source(flag) is ParameterSource.DEFAULT and value is not None
    }


def _name(model: ModelLike | None) -> object:
    return model and as_model(model).source
