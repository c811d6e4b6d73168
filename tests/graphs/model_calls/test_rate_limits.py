import asyncio
import time
from contextlib import closing

import pytest
import script
from buckets import RateLimits
from postgres_server import shared
from support import SPEC, call, delegate, eventually, store_of

from jitney import Agent, Model, Runtime, ScriptedModel, UsageError
from jitney.agents.models import retry
from jitney.agents.models.endpoint import connect
from jitney.agents.models.protocol import RateLimited, Usage
from jitney.graphs.model_calls import rate_limits
from jitney.graphs.model_calls.rate_limits import Quota, ServiceState, Ticket, quotas
from jitney.graphs.model_calls.service import Service
from jitney.memory_store.db import postgres
from jitney.memory_store.run.ledger import Reservation
from jitney.memory_store.store import Store

NOW = 1e9
NOTHING = Usage()


def told(**stated):
    """A service that has answered one call, with these limits in its headers."""
    state = ServiceState()
    state.note_answer(Ticket(0, NOTHING), NOTHING, stated, NOW, NOW)
    return state


def delays(state, count, usage=NOTHING, own=None):
    return [state.book(usage, own or {}, NOW).delay for _ in range(count)]


def near(values):
    return pytest.approx(values, abs=rate_limits.JITTER_SECONDS + 1e-3)


def test_what_remains_goes_at_once_and_the_rest_at_the_stated_rate():
    assert delays(told(requests=Quota(60, 2)), 5) == near([0, 0, 1, 2, 3])


def test_cache_reads_count_only_where_the_service_counts_them():
    usage = Usage(input=600, cache_write=400, cache_read=9_000)
    quota = Quota(60_000, 0)

    for measure, gap in (("input", 1), ("tokens", 10)):
        first, second = delays(told(**{measure: quota}), 2, usage)
        assert second - first == near(gap)


@pytest.mark.parametrize(("usage", "delay"), [(Usage(input=4_000), 3), (Usage(output=1_000), 9)])
def test_a_reply_corrects_the_estimate(usage, delay):
    state = told(input=Quota(60_000, 1_000), output=Quota(6_000, 100))
    ticket = state.book(Usage(input=1_000), {}, NOW)
    state.note_answer(ticket, usage, {}, NOW, NOW)

    assert delays(state, 1) == near([delay])


def test_what_other_programs_use_is_counted_once_however_many_replies_tell_of_it():
    state = told(requests=Quota(60, 50))
    tickets = [state.book(NOTHING, {}, NOW) for _ in range(3)]
    for ticket, remaining in zip(tickets, (2, 1, 0), strict=True):
        state.note_answer(ticket, NOTHING, {"requests": Quota(60, remaining)}, NOW, NOW)

    assert delays(state, 2) == near([1, 2])


def test_newer_headers_give_back_what_was_counted_twice_and_older_ones_do_not():
    state = told(input=Quota(60_000, 0))
    plenty = {"input": Quota(60_000, 30_000)}
    ticket = state.book(Usage(input=20_000), {}, NOW)

    state.note_answer(ticket, ticket.expected, plenty, NOW - 1, NOW)
    assert delays(state, 1)[0] > 19
    state.note_answer(ticket, ticket.expected, plenty, NOW + 1, NOW)
    assert delays(state, 1) == [0]


def test_calls_that_overtook_one_that_waited_are_not_counted_again_by_its_reply():
    state = told(requests=Quota(60, 0))
    slow = state.book(NOTHING, {}, NOW)
    for second in range(2, 12):
        assert state.book(NOTHING, {}, NOW + second).delay == near(0)
    later = NOW + 11.1
    state.note_answer(state.redeem(slow, later), NOTHING, {"requests": Quota(60, 0)}, later, later)

    assert state.book(NOTHING, {}, later).delay == near(1)


def test_headers_that_are_heard_long_after_newer_ones_hold_nobody_back():
    state = told(input=Quota(60_000, 30_000))
    empty = {"input": Quota(60_000, 0)}
    state.note_answer(Ticket(0, NOTHING), NOTHING, empty, NOW - 10, NOW)

    assert delays(state, 1, Usage(input=25_000)) == [0]


def test_a_429_that_the_rounding_of_the_headers_explains_sets_no_guess():
    state = ServiceState()
    ticket = Ticket(0, Usage(input=1_800))
    state.note_refusal(ticket, {"input": Quota(60_000, 2_000)}, NOW, NOW, 1, answers_per_minute=0)

    assert list(state.buckets) == ["input"]


def test_a_models_own_limit_binds_only_those_who_set_it():
    state = ServiceState()

    assert delays(state, 3, own={"own requests": 30}) == [0, 2, 4]
    assert delays(state, 1) == [0]


def test_a_limit_that_was_set_too_low_is_over_once_it_is_raised():
    state = ServiceState()
    usage = Usage(input=2_000)

    assert delays(state, 1, usage, {"own input": 60}) == [0]
    assert delays(state, 1, usage, {"own input": 60_000}) == near([3])


def test_a_429_with_no_headers_sets_a_rate_that_falls_with_more_and_is_then_forgotten():
    state = ServiceState()
    ticket = Ticket(0, NOTHING)
    for _ in range(20):  # all sent together
        state.note_refusal(ticket, {}, NOW - 1, NOW, 1, answers_per_minute=1_000)
    [guess] = state.buckets.values()
    assert (guess.per_minute, state.blocked(NOW, minds_outage=False)) == (700, ("paused", 1))

    state.note_answer(ticket, NOTHING, {}, NOW + 1, NOW + 2)
    raised = guess.per_minute
    state.note_refusal(ticket, {}, NOW + 2, NOW + 3, 1, answers_per_minute=0)
    [guess] = state.buckets.values()
    assert raised > 700 and guess.per_minute == pytest.approx(0.7 * raised)
    assert ServiceState.load(state.dump(NOW + 3), NOW + 100).dump(NOW + 100) is None


@pytest.mark.parametrize("limit", ["0", "-1", "nan", "inf", "many", ""])
def test_headers_that_make_no_sense_are_left_out(limit):
    headers = {"x-ratelimit-limit-tokens": limit, "x-ratelimit-remaining-tokens": "5"}
    headers |= {"x-ratelimit-limit-requests": "60", "x-ratelimit-remaining-requests": "59"}

    assert quotas(headers) == {"requests": Quota(60, 59)}


@pytest.mark.parametrize("setting", ["requests_per_minute", "tokens_per_minute"])
def test_a_limit_must_be_above_zero(runtime, setting):
    with pytest.raises(UsageError, match=f"{setting} must be a number above zero"):
        runtime.run(Agent(model=Model("offline", **{setting: 0})), "Go")


@pytest.mark.parametrize("kind", ["folder", "postgres"])
def test_runtimes_that_share_a_store_keep_to_the_headers(kind, tmp_path, start_referee):
    location = tmp_path / "store" if kind == "folder" else shared().clean_database()
    limits = RateLimits(600, 10_000_000, span=0.5)
    referee = start_referee(decide=lambda _: script.Move("", "", "Done."), limits=limits)

    async def main():
        async with Runtime(location) as first, Runtime(location) as second:
            await first.arun(Agent(), "Learn the limit")
            runs = (each.arun(Agent(), "Go") for each in [first, second] * 10)
            return {run.status for run in await asyncio.gather(*runs)}

    assert asyncio.run(main()) == {"done"}
    assert len(referee.calls) == 21 and referee.over_limit <= 5  # unpaced, about 30


def test_a_small_run_takes_turns_with_a_wide_one(runtime):
    times = {}

    def play(request):
        if "Small" in request.text:
            times["small", request.turn] = time.time()
            return call("ls") if request.turn == 1 else "Done."
        times[request.agent, request.turn] = time.time()
        is_first = (request.agent, request.turn) == ("lead", 1)
        return delegate(**{f"s{n}": "Look" for n in range(60)}) if is_first else "Done."

    agent = Agent(model=Model(ScriptedModel(play), requests_per_minute=1_200))

    async def main():
        wide = asyncio.create_task(runtime.arun(agent, "Wide", max_parallel=60))
        while len(times) < 25:  # past the first second's worth
            await asyncio.sleep(0.01)
        await asyncio.gather(wide, runtime.arun(agent, "Small"))

    asyncio.run(main())
    order = sorted(times, key=times.get)
    assert order.index(("small", 2)) - order.index(("small", 1)) < 20
    assert max(times.values()) - min(times.values()) > (len(times) - 20) / 20 - 0.5


def test_a_call_that_is_only_queueing_uses_up_no_attempts(runtime, monkeypatch):
    monkeypatch.setattr(rate_limits, "LEAST_FIRST_GUESS", 1e9)
    answered = []
    refusals = []

    async def unlucky(_):
        if len(refusals) > retry.ATTEMPTS:
            return "At last."
        seen = len(answered)
        while len(answered) < seen + 2:
            await asyncio.sleep(0.001)
        refusals.append(1)
        raise RateLimited("429", wait=0)

    def lucky(request):
        answered.append(1)
        return "Done." if len(refusals) > retry.ATTEMPTS else call("ls", pattern=str(request.turn))

    model = ScriptedModel({"lead": [delegate(a="Go", b="Go"), "End."], "a": unlucky, "b": lucky})
    run = runtime.run(Agent(model=model), "Go")

    assert (run.status, run.findings[0].text) == ("done", "At last.\n")
    assert sum(event.kind == "retry" for event in run.events()) == retry.ATTEMPTS + 1


def test_a_service_that_refuses_everybody_stops_the_run(runtime, monkeypatch):
    monkeypatch.setattr(rate_limits, "LEAST_FIRST_GUESS", 1e9)

    def refuse(_):
        raise RateLimited("429: slow down", wait=0)

    model = ScriptedModel(refuse)
    run = runtime.run(Agent(model=model), "Go")

    assert (run.status, len(model.requests), run.unconfirmed_cost) == ("stopped", retry.ATTEMPTS, 0)


def test_a_call_that_queues_holds_no_reservation_and_can_be_cancelled(runtime):
    agent = Agent(model=Model(ScriptedModel([call("ls"), "Done."]), requests_per_minute=1))

    async def main():
        running = asyncio.create_task(runtime.arun(agent, "Go", id="r"))
        query = store_of(runtime).db.query
        await asyncio.to_thread(eventually, lambda: query("SELECT 1 FROM events WHERE kind='wait'"))
        assert [row["state"] for row in query("SELECT state FROM calls")] == ["paid"]
        runtime.get("r").cancel()
        return await running

    run = asyncio.run(main())
    assert (run.status, run.unconfirmed_cost) == ("cancelled", 0)


def test_a_rate_limit_adds_no_round_trip_to_a_reservation(monkeypatch):
    store = Store(shared().clean_database())
    statements = []
    store.create("r", "agent", SPEC, {})
    ledger = store.record("r").ledger
    execute = postgres._execute
    monkeypatch.setattr(postgres, "_execute", lambda *args: statements.append(1) or execute(*args))
    endpoint = connect(Model("offline", requests_per_minute=60))
    rate = Service(endpoint.service).admission(endpoint, NOTHING, None, minds_outage=False)

    with closing(store):
        ticket = ledger.reserve(Reservation("call", "lead", "turn", "m", 0, 0), rate)
    assert (ticket.marks, len(statements)) == ({"own requests": 1}, 2)
