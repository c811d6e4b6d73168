"""`jitney prepare`: the one-time build of the Python that programs run on."""

import click

from jitney.orchestrator.cli.terminal import print_text


@click.command()
def prepare() -> None:
    """Build the python tool's interpreter ahead of time.

    It prints the folder that holds it, which is under XDG_CACHE_HOME or ~/.cache.
    """
    from jitney.agents.programs import cache

    print_text(str(cache.prepare().folder))
