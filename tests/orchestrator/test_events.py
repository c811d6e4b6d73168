import asyncio
import random
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import postgres_server
import pytest
from support import SPEC, call, delegate, eventually, reply, store_of

from jitney import Agent, Hook, Runtime, ScriptedModel, StoreError, UsageError, tool, workflow
from jitney.memory_store import archive, feed
from jitney.memory_store.run.journals import NewEvent
from jitney.orchestrator import following


@pytest.fixture(params=["folder", "postgres"])
def anywhere(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    is_folder = request.param == "folder"
    with Runtime("store" if is_folder else postgres_server.shared().clean_database()) as runtime:
        yield runtime


@tool(approval=True)
def refund(euros: int) -> str:
    """Pay money back."""
    return f"Refunded {euros}."


def data_of(run, *kinds):
    return [(event.agent, event.kind, event.data) for event in run.events() if event.kind in kinds]


def new_run(runtime, id, tenant=None):
    store_of(runtime).create(id, "agent", SPEC, {"tenant": tenant})
    return store_of(runtime).record(id)


def say(record, *keys):
    record.journals.append([NewEvent("step", {"key": key}) for key in keys])


def keys_of(events):
    return [event.data["key"] for event in events]


def stored(runtime, after=0, **filters):
    return list(runtime.events(after, **filters, follow=False))


def test_a_result_is_what_the_hooks_left_and_is_bounded(runtime):
    class Mask(Hook):
        def after_tool(self, name, arguments, text, context):
            return text.replace("secret", "***")

    @tool(read_only=True)
    def repeat(times: int) -> str:
        """Say it."""
        return "secret " * times

    model = ScriptedModel([call("repeat", times=1), call("repeat", times=5000), "Done."])
    run = runtime.run(Agent(model=model, tools=[repeat], hooks=[Mask()]), "Go")
    short, long = (data for _, _, data in data_of(run, "result"))
    assert (short["text"], short["is_cut"]) == ("*** ", False)
    assert (long["text"], long["is_cut"]) == ("*** " * 2500, True)


def test_a_sub_agents_text_comes_with_its_reply_and_each_answer_is_an_event(runtime):
    model = ScriptedModel({"lead": [delegate(a="Look"), "One.", "Two."], "a": ["Found it."]})
    run = runtime.run(Agent(model=model), "Go").send("And?").wait()
    replies = [(agent, data["text"]) for agent, _, data in data_of(run, "reply")]
    assert replies == [("lead", ""), ("a", "Found it."), ("lead", "One."), ("lead", "Two.")]
    assert {agent for agent, _, _ in data_of(run, "text")} == {"lead"}
    assert [data["text"] for _, _, data in data_of(run, "answer")] == ["One.", "Two."]


def test_no_event_has_a_text_that_an_output_hook_has_not_seen(runtime):
    class Mask(Hook):
        def on_output(self, text, context):
            return text.replace("secret", "***")

    model = ScriptedModel({"lead": [delegate(a="Look"), "A secret."], "a": ["Another secret."]})
    run = runtime.run(Agent(model=model, hooks=[Mask()]), "Go")
    assert "secret" not in str(list(run.events()))
    assert data_of(run, "answer") == [("lead", "answer", {"text": "A ***.", "value": None})]


@pytest.mark.parametrize(
    ("value", "text"), [("é", "é"), ({"a": [1]}, '{"a": [1]}'), (None, "null")]
)
def test_a_workflows_answer_is_an_event(runtime, value, text):
    @workflow
    async def job(ctx):
        return value

    assert data_of(runtime.run(job), "answer") == [("", "answer", {"text": text, "value": value})]


def test_an_answer_whose_citations_are_mended_streams_once(runtime, workspace):
    script = [call("read", path="src/db.py"), "It is 5 (src/db.py:9).", "It is 5 (src/db.py:1)."]
    run = runtime.run(Agent(model=ScriptedModel(script)), "The pool?", dir=workspace)
    assert [
        (kind, data.get("text")) for _, kind, data in data_of(run, "text", "replaced", "answer")
    ] == [
        ("text", script[1]),
        ("replaced", None),
        ("answer", script[2]),
    ]


def test_streamed_text_of_a_reply_that_was_cut_off_is_marked(runtime, monkeypatch):
    monkeypatch.setattr("jitney.graphs.agent.nodes.text_stream.STREAM_SECONDS", -1)
    replies = iter([reply("Half a", "max_tokens"), "Whole."])
    run = runtime.run(Agent(model=ScriptedModel(lambda request: next(replies))), "Go")
    seen = [(kind, data.get("text")) for _, kind, data in data_of(run, "text", "replaced")]
    assert seen == [("text", "Half a"), ("replaced", None), ("text", "Whole.")]


def test_an_approval_that_is_no_longer_needed_is_withdrawn(runtime):
    @workflow
    async def job(ctx):
        approving = asyncio.ensure_future(ctx.approve("go", "Go on?"))
        await ctx.receive("never mind")
        approving.cancel()

    run = runtime.run(job).signal("never mind").wait()
    asked, withdrawn = data_of(run, "approval", "withdrawn")
    assert withdrawn == ("", "withdrawn", {"id": asked[2]["id"]})


def test_the_inbox_has_what_live_runs_wait_for_oldest_first(anywhere):
    agent = Agent(model=ScriptedModel([call("refund", euros=5), "Done."]), tools=[refund])
    assert anywhere.approvals() == []
    tenants = {"d": "acme", "c": "globex", "b": "acme", "a": None}
    runs = {id: anywhere.run(agent, "Go", id=id, tenant=tenant) for id, tenant in tenants.items()}
    assert anywhere.approvals() == [run.approvals[0] for run in runs.values()]
    assert [each.run_id for each in anywhere.approvals(tenant="acme")] == ["d", "b"]
    runs["d"].approve(runs["d"].approvals[0].id)
    runs["c"].cancel()
    assert [each.run_id for each in asyncio.run(anywhere.aapprovals())] == ["b", "a"]


def test_one_cursor_follows_all_runs_or_a_tenants(anywhere, monkeypatch):
    monkeypatch.setattr(feed, "NUMBERED_AT_ONCE", 70)
    monkeypatch.setattr(following, "SCANNED_AT_ONCE", 300)
    assert stored(anywhere) == []
    ours = new_run(anywhere, "ours", "acme")
    theirs = new_run(anywhere, "theirs", "globex")
    say(theirs, *range(450))
    say(ours, *range(250))
    assert keys_of(stored(anywhere, tenant="acme")) == [*range(250)]
    everything = stored(anywhere)
    assert keys_of(event for event in everything if event.run_id == "theirs") == [*range(450)]
    assert stored(anywhere, everything[99].cursor) == everything[100:]
    threading.Timer(0.1, lambda: (say(theirs, "other"), say(ours, "late"))).start()
    assert keys_of(islice(anywhere.events(everything[-1].cursor, tenant="acme"), 1)) == ["late"]


def test_an_event_that_commits_late_is_not_missed_and_holds_up_no_writer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Runtime(postgres_server.shared().clean_database()) as runtime:
        slow = new_run(runtime, "slow")
        quick = new_run(runtime, "quick")
        seen = []

        def overtake():
            say(quick, "second")
            seen.extend(stored(runtime))

        with slow.scope.write():
            say(slow, "first")
            slow.state()  # so that the row has reached the server
            overtaking = threading.Thread(target=overtake)
            overtaking.start()
            overtaking.join()
        assert keys_of(seen) == ["second"]
        assert keys_of(stored(runtime, seen[-1].cursor)) == ["first"]


def test_a_cursor_outlasts_a_delete_and_an_import_comes_after_it(anywhere, tmp_path):
    say(new_run(anywhere, "a"), 1, 2, 3)
    cursor = stored(anywhere)[-1].cursor
    archive.export_run(store_of(anywhere), "a", tmp_path / "export")
    anywhere.get("a").delete()
    with archive.open_archive(tmp_path / "export") as exported:
        exported.import_into(store_of(anywhere))
    assert keys_of(stored(anywhere, cursor)[:3]) == [1, 2, 3]


def test_a_fork_comes_after_the_cursor_with_events_of_its_own(anywhere):
    run = anywhere.run(Agent(model=ScriptedModel([call("ls"), "Done."])), "Go")
    cursor = stored(anywhere)[-1].cursor
    fork = run.fork(turn=2)
    seen = [(event.run_id, event.kind) for event in stored(anywhere, cursor)]
    assert seen == [(fork.id, event.kind) for event in fork.events()]
    assert (fork.id, "reply") in seen


@pytest.mark.parametrize("after", [-1, "3", 1.5, 2**70, 5])
def test_a_cursor_that_the_store_never_gave_is_refused(runtime, after):
    say(new_run(runtime, "a"), 1)
    with pytest.raises(UsageError, match="cursor"):
        next(runtime.events(after))


def test_a_damaged_event_blocks_no_other(runtime, tmp_path):
    say(new_run(runtime, "a"), 1, 2)
    with closing(sqlite3.connect(tmp_path / "store/store.db")) as db, db:
        db.execute("UPDATE events SET data = x'00' WHERE cursor = 1")
    assert [event.kind for event in stored(runtime)] == ["damaged", "step"]
    with pytest.raises(StoreError, match="damaged"):
        next(runtime.get("a").events())


def test_followers_share_their_queries_and_one_that_is_slow_holds_up_none(runtime, monkeypatch):
    records = [new_run(runtime, f"run-{n}", f"tenant-{n}") for n in range(40)]
    store = store_of(runtime)
    queries = []

    async def main():
        streams = [(await runtime.aget(record.id)).events() for record in records]
        streams += [runtime.aevents(tenant=f"tenant-{n}") for n in range(40)]
        for key in ("one", "two"):
            if key == "two":
                streams.pop()  # it reads no further
            waiting = asyncio.gather(*map(anext, streams))
            while len(getattr(following._pollers.by_store.get(store), "waiting", ())) < len(
                streams
            ):
                await asyncio.sleep(0.01)
            with store.db.transaction():
                for record in records:
                    say(record, key)
                queries.clear()
            assert keys_of(await waiting) == [key] * len(streams)

    query = store.db.query
    monkeypatch.setattr(store.db, "query", lambda *sql: queries.append(sql) or query(*sql))
    asyncio.run(main())
    assert len(queries) < 20
    eventually(lambda: store not in following._pollers.by_store)


def test_readers_that_keep_resuming_see_each_event_once_while_workers_are_killed(
    spawn, tmp_path, monkeypatch
):
    def read(tenant):
        chance = random.Random(tenant)
        seen = []
        while True:
            is_over = workers.poll() is not None
            with Runtime(url) as reader:
                events = reader.events(seen[-1].cursor if seen else 0, tenant=tenant, follow=False)
                seen += events if is_over else islice(events, chance.randint(1, 60))
            if is_over:
                return seen
            time.sleep(0.2)

    monkeypatch.chdir(tmp_path)
    url = postgres_server.shared().clean_database()
    workers = spawn(Path(__file__).with_name("killed_workers.py"), url)
    with ThreadPoolExecutor() as readers:
        everything, tenants = readers.map(read, [None, "tenant-1"])
    assert workers.returncode == 0, workers.stderr.read()
    with Runtime(url) as runtime:
        runs = runtime.runs()
        for run in runs:
            seen = [replace(event, cursor=0) for event in everything if event.run_id == run.id]
            assert seen == [replace(event, cursor=0) for event in run.events()]
        ours = {run.id for run in runs if run.tenant == "tenant-1"}
    assert tenants == [event for event in everything if event.run_id in ours]
    takings = sum(event.data.get("status") == "running" for event in everything)
    assert takings > len(runs) == 12  # so some were taken over
