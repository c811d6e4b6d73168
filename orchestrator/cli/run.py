"""`jitney run`."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import click
from click.core import ParameterSource

from jitney.agents.agent import Agent, from_data
from jitney.agents.checks import PERMISSIONS
from jitney.agents.models.model import ModelLike, as_model
from jitney.agents.settings import Compression
from jitney.agents.terms import Unserved, honoured
from jitney.errors import UsageError
from jitney.memory_store.run.first_answer import first_answer
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.cli import flags, model_flags
from jitney.orchestrator.cli.outcome import attend
from jitney.orchestrator.cli.terminal import say
from jitney.orchestrator.options import INLINE, Options, new_id, new_run
from jitney.orchestrator.runtime import open_host

_MODEL_SETTINGS = ("base_url", "key_env", "price", "effort", "batch")
_MODEL_FLAGS = ("model", "sub_model", "summary_model", *_MODEL_SETTINGS)
agent_flags = flags.together(
    model_flags.model,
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
    click.option("--draft", is_flag=True, help="Edit a private copy, for `diff` and `apply`."),
    click.option("--check", metavar="COMMAND", help="It must succeed before the agent is done."),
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


def agent_from(given: dict[str, Any], kept: Agent | None = None) -> Agent:
    """Take the `agent_flags` out of `given`. `kept` is the agent of a run that resumes."""
    name = given.pop("model")
    settings = {flag: value for flag in _MODEL_SETTINGS if (value := given.pop(flag)) is not None}
    if kept and kept.model and name in (None, _name(kept.model)):
        model = replace(as_model(kept.model), **settings)
    elif (kept or given.get("temporal")) and not (name or settings):
        model = None  # the run has its own, or workers elsewhere choose it
    else:
        model = model_flags.chosen_model(name, settings)

    def other_model(flag: str, kept_model: ModelLike | None) -> ModelLike | None:
        name = given.pop(flag)
        return kept_model if name in (None, _name(kept_model)) else model_flags.beside(model, name)

    base = kept or Agent()
    compression = replace(
        base.compression,
        context_budget=given.pop("context_budget"),
        summary_model=other_model("summary_model", base.compression.summary_model),
    )
    return replace(
        base,
        model=model,
        sub_model=other_model("sub_model", base.sub_model),
        compression=compression,
        **{
            flag: given.pop(flag)
            for flag in ("preload", "skills", "mcp", "approve", "draft", "check")
        },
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
        known = host.store.find(id)
        names_a_model = any(given[flag] is not None for flag in _MODEL_FLAGS)
        kept = first = None
        if known and given["tenant"] in (None, known.tenant):
            if known.name == INLINE and known.status != "done" and not given["mcp"]:
                raise UsageError(
                    f"Run {id} has tools that are not stored. Give --mcp again, or resume it "
                    "from the program that started it."
                )
            kept = _kept_agent(known)
            given |= _kept_flags(known, kept)
            if known.status == "done":
                first = first_answer(host.store.record(id))
        agent = agent_from(given, kept)
        del given["temporal"]
        new = new_run(agent, [task], cast(Options, given | {"id": id}))
        if names_a_model:
            new = new._replace(replaces="models")
        status = attend(host, id, host.run(agent, new), as_json, asking=agent, first=first)
    if known and known.status == "done":
        day = time.strftime("%Y-%m-%d %H:%M", time.localtime(known.updated))
        say(f"That is the stored answer, from {day}. To ask again, use a new --id.")
    return status


def _kept_agent(run: RunState) -> Agent:
    """As much of the run's agent as can be rebuilt without its code."""
    agent = from_data(run.spec.agent) if run.spec.agent else Agent()
    with suppress(Unserved):
        return honoured(agent, run.spec.terms)
    return agent


def _kept_flags(run: RunState, agent: Agent) -> dict[str, Any]:
    """Those that are not given again."""
    kept = {**vars(run.spec.access), "reuse": run.spec.reuses_latest or run.spec.reuse}
    kept |= {flag: getattr(agent, flag) for flag in ("preload", "skills", "draft", "check")}
    kept["approve"] = run.spec.agent and run.spec.agent["approve"]
    kept["context_budget"] = agent.compression.context_budget
    source = click.get_current_context().get_parameter_source
    return {
        flag: value
        for flag, value in kept.items()
        if source(flag) is ParameterSource.DEFAULT and value is not None
    }


def _name(model: ModelLike | None) -> object:
    return model and as_model(model).source
