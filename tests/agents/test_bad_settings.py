"""Settings that read as one thing and would do another."""

import time

import pytest

from jitney import Agent, Limits, UsageError, tool

OFFLINE = Agent(model="offline")


@pytest.mark.parametrize(
    "unix_time", [time.time(), int(time.time()) - 60, time.time() * 1000], ids="abc"
)
def test_a_unix_time_is_refused_wherever_seconds_are_taken(runtime, unix_time):
    run = runtime.submit(OFFLINE, "Go.")
    calls = [
        lambda: runtime.run(OFFLINE, "Go.", deadline=unix_time),
        lambda: runtime.submit(OFFLINE, "Go.", max_wait=unix_time),
        lambda: run.resume(deadline=unix_time),
        lambda: run.wait(unix_time),
        lambda: Limits(timeout=unix_time),
        lambda: Limits(sub_timeout=unix_time),
        lambda: Limits(tool_timeout=unix_time),
        lambda: tool(timeout=unix_time),
    ]
    for call in calls:
        with pytest.raises(UsageError, match="looks like a Unix time"):
            call()
    assert len(runtime.runs()) == 1


@pytest.mark.parametrize("words", ["run Go --deadline", "resume r --max-wait", "wait r --timeout"])
def test_a_unix_time_is_refused_as_a_flag(runtime, cli, words):
    runtime.submit(OFFLINE, "Go.", id="r")
    done = cli(*words.split(), int(time.time()), "--store", "store")

    assert done.returncode == 2 and "Unix time" in done.stderr


def test_ten_years_are_a_duration():
    assert Limits(timeout=315_360_000).timeout == 315_360_000


@pytest.mark.parametrize(
    "sentence",
    [
        "You are a helpful assistant. Answer in French.",
        "You are terse",
        "Answer in French",
        "Be brief",
        "Speak French.",
        "Summarise the contract",
        "Du bist ein hilfreicher Assistent",
        "请用法语回答。",
    ],
)
def test_a_sentence_is_refused_as_a_name(sentence):
    with pytest.raises(UsageError, match="goes in instructions="):
        Agent(sentence)


@pytest.mark.parametrize(
    "name", ["reviewer", "Senior Code Reviewer", "Dr. Watson", "plan a", "do-it", "v1.2", "审查员"]
)
def test_a_few_words_are_a_name(name):
    assert Agent(name).name == name
