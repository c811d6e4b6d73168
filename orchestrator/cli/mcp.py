"""`jitney mcp`."""

from typing import Any, cast

import click

from jitney.extras import require
from jitney.orchestrator.cli import flags
from jitney.orchestrator.cli.run import access_flags, agent_flags, agent_from
from jitney.orchestrator.options import Options
from jitney.orchestrator.runtime import open_host


@click.command("mcp")
@access_flags
@agent_flags
@flags.caps
@click.option(
    "--wait",
    type=click.FloatRange(0.1, 86_400),
    default=45,
    show_default=True,
    metavar="SECONDS",
    help="Then a call returns, and its run goes on.",
)
@flags.embeddings
@flags.store
def serve(wait: float, store: str, embeddings: str | None, **given: Any) -> None:
    """Serve explorations of the workspace to an MCP client, over stdio.

    The flags hold for each run, and the client cannot change them.
    """
    require("mcp", "mcp")
    from jitney.orchestrator.serving.mcp_server import Explorations, server_of

    agent = agent_from(given)
    with open_host(store, embeddings=embeddings) as host:
        server_of(Explorations(host, agent, cast(Options, given), wait)).run("stdio")
