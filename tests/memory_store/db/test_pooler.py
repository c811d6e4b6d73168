"""A store behind PgBouncer in transaction mode."""

import os

import psycopg
from postgres_server import shared
from support import Strict, call, delegate, own_cache

from jitney import Agent, Runtime


def seen_by_others(url):
    """The settings and prepared statements on each of the pooler's two connections."""
    sql = (
        "SELECT name, setting FROM pg_settings"
        " UNION ALL SELECT name, statement FROM pg_prepared_statements ORDER BY 1"
    )
    with psycopg.connect(url) as first, psycopg.connect(url) as second:
        return [connection.execute(sql).fetchall() for connection in (first, second)]


def test_all_work_passes_through_a_pooler_and_leaves_nothing_on_its_connections(
    cli, tmp_path, monkeypatch
):
    own_cache(monkeypatch, tmp_path / "cache")
    notes = [call("write", path=f"/notes/{n}.md", text="Kept.") for n in range(8)]
    agent = Agent(model=Strict({"lead": [*notes, delegate(a="Go", b="Go"), "Done."], "*": ["."]}))
    with shared().pooled(shared().clean_database()) as url:
        before = seen_by_others(url)
        with Runtime(url) as runtime:
            files = {"large.bin": os.urandom(2**21)}
            assert runtime.run(agent, "Go", id="r", files=files).answer == "Done."
        assert cli("export", "r", "--store", url).returncode == 0
        assert cli("prune", "--older-than", "0s", "--store", url).stdout == "r\n"
        assert seen_by_others(url) == before
