"""What every store does, on both kinds of database."""

import os
import sqlite3
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest
from postgres_server import shared
from support import SPEC

from jitney.errors import LeaseLost, StoreError, UsageError
from jitney.memory_store import upgrades
from jitney.memory_store.db.connections import SCHEMA
from jitney.memory_store.run import leases
from jitney.memory_store.run.agents import LEAD, AgentEnd, NewAgent, NoRoom
from jitney.memory_store.run.history import Ending, Start
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.run.ledger import Refusal, Reservation
from jitney.memory_store.run.waits import Decision
from jitney.memory_store.store import Store

ODD = "a\0b \ud800 \udfff\ud83d\ude00 \U0001f600 %s ? '; -- \\u0000 漢字"


@pytest.fixture(params=["folder", "postgres"])
def open_store(request, tmp_path):
    """Each call opens the same store anew, as another process would."""
    location = str(tmp_path / "store") if request.param == "folder" else shared().clean_database()
    opened = []

    def open():
        opened.append(Store(location))
        return opened[-1]

    yield open
    for store in opened:
        store.close()


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def record(store):
    store.create("r", "agent", replace(SPEC, arguments=[ODD]), {"max_cost": 1.0, "max_parallel": 3})
    lease = store.leases.acquire("r")
    yield store.record("r", lease)
    store.leases.release(lease)


def at_once(work, count=6):
    barrier = threading.Barrier(count)

    def start(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(start, range(count)))


def contents(store):
    return {table: store.db.query(f"SELECT * FROM {table}") for table in upgrades.tables()}


def test_a_journal_reads_back_in_order_past_one_page(record):
    journals = record.journals
    kinds = ["result", "reply"]
    journals.append([NewEvent(kinds[n % 2], [n], "a", n, n % 3) for n in range(1, 251)])
    journals.emit("reply", "of no journal", "a")
    assert journals.length("a") == 250
    assert [event.data for event in journals.read("a", 10)] == [[n] for n in range(10, 251)]
    assert journals.last("a", "reply").seq == 249
    assert [event.seq for event in journals.of_kinds("a", ["result", "reply"])] == [*range(1, 251)]
    assert [row["seq"] for row in journals.listing("a")[:3]] == [1, 2, 4]
    assert [event.cursor for event in journals.after(249)] == [250, 251]
    assert journals.at("a", 7).data == [7]
    assert journals.at("b", 7) is None


def test_a_place_in_a_journal_is_written_once(record):
    record.journals.append([NewEvent("reply", "first", "a", 1, 1)])
    with pytest.raises(LeaseLost):
        record.journals.append([NewEvent("reply", "second", "a", 1, 1)])
    assert [event.data for event in record.journals.read("a")] == ["first"]


def test_a_failed_write_leaves_nothing(store, record):
    before = contents(store)
    with pytest.raises(ZeroDivisionError), record.scope.write():
        record.journals.append([NewEvent("reply", "text", "a", 1, 1)])
        record.notes("a").write("plan.md", str(1 / 0))
    assert contents(store) == before


def test_a_former_owner_can_write_nothing(store, record, open_store):
    record.agents.enrol([NewAgent(LEAD, LEAD, {})])
    record.ledger.reserve(Reservation(call := "call", LEAD, "turn", "m", 0.1, 1))
    assert open_store().leases.acquire("r") is None
    leases.Leases(open_store().db).acquire("r", steal=True)
    before = contents(store)
    for write in (
        lambda: record.journals.append([NewEvent("reply", "text", LEAD, 1, 1)]),
        lambda: record.ledger.reserve(Reservation(uuid.uuid4().hex, LEAD, "turn", "m", 0.1, 1)),
        lambda: record.ledger.pay(call, {"input": (1, 0.1)}),
        lambda: record.agents.end([AgentEnd(LEAD, "done", {}, None)], []),
        lambda: record.findings.write("a.md", "text"),
        lambda: record.memories("team").write("a.md", "text"),
        lambda: record.history.start({"key": Start("arguments", 0)}),
        lambda: record.approvals.ask("origin", LEAD, "May I?"),
        lambda: record.status.settle("done"),
        lambda: store.delete(record),
    ):
        with pytest.raises(LeaseLost):
            write()
    assert leases.Leases(store.db).renew([record.scope.lease]) == {record.scope.lease}
    store.leases.release(record.scope.lease)
    assert contents(store) == before
    assert not (store.run_folder("r") / "findings").exists()


def test_nuls_and_lone_surrogates_come_back_unchanged(store, record):
    [member] = record.agents.enrol([NewAgent(ODD, ODD, {"brief": ODD})])
    record.agents.end([AgentEnd(member.id, "done", {"text": ODD}, None)], [])
    record.journals.append([NewEvent("result", {ODD: ODD}, member.id, 1, 1)])
    record.history.start({ODD: Start("arguments", 0, ODD)})
    record.history.append({ODD: Ending("step", "", 0, "error", ODD)})
    record.steering.send(ODD)
    record.approvals.ask("id", member.id, ODD, tool="t", arguments={ODD: ODD})
    [approval] = record.approvals.waiting()
    record.approvals.decide(approval.id, Decision(False, {ODD: ODD}, ODD), check=dict)
    record.status.begin()  # which sees the message
    record.status.settle("failed", ODD, [ODD])

    run = store.get("r")
    member = record.agents.get(member.id)
    assert (run.spec.arguments, run.reason, run.answer) == ([ODD], ODD, [ODD])
    assert (member.task, member.result) == ({"brief": ODD}, {"text": ODD})
    assert record.journals.at(member.id, 1).data == {ODD: ODD}
    assert [start.detail for start in record.history.read().starts.values()] == [ODD]
    assert record.history.ending(ODD).detail == ODD
    assert record.steering.messages() == [(1, ODD, [])]
    assert (approval.question, approval.arguments) == (ODD, {ODD: ODD})
    assert record.approvals.ask("id", member.id, ODD) == Decision(False, {ODD: ODD}, ODD)
    for folder in (record.findings, record.notes(member.id), record.memories(ODD)):
        folder.write("漢 %s?.md", ODD)
        assert list(folder.scan()) == [("漢 %s?.md", ODD)]
        assert folder.read(ODD) is None
        with pytest.raises(UsageError, match="printable"):
            folder.write(ODD, "text")
    with pytest.raises(UsageError, match="no agent"):
        record.agents.get(ODD)


def test_the_ledger_holds_each_limit_and_sums_in_plain_numbers(record):
    def reserve(name, cost, tokens=1):
        return ledger.reserve(Reservation(name, name, "turn", "m", cost, tokens))

    ledger = record.ledger
    assert [reserve(name, 0.375, 2**40) for name in "abc"] == [None, None, Refusal("busy")]
    ledger.pay("a", {"input": (10, 0.125), "output": (5, 0.125)})
    ledger.lose("b")
    assert reserve("c", 0.5) == Refusal("max_cost", 0.625, 1.0)
    assert reserve("c", 0.25) is None
    ledger.refund("c")
    record.status.resume({"max_tokens": 2**40 + 20})
    assert reserve("c", 0, 6) == Refusal("max_tokens", 2**40 + 15, 2**40 + 20)

    run = record.state()
    assert (run.cost, run.tokens, run.unconfirmed) == (0.25, 15, 0.375)
    assert ledger.cost_by_agent() == {"a": 0.25}
    assert ledger.charges()[0].bill == {"input": [10, 0.125], "output": [5, 0.125]}
    [sums] = record.scope.select("calls", columns="sum(cost) AS cost, sum(tokens) AS tokens")
    assert (type(sums["cost"]), type(sums["tokens"])) == (float, int)


@pytest.mark.parametrize(("cost", "admitted"), [(0.0, 3), (0.5, 2)])
def test_calls_reserved_at_once_keep_to_the_caps(record, open_store, cost, admitted):
    ledgers = [open_store().record("r", record.scope.lease).ledger for _ in range(6)]
    calls = at_once(
        lambda n: ledgers[n].reserve(Reservation(uuid.uuid4().hex, "a", "turn", "m", cost, 1))
    )
    assert calls.count(None) == admitted


def test_each_origin_gets_one_agent_with_an_id_of_its_own(record):
    agents = record.agents
    [lead] = agents.enrol([NewAgent(LEAD, LEAD, {})])
    states = at_once(lambda n: agents.enrol([NewAgent(f"origin {n % 3}", "../Ünï", {})], lead)[0])
    assert sorted(state.id for state in states[:3]) == ["ünï", "ünï-2", "ünï-3"]
    assert states[:3] == states[3:]
    agents.end([AgentEnd("ünï-2", "failed", {"cause": "why"}, "Text.")], [])
    assert [state.id for state in agents.unfinished(LEAD)] == ["ünï", "ünï-3"]
    [ended] = agents.latest_ended(LEAD, 5)
    agents.restart(ended)
    assert [(m.position, m.attempts) for m in agents.all()] == [(1, 1), (2, 1), (3, 2), (4, 1)]

    more = [NewAgent(name, name, {}) for name in ("ünï-4", "Ünï", "lead!")]
    with pytest.raises(NoRoom):
        agents.enrol(more, lead, limit=5)
    assert [state.id for state in agents.enrol(more, lead, limit=6)] == ["ünï-4", "ünï-5", "lead-2"]


def test_runs_that_share_memories_lose_no_line(open_store):
    def add_lines(number):
        store = open_store()
        store.create(f"r{number}", "agent", SPEC, {})
        folder = store.record(f"r{number}").memories("team")
        for line in range(5):
            folder.update("log.md", lambda old, line=line: f"{old or ''}{number}.{line}\n")
        return folder

    folder = at_once(add_lines)[0]
    assert len(set(folder.read("log.md").split())) == 30


def test_messages_sent_at_once_are_numbered_without_a_gap(record, open_store):
    at_once(lambda n: open_store().record("r").steering.send(str(n)))
    assert [number for number, *_ in record.steering.messages(after=2)] == [3, 4, 5, 6]


def test_each_decision_reaches_its_own_question(record):
    approvals = record.approvals
    assert [approvals.ask(id, id, "May I?") for id in "abca"] == [None] * 4
    first, second, _ = approvals.waiting()
    with pytest.raises(UsageError, match="It waits for: a, b, c"):
        approvals.decide("typo\0", Decision(True), check=dict)
    approvals.decide(second.id, Decision(False, reason="no"), check=dict)
    approvals.withdraw_all("c")
    approvals.withdraw("b")
    assert (approvals.waiting(), approvals.decided()) == ([first], {"b"})
    assert approvals.ask("b", "b", "May I?") == Decision(False, reason="no")


def test_a_history_is_read_in_order_and_loosened_from_a_position(record):
    endings = {
        key: Ending("step", "", 0, "value", key, position=position, is_loose=False)
        for position, key in ((3, "c"), (1, "a"), (2, "b"))
    }
    record.history.append(endings)
    record.history.loosen(2, discarding=["b"])
    assert [(e.detail, e.is_loose) for e in record.history.read().endings.values()] == [
        ("a", 0),
        ("c", 1),
    ]


@pytest.mark.parametrize(
    ("table", "column", "read", "named"),
    [
        ("events", "data", lambda record: record.journals.after(0), "event 1"),
        ("runs", "spec", lambda record: record.state().spec, "the spec"),
        ("files", "data", lambda record: record.findings.read("a.md"), "the file findings/a.md"),
        ("agents", "task", lambda record: record.agents.all(), "agent a"),
    ],
)
def test_a_garbled_row_is_named(store, record, table, column, read, named):
    record.journals.emit("status", {})
    record.findings.write("a.md", "Text.")
    record.agents.enrol([NewAgent("origin", "a", {})])
    store.db.execute(f"UPDATE {table} SET {column} = ?", b"garbled")
    with pytest.raises(StoreError, match=f"In run r, {named} is damaged"):
        read(record)


def test_many_open_a_new_store_at_once_and_one_gets_the_run(open_store):
    stores = [open_store() for _ in range(6)]
    assert sum(at_once(lambda n: stores[n].create("r", "agent", SPEC, {}))) == 1
    [lease] = filter(None, at_once(lambda n: stores[n].leases.acquire("r")))
    assert stores[0].unowned(["agent"], 5) == []
    stores[0].leases.release(lease)
    assert [run.id for run in stores[0].unowned(["agent"], 5)] == ["r"]


def test_a_snapshot_sees_one_moment_and_holds_up_no_writer(record, open_store):
    reader = open_store()
    with reader.db.snapshot():
        before = contents(reader)
        record.journals.append([NewEvent("reply", "text", "a", 1, 1)])
        assert contents(reader) == before
    assert contents(reader) != before


def test_deleting_a_run_keeps_other_runs_and_memories(store, record):
    store.create("r2", "agent", SPEC, {})
    store.record("r2").findings.write("a.md", "kept")
    record.memories("team").write("a.md", "kept")
    record.findings.write("a.md", "gone")
    record.journals.append([NewEvent("reply", "gone", "a", 1, 1)])
    store.delete(record)
    left = {table: len(rows) for table, rows in contents(store).items() if rows}
    assert left == {"runs": 1, "files": 2}
    assert not store.run_folder("r").exists()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_go_on(store, record):
    child = os.fork()
    try:
        for number in range(20):
            store.record("r").steering.send(str(number))
        if not child:
            store.close()
    finally:
        if not child:
            os._exit(0)
    os.waitpid(child, 0)
    assert len(record.steering.messages()) == 40


def test_a_newer_format_is_refused_untouched(store, open_store):
    store.create("r", "agent", SPEC, {})
    store.db.execute(
        "PRAGMA user_version = 99" if store.is_local else "UPDATE format SET version = 99"
    )
    store.close()

    def every_byte():
        if store.is_local:
            return {path: path.read_bytes() for path in store.folder.rglob("*") if path.is_file()}
        with psycopg.connect(store.location) as connection:  # xmin changes with any write to a row
            sources = [f"{SCHEMA}.{table} t" for table in ["format", *upgrades.tables()]]
            sources.append(f"pg_class t WHERE relnamespace = '{SCHEMA}'::regnamespace")
            return [list(connection.execute(f"SELECT xmin, t::text FROM {s}")) for s in sources]

    before = every_byte()
    for use in (lambda s: s.runs(), lambda s: s.create("new", "agent", SPEC, {})):
        with pytest.raises(UsageError, match=r"format 99.*Upgrade jitney"):
            use(open_store())
    assert every_byte() == before


def test_a_store_of_an_older_format_gains_what_it_lacks_once(store, open_store, monkeypatch):
    store.create("r", "agent", SPEC, {})
    later = [*upgrades.MIGRATIONS, lambda db: db.table("later", ["id"], id=str)]
    monkeypatch.setattr(upgrades, "MIGRATIONS", later)
    assert at_once(lambda _: open_store().db.query("SELECT * FROM later")) == [[]] * 6
    assert open_store().get("r").name == "agent"


def test_a_full_disk_is_a_store_error_and_loses_nothing(store, record):
    record.journals.append([NewEvent("reply", "kept", "a", 1, 1)])
    before = contents(store)
    if store.is_local:
        fill = "PRAGMA max_page_count = 1"
        free = "PRAGMA max_page_count = 100000"
    else:
        fill = (
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
            " RAISE 'the disk is full' USING ERRCODE = 'disk_full'; END $$;"
            " CREATE TRIGGER no_room BEFORE INSERT ON events EXECUTE FUNCTION no_room()"
        )
        free = "DROP TRIGGER no_room ON events"
    store.db.execute(fill)
    large = os.urandom(50_000).hex()
    with pytest.raises(StoreError, match=r"disk is full.*free space"):
        record.journals.append([NewEvent("reply", large, "a", 2, 1)])
    assert contents(store) == before
    store.db.execute(free)
    record.journals.append([NewEvent("reply", large, "a", 2, 1)])
    assert [event.data for event in record.journals.read("a")] == ["kept", large]


def test_a_file_that_is_no_database_is_reported_and_kept(tmp_path):
    (tmp_path / "store.db").write_text("Not a database. " * 100)
    with closing(Store(str(tmp_path))) as store, pytest.raises(StoreError) as raised:
        store.runs()
    assert isinstance(raised.value.__cause__, sqlite3.DatabaseError)
    assert (tmp_path / "store.db").read_text() == "Not a database. " * 100


def test_an_old_sqlite_is_refused_with_the_version_that_is_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with closing(Store(str(tmp_path))) as store, pytest.raises(UsageError, match=r"3\.35.*Upgrade"):
        store.create("r", "agent", SPEC, {})


def test_ids_that_would_share_a_folder_are_refused_and_others_are_two_runs(tmp_path):
    with closing(Store(str(tmp_path))) as store:
        assert store.create("report", "agent", SPEC, {}) and store.create(
            "REPORT", "agent", SPEC, {}
        )
        store.run_folder("Report").symlink_to("report")  # as a file system that ignores case has it
        with pytest.raises(UsageError, match="differs by more than case"):
            store.create("Report", "agent", SPEC, {})
        assert len(store.runs()) == 2
