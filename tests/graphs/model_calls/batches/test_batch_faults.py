"""Whatever a provider does with a batch, nothing is paid for twice."""

from collections import Counter

import pytest
from batch_server import (
    EXPIRED,
    INVALID,
    MODELS,
    OVERLOADED,
    Batch,
    Error,
    queued,
    task_of,
    work_until,
)
from support import Strict

from jitney import Model, ScriptedModel
from jitney.agents.models.protocol import Denied
from jitney.graphs.model_calls.batches import sender


def answers(count):
    return [f"Answer {n}" for n in range(count)]


def once(value):
    values = [value]
    return lambda batch: values.pop() if values else None


def stages(run):
    return [event.data["stage"] for event in run.events() if event.kind == "batch"]


def test_only_what_expired_or_met_a_fault_is_tried_again(runtime, server, job, name):
    faults = {"1": [EXPIRED, EXPIRED], "2": [OVERLOADED], "3": [INVALID]}
    server.answer = lambda body: (faults.get(task_of(body)) or [f"Answer {task_of(body)}"]).pop()
    run = runtime.run(job(4, name))

    assert [batch.tasks for batch in server.batches.values()] == [[*"0123"], [*"12"], ["1"]]
    assert run.answer[:3] == answers(3) and "the schema is not valid" in run.answer[3]
    assert (run.cost, run.unconfirmed_cost) == (pytest.approx(0.03), 0)


def test_a_request_that_is_never_answered_stops_the_run_or_falls_back(runtime, server, job):
    server.answer = lambda body: OVERLOADED
    assert runtime.run(job(1, fallback=Strict(["Instead."]))).answer == ["Instead."]
    assert len(server.batches) == 3

    run = runtime.run(job(2))
    assert run.status == "stopped" and "is not answering: Overloaded" in run.reason
    server.answer = lambda body: "At last."
    assert run.resume().wait().answer == ["At last."] * 2


def test_a_batched_fallback_is_not_passed_over_when_its_answer_comes(runtime, server, job):
    def deny(request):
        raise Denied("No.")

    first = ScriptedModel(lambda request: "Bought twice." if server.batches else deny(request))
    model = Model(first, fallback=Model(MODELS["anthropic"], batch=True))
    assert runtime.run(job(1, agent={"model": model})).answer == answers(1)


@pytest.fixture
def small_trials(monkeypatch):
    monkeypatch.setattr(sender, "TRIAL_ABOVE", 5)
    monkeypatch.setattr(sender, "TRIAL_CALLS", 2)


def test_a_request_that_all_would_fail_shows_in_a_trial(runtime, server, job, name, small_trials):
    server.answer = lambda body: INVALID if "Broken" in str(body) else f"Answer {task_of(body)}"
    run = runtime.run(job(9, name, {"instructions": "Broken"}), id="r")
    assert run.status == "stopped" and server.sizes == [2]
    assert "none of the first 2 requests" in run.reason and "schema is not valid" in run.reason

    assert runtime.run(job(9, name, {"instructions": "Mended"}), id="r").answer == answers(9)
    assert server.sizes == [2, 2, 7]


def test_a_trial_of_bad_records_is_passed_by_a_resume(runtime, server, job, small_trials):
    server.answer = lambda body: INVALID if task_of(body) in "01" else f"Answer {task_of(body)}"
    assert runtime.run(job(9)).resume().wait().answer[2:] == answers(9)[2:]


@pytest.mark.parametrize(("limit", "value"), [("MOST_CALLS", 4), ("MOST_BYTES", 1)])
def test_more_than_a_batch_holds_goes_in_several(runtime, server, job, monkeypatch, limit, value):
    monkeypatch.setattr(sender, limit, value)
    assert runtime.run(job(6)).answer == answers(6)
    assert server.sizes == ([4, 2] if value == 4 else [1] * 6)


def test_a_batch_that_is_too_large_for_the_provider_is_halved(runtime, server, job, name):
    def refuse_large(batch):
        if len(batch.requests) > 2 and name == MODELS["anthropic"]:
            return Error(413, "request_too_large")
        batch.failure = "token_limit_exceeded" * (len(batch.requests) > 2)
        return None

    server.before_create = refuse_large
    assert runtime.run(job(8, name)).answer == answers(8)
    assert server.billed_tasks == [*"01234567"]


def test_what_a_full_queue_turned_away_waits_for_the_batch_that_fills_it(
    runtime, server, job, monkeypatch
):
    def hold_one(batch):
        is_full = any(not (b.results or b.failure) for b in server.batches.values())
        batch.failure = "token_limit_exceeded" * is_full

    monkeypatch.setattr(sender, "MOST_CALLS", 2)
    server.before_create = hold_one
    server.is_held = True
    run = queued(runtime, job(4, MODELS["openai"]))
    work_until(run, lambda: server.looks > 8)
    server.is_held = False
    assert run.wait().answer == answers(4) and server.sizes == [2, 2, 2]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (Error(404, "not_found_error"), "has no batches"),
        (Error(401, "authentication_error"), "the key was rejected"),
        (INVALID, "the schema is not valid"),
    ],
)
def test_a_refused_batch_stops_the_run_and_costs_nothing(runtime, server, job, error, cause):
    server.before_create = once(error)
    run = runtime.run(job(3), max_cost=0.35)
    assert run.status == "stopped" and cause in run.reason and run.unconfirmed_cost == 0
    assert run.resume().wait().answer == answers(3) and server.sizes == [3]


def test_a_file_that_openai_does_not_accept_stops_the_run(runtime, server, job):
    server.after_create = lambda batch: setattr(batch, "failure", "model_not_found")
    run = runtime.run(job(3, MODELS["openai"]))
    assert run.status == "stopped" and "model_not_found: It cannot be taken" in run.reason


@pytest.mark.parametrize(
    ("error", "expected"),
    [(Error(429, "rate_limit_error"), ["refused"]), (Error(500, "api_error"), ["lost", "unsent"])],
)
def test_a_batch_that_was_not_made_is_sent_again(runtime, server, job, name, error, expected):
    server.before_create = once(error)
    run = runtime.run(job(3, name))
    assert run.answer == answers(3) and stages(run) == [*expected, "sent", "ended"]


def test_a_batch_whose_id_was_lost_is_told_from_other_programs(runtime, server, job, name):
    def lose_among_others(batch):
        for n in range(4):
            requests = {f"other-{i}": {"task": "TASK other"} for i in range(3)}
            server.batches[f"other_{n}"] = Batch(f"other_{n}", requests, metadata={})
        return Error(500, "api_error")

    server.after_create = lose_among_others
    run = runtime.run(job(3, name))

    assert run.answer == answers(3) and stages(run) == ["lost", "found", "ended"]
    assert Counter(server.billed_tasks) == {"0": 1, "1": 1, "2": 1, "other": 12}
    assert run.cost == pytest.approx(0.03) and not any("other" in id for id in server.deleted)


def test_unknown_repeated_and_unbilled_missing_results_do_no_harm(runtime, server, job, name):
    def garble(results):
        kept = [result for result in results if result[1] != EXPIRED]
        return [("stranger", "Who?"), *kept, *kept]

    faults = [EXPIRED]
    server.answer = lambda body: faults.pop() if faults else f"Answer {task_of(body)}"
    server.edit_results = garble
    run = runtime.run(job(3, name))
    assert run.answer == answers(3) and server.sizes == [3, 1]
    assert run.cost == pytest.approx(0.03)


def test_a_billed_reply_that_is_missing_is_bought_again_only_by_a_resume(
    runtime, server, job, name
):
    server.edit_results = lambda results: results[1:]
    run = runtime.run(job(3, name))
    assert run.status == "stopped" and "1 of the results of the batch batch_0" in run.reason
    assert (run.cost, run.unconfirmed_cost) == pytest.approx((0.02, 0.1))

    server.edit_results = lambda results: results
    assert run.resume().wait().answer == answers(3) and server.sizes == [3, 1]


def test_results_that_have_lapsed_stop_the_run_and_stay_counted(runtime, server, job, name):
    server.is_held = True
    run = queued(runtime, job(2, name))
    work_until(run, lambda: server.looks)
    server.batches.clear()

    assert run.wait().status == "stopped" and "Resume the run to buy them again" in run.reason
    assert run.unconfirmed_cost == pytest.approx(0.2) and not server.batches


def test_another_key_that_cannot_see_the_batch_gives_nothing_up(runtime, server, job, monkeypatch):
    server.is_held = True
    run = queued(runtime, job(2))
    work_until(run, lambda: server.looks)
    batches = dict(server.batches)
    server.batches.clear()
    monkeypatch.setenv("ANTHROPIC_API_KEY", "of-another-workspace")
    assert run.wait().status == "stopped" and "the key that it was sent with" in run.reason

    server.batches |= batches
    server.is_held = False
    assert run.resume().wait().answer == answers(2) and server.sizes == [2]
