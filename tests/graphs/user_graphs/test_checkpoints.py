"""The LangGraph saver over the store, on both kinds of database."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from postgres_server import shared
from support import SPEC, own_cache

from jitney.errors import LeaseLost, StoreError
from jitney.graphs.user_graphs.checkpoints import StoreSaver
from jitney.memory_store.archive import Archive, export_run
from jitney.memory_store.store import Store
from jitney.orchestrator import control, erasure

THREAD = {"configurable": {"thread_id": "t"}}
ODD = "a\0b \U0001f600 %s ? '; --"


class Lines(TypedDict):
    lines: Annotated[list, operator.add]


@pytest.fixture(params=["folder", "postgres"])
def store(request, tmp_path, monkeypatch):
    own_cache(monkeypatch, tmp_path / "cache")
    store = Store(str(tmp_path / "a") if request.param == "folder" else shared().clean_database())
    for id in ("r", "other"):
        store.create(id, "agent", SPEC, {"max_cost": 1.0, "max_parallel": 3, "tenant": id})
    yield store
    store.close()


def asking(record):
    graph = StateGraph(Lines).add_node("ask", lambda state: {"lines": [interrupt("Well?")]})
    return graph.add_edge(START, "ask").compile(StoreSaver(record))


def owners(store):
    tables = ("graph_checkpoints", "graph_writes")
    return [{row["run"] for row in store.db.query(f"SELECT run FROM {t}")} for t in tables]


def test_it_passes_the_conformance_tests(store):
    @checkpointer_test(name="jitney")
    async def saver():
        yield StoreSaver(store.record("r"))

    report = asyncio.run(validate(saver))
    ran = {name: each for name, each in report.results.items() if each.detected}
    assert set(ran) == {"put", "put_writes", "get_tuple", "list", "delete_thread"}
    assert [failure for each in ran.values() for failure in each.failures] == []
    assert all(each.tests_passed for each in ran.values())


def test_a_graph_goes_on_in_the_store_that_its_run_was_moved_to(store, tmp_path):
    asking(store.record("r")).invoke({"lines": [ODD]}, THREAD)
    export_run(store, "r", tmp_path / "archive")
    there = Store(str(tmp_path / "b"))
    Archive(tmp_path / "archive").import_into(there)
    assert asking(there.record("r")).invoke(Command(resume="yes"), THREAD)["lines"] == [ODD, "yes"]
    there.close()


@pytest.mark.parametrize("remove", [control.delete, erasure.purge])
def test_the_rows_go_with_their_run(store, remove):
    for id in ("r", "other"):
        asking(store.record(id)).invoke({"lines": [id]}, THREAD)
    assert owners(store) == [{"r", "other"}] * 2
    remove(store, "r")
    assert owners(store) == [{"other"}] * 2
    assert asking(store.record("other")).get_state(THREAD).values == {"lines": ["other"]}


def test_an_owner_that_has_lost_its_lease_writes_nothing(store):
    lease = store.leases.acquire("r")
    saver = (graph := asking(store.record("r", lease))).checkpointer
    graph.invoke({"lines": []}, THREAD)
    before = [*saver.list(THREAD)]
    store.leases.release(lease)
    successor = store.leases.acquire("r")
    config = before[0].config
    checkpoint = before[0].checkpoint
    for write in (
        saver.aput(config, checkpoint | {"id": "z"}, {}, {}),
        saver.aput_writes(config, [("lines", ["late"])], "task"),
        saver.adelete_thread("t"),
    ):
        with pytest.raises(LeaseLost):
            asyncio.run(write)
    assert [*saver.list(THREAD)] == before
    store.leases.release(successor)


def test_a_damaged_checkpoint_is_named(store):
    graph = asking(store.record("r"))
    graph.invoke({"lines": []}, THREAD)
    store.db.execute("UPDATE graph_checkpoints SET data = ?", b"junk")
    with pytest.raises(StoreError, match=r"In run r, checkpoint \S+ is damaged"):
        graph.get_state(THREAD)
