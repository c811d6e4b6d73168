"""`jitney run`."""

from dataclasses import replace
from typing import Any

import click

from jitney.agents.access import PERMISSIONS
from jitney.agents.agent import Agent, from_data
from jitney.agents.models.model import Model, as_model
from jitney.agents.settings import Compression
from jitney.orchestrator.cli import flags
from jitney.orchestrator.cli.outcome import attend
from jitney.orchestrator.options import new_id
from jitney.orchestrator.runtime import Runtime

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
        help="No request is larger.",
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
    click.option("--dir", default=".", metavar="DIR", help="The workspace.  [default: .]"),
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
)


def agent_from(given: dict[str, Any], so_far: Model | None = None) -> Agent:
    """Take the `agent_flags` out of `given`. Workers elsewhere may have a key that we lack."""
    name, base_url, price = (given.pop(flag) for flag in ("model", "base_url", "price"))
    is_settled = (so_far or given.get("temporal")) and not (name or base_url or price)
    model = so_far if is_settled else flags.chosen_model(name, base_url, price)

    def beside(other: str | None) -> Any:
        """Another model of the same provider is on the same server."""
        is_kin = model and other and other.partition(":")[0] == str(model.source).partition(":")[0]
        return replace(model, source=other, price=None) if model and other and is_kin else other

    return Agent(
        model=model,
        sub_model=beside(given.pop("sub_model")),
        compression=Compression(
            context_budget=given.pop("context_budget"),
            summary_model=beside(given.pop("summary_model")),
        ),
        **{flag: given.pop(flag) for flag in ("preload", "skills", "mcp", "approve")},
    )


@click.command()
@click.argument("task")
@click.option("--id", metavar="ID", help="The same id resumes the run, or prints its answer.")
@access_flags
@agent_flags
@flags.caps
@click.option("--reuse", metavar="ID", help="Keep that run's findings where nothing has changed.")
@flags.embeddings
@flags.store
@flags.temporal
@flags.as_json
def run(
    task: str, id: str | None, store: str, embeddings: str | None, as_json: bool, **given: Any
) -> int:
    """Have an agent do TASK, and print its answer."""
    id = new_id() if id is None else id
    with Runtime(store, embeddings=embeddings, temporal=given["temporal"]) as runtime:
        agent = agent_from(given, _model_so_far(runtime, id))
        del given["temporal"]
        return attend(runtime, id, runtime.arun(agent, task, id=id, **given), as_json)


def _model_so_far(runtime: Runtime, id: str) -> Model | None:
    """A run keeps its model, so that a shell with no key cannot finish it offline."""
    known = runtime._store.find(id)
    model = known and known.spec["agent"] and from_data(known.spec["agent"]).model
    return as_model(model) if model else None
