"""Schedules: their times, and the one run that each time starts."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
from postgres_server import shared
from support import call, own_cache, store_of

from jitney import Agent, Runtime, ScriptedModel, UsageError, workflow
from jitney.memory_store.codec import pack
from jitney.memory_store.schedules import Schedules
from jitney.orchestrator import schedules
from jitney.orchestrator.cron import next_time

ROME = ZoneInfo("Europe/Rome")


@workflow
async def echo(ctx, word: str = "hello"):
    return word


@workflow
async def waits(ctx):
    return await ctx.receive("go")


@pytest.fixture
def set_clock(monkeypatch):
    """Sets this process's wall clock, which then runs on."""
    real = time.time

    def set_to(moment):
        ahead = datetime.fromisoformat(moment).timestamp() - real()
        monkeypatch.setattr(time, "time", lambda: real() + ahead)

    return set_to


def ids(runtime):
    return [run.id for run in reversed(runtime.runs())]


def times(cron, after, count):
    moment = datetime.fromisoformat(after).timestamp()
    found = [moment := next_time(cron, "Europe/Rome", moment) for _ in range(count)]
    return [f"{datetime.fromtimestamp(each, ROME):%d %H:%M%z}" for each in found]


def test_a_time_that_summer_time_skips_comes_as_soon_as_it_can():
    expected = ["30 02:30+0100", "31 03:00+0200", "01 02:30+0200"]
    assert times("30 2 * * *", "2030-03-30T00:00+01:00", 3) == expected
    assert times("0 * * * *", "2030-03-31T00:30+01:00", 2) == ["31 01:00+0100", "31 03:00+0200"]
    assert times("15,45 2 * * *", "2030-03-31T00:00+01:00", 2) == ["31 03:00+0200", "01 02:15+0200"]


def test_a_time_that_comes_twice_at_the_end_of_summer_time_counts_once():
    assert times("30 2 * * *", "2030-10-27T00:00+02:00", 2) == ["27 02:30+0200", "28 02:30+0100"]
    assert times("30 2 * * *", "2030-10-27T02:10+01:00", 1) == ["28 02:30+0100"]
    hourly = ["27 02:00+0200", "27 02:00+0100", "27 03:00+0100"]
    assert times("@hourly", "2030-10-27T01:30+02:00", 3) == hourly


@pytest.mark.parametrize(
    ("day", "expected"), [("2030-03-31", "20300331-010000"), ("2030-10-27", "20301027-003000")]
)
def test_a_worker_starts_one_run_on_the_night_of_a_change(runtime, set_clock, day, expected):
    midnight = datetime.fromisoformat(day).replace(tzinfo=ROME).astimezone(UTC)
    set_clock(midnight.isoformat())
    runtime.schedule("n", echo, cron="30 2 * * *", timezone="Europe/Rome")
    for minutes in range(10, 360, 20):
        set_clock((midnight + timedelta(minutes=minutes)).isoformat())
        runtime.work(until_idle=True)
    assert ids(runtime) == [f"n-{expected}"]


def test_a_run_exists_once_its_time_has_come_and_downtime_makes_one(runtime, set_clock):
    set_clock("2030-01-01T00:00Z")
    options = {"max_cost": 5, "deadline": timedelta(hours=1), "tenant": "acme"}
    made = runtime.schedule("n", echo, "a", cron="0 3 * * *", **options)
    runtime.work(until_idle=True)
    assert (made.next.isoformat(), ids(runtime)) == ("2030-01-01T03:00:00+00:00", [])

    set_clock("2030-01-09T12:00Z")
    runtime.schedule("n", echo, "b", cron="0  3 * * *", **options)  # as a deploy does
    for _ in range(2):
        runtime.work(until_idle=True)
    [run] = runtime.runs(tenant="acme")
    [schedule] = runtime.schedules()
    assert (run.answer, schedule.last_run, schedule.next.day) == ("b", run.id, 10)
    state = store_of(runtime).get(run.id)
    assert (state.max_cost, state.deadline) == (5, pytest.approx(run.created + 3600, abs=5))

    assert runtime.schedule("n", echo, cron="0 13 * * *", tenant="acme").next.day == 9
    runtime.unschedule("n")
    set_clock("2030-02-01T00:00Z")
    runtime.work(until_idle=True)
    assert (runtime.schedules(), ids(runtime)) == ([], [run.id])


def test_workers_that_find_the_same_time_due_start_one_run(skip, monkeypatch, tmp_path):
    def fire(_):
        barrier.wait()
        return schedules.fire(store, due, create)

    def create(new):  # not by the id alone
        return store.create(uuid4().hex, new.name, new.spec, {"status": "done"})

    own_cache(monkeypatch, tmp_path)
    barrier = threading.Barrier(4)
    with Runtime(shared().clean_database()) as runtime, ThreadPoolExecutor(4) as workers:
        store = store_of(runtime)
        runtime.schedule("n", echo, cron="@daily")
        for day in range(1, 6):
            skip(days=1)
            [due] = Schedules(store.db).all()
            assert len([*filter(None, workers.map(fire, range(4)))]) == 1
            assert len(runtime.runs()) == day


def test_a_time_is_skipped_while_the_last_run_goes_on(runtime, set_clock):
    set_clock("2030-01-01T00:30Z")
    runtime.schedule("n", waits, cron="@hourly")
    for hour in (1, 2, 3):
        set_clock(f"2030-01-01T0{hour}:30Z")
        if hour == 3:
            runtime.get("n-20300101-010000").cancel()
        runtime.work(until_idle=True)
    assert ids(runtime) == ["n-20300101-010000", "n-20300101-030000"]


def test_only_a_worker_with_the_code_starts_the_run(runtime, skip):
    model = ScriptedModel([call("read", path="a.txt"), lambda request: request.results[0]])
    reader = Agent("reader", model=model)
    runtime.schedule("n", reader, "Read.", cron="@daily", files={"a.txt": "uploaded"})
    skip(days=1)
    with Runtime(store_of(runtime).location) as worker:
        worker.work(echo, until_idle=True)
        assert not runtime.runs()
        worker.work(reader, until_idle=True)
    assert "uploaded" in runtime.runs()[0].answer


def test_a_full_worker_keeps_time_and_a_damaged_schedule_holds_up_no_other(runtime):
    @workflow
    async def busy(ctx):
        await ctx.step("nap", asyncio.sleep, 600)

    async def serve():
        worker = asyncio.create_task(runtime.awork(busy, echo, concurrency=1))
        async with asyncio.timeout(30):
            while len(runtime.runs()) < 2:
                await asyncio.sleep(0.05)
        runtime.get("busy").cancel()
        worker.cancel()
        await asyncio.wait([worker])

    runtime.submit(busy, id="busy")
    for name in ("damaged", "fine"):
        runtime.schedule(name, echo, cron="* * * * * *")
    store_of(runtime).db.execute("UPDATE schedules SET request = ? WHERE name < 'f'", pack(None))
    asyncio.run(serve())
    assert [bool(each.last_run) for each in runtime.schedules()] == [False, True]


def test_a_purge_removes_the_tenants_schedules(runtime):
    for tenant in ("acme", "other"):
        runtime.schedule(tenant, echo, cron="@daily", tenant=tenant)
    assert [each.name for each in runtime.schedules(tenant="acme")] == ["acme"]
    runtime.purge("acme")
    assert [each.name for each in runtime.schedules()] == ["other"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"cron": "every day"}, "wrong number of fields"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "* * */20 * 1L"}, "no day that comes"),
        ({"cron": "0 0 * * ²L"}, "not a cron line"),
        ({"cron": None}, "not a cron line"),
        ({"timezone": "Rome"}, "Did you mean 'Europe/Rome'"),
        ({"timezone": "../etc"}, "not a time zone"),
        ({"timezone": "Europe"}, "not a time zone"),
        ({"timezone": 2}, "not a time zone"),
        ({"id": "mine"}, "takes no id="),
        ({"deadline": datetime(2040, 1, 1)}, "from each start"),
        ({"tenant": "other"}, "another tenant"),
        ({"reuse": "missing"}, "missing"),
        ({"files": {"a": b"x" * 10_000_001}}, "10 MB"),
    ],
)
def test_a_bad_schedule_is_refused_and_changes_nothing(runtime, given, cause):
    before = runtime.schedule("n", echo, cron="@daily")
    with pytest.raises(UsageError, match=cause):
        runtime.schedule("n", echo, **{"cron": "@hourly"} | given)
    assert runtime.schedules() == [before]


def test_bad_names_and_targets_are_refused(runtime):
    runtime.schedule("nightly", echo, cron="@daily")
    with pytest.raises(UsageError, match="Did you mean 'nightly'"):
        runtime.unschedule("nighty")
    with pytest.raises(UsageError, match="schedule's name"):
        runtime.schedule("a b", echo, cron="@daily")
    with pytest.raises(UsageError, match="by name"):
        runtime.schedule("a", Agent(model=ScriptedModel([])), "Go.", cron="@daily")


def test_the_command_line_schedules_lists_and_removes(cli, skip):
    when = ["--cron", "0 3 * * *", "--timezone", "Europe/Rome"]
    assert (
        "03:00:00 Europe/Rome" in cli("schedule", "n", "Look.", *when, "--model", "offline").stderr
    )
    assert cli("schedule", "n", "Look.", "--cron", "soon").returncode == 2
    skip(days=2)
    cli("worker", "--until-idle")
    [listed] = json.loads(cli("schedules", "--json").stdout)
    assert cli("wait", listed["last_run"]).returncode == 0
    assert listed["last_run"] in cli("schedules").stdout
    assert [cli("unschedule", "n").returncode for _ in range(2)] == [0, 2]
