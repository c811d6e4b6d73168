"""`jitney console`."""

import secrets
import socket
from contextlib import suppress

import click

from jitney.errors import UsageError
from jitney.extras import require
from jitney.orchestrator.cli import flags, terminal


@click.command()
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="[default: any free one]")
@flags.store
@flags.temporal
def console(port: int, store: str, temporal: str | None) -> None:
    """Serve a live page for a store's runs, on this machine only, and print its address."""
    require("starlette", "web")
    uvicorn = require("uvicorn", "web")
    from jitney.orchestrator.runtime import open_host
    from jitney.orchestrator.serving.console.app import console_app

    token = secrets.token_urlsafe(24)
    with open_host(store, temporal=temporal) as host:
        host.store.check_exists()
        with _listening(port) as listener, suppress(KeyboardInterrupt):
            # The log of requests would hold the token.
            config = uvicorn.Config(
                console_app(host, token), log_level="warning", access_log=False, ws="none"
            )
            terminal.print_text(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/")
            terminal.say("Whoever has this address controls the store's runs. Ctrl-C stops it.")
            uvicorn.Server(config).run([listener])


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(f"Cannot listen on port {port}: {error}. Give another --port.") from error
