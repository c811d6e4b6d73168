import asyncio

import pytest
from pydantic import BaseModel
from support import Strict, call, delegate, filler, reply, store_of

from jitney import Agent, JitneyError, Limits, ScriptedModel
from jitney.agents.models.protocol import ModelError


def fan_out(runtime, scripts, first=None, **settings):
    first = first or delegate(**dict.fromkeys(scripts, "Look into it."))
    model = Strict({"lead": [first, "Done."], **scripts})
    run = runtime.run(Agent(model=model, **settings), "The lead's own task")
    assert run.answer == "Done."
    assert not model.rejected
    return model, {finding.agent: finding for finding in run.findings}


def test_the_lead_gets_a_path_for_an_80_kb_reply_and_none_of_its_text(runtime):
    text = filler("secret", 80_000)
    model, findings = fan_out(runtime, {"a": [text]})

    assert findings["a"].file.read_text() == findings["a"].text == text + "\n"
    assert model.of("lead")[-1].results == [f"/findings/a.md done {(len(text) + 1) / 1e3:.1f} KB"]
    assert "secret" not in model.of("lead")[-1].text
    assert "The lead's own task" not in model.of("a")[0].text


def test_one_raises_one_hangs_one_finishes(runtime):
    def raises(_):
        raise RuntimeError("words of the sub-agent")

    async def hangs(_):
        await asyncio.Future()

    scripts = {"a": raises, "b": [["Half way.", call("ls")], hangs], "c": ["Found."]}
    model, findings = fan_out(runtime, scripts, limits=Limits(sub_timeout=2))

    assert [f.status for f in findings.values()] == ["failed", "partial", "done"]
    assert "words of the sub-agent" in findings["a"].cause
    assert "words of the sub-agent" not in model.of("lead")[-1].text
    assert findings["b"].text.startswith("Half way.")
    assert findings["c"].text == "Found.\n"


def refused(_):
    raise ModelError("400: bad request")


@pytest.mark.parametrize(
    ("move", "status", "requests", "kept"),
    [
        (reply(), "failed", 3, ""),
        (reply(" \n"), "failed", 3, ""),
        (reply("I will not", "refusal"), "failed", 1, ""),
        (reply("odd", "a_new_stop_reason"), "failed", 3, ""),
        (reply("The first half", "max_tokens"), "partial", 2, "The first half"),
        (refused, "failed", 1, "400: bad request"),
    ],
)
def test_a_reply_that_is_no_result_is_never_done(runtime, move, status, requests, kept):
    model, findings = fan_out(runtime, {"a": [move]})

    assert findings["a"].status == status
    assert f"[{status}: " in findings["a"].file.read_text()
    assert kept in findings["a"].text
    assert "I will not" not in findings["a"].text
    assert len(model.of("a")) == requests


def test_a_reply_that_was_cut_off_is_tried_with_more_room_and_its_call_does_not_run(runtime):
    half = {
        "type": "tool_use",
        "id": "x",
        "name": "write",
        "input": {"path": "/notes/n", "text": ""},
    }
    cut = reply("Half", "max_tokens")
    cut.content.append(half)
    moves = [lambda r: cut if r.max_tokens == 16_000 else call("ls", path="/notes"), "Whole."]
    model, findings = fan_out(runtime, {"a": moves})

    assert [request.max_tokens for request in model.of("a")] == [16_000, 32_000, 16_000]
    assert "/notes/n" not in model.of("a")[-1].text
    assert findings["a"].text == "Whole.\n"


def test_every_path_exists_and_what_was_written_is_kept(runtime):
    writes = [call("write", path="/findings/b.md", text="The real report."), "done"]
    trespass = [call("write", path="/findings/b.md", text="Mine now."), lambda r: r.results[0]]
    _, findings = fan_out(runtime, {"a": ["Saved to report.md"], "b": writes, "c": trespass})

    assert findings["a"].file.read_text() == "Saved to report.md\n"
    assert findings["b"].file.read_text() == "The real report.\n\ndone\n"
    assert "Write to /findings/c.md" in findings["c"].text


def test_any_names_get_a_history_and_a_finding_each(runtime):
    names = ["x", "x", "X", "../../up", "a/b", "会话", "lead", "", "n" * 400, "\0\ud800"]
    tasks = [{"name": name, "brief": f"Brief {i}."} for i, name in enumerate(names)]
    again = [{"name": "x", "brief": f"Brief {len(names)}."}]
    lead = [call("delegate", tasks=tasks), call("delegate", tasks=again), "Done."]
    model = Strict({"lead": lead, "*": [lambda request: request.text]})

    findings = runtime.run(Agent(model=model), "Go", id="r").findings

    assert len({finding.file for finding in findings}) == len(names) + 1
    for i, finding in enumerate(findings):
        assert finding.file.parent == store_of(runtime).run_folder("r") / "findings"
        assert f"Brief {i}." in finding.file.read_text()
        assert finding.text.count("Brief") == 1
    assert findings[5].path == "/findings/会话.md"


def test_when_every_agent_delegates_depth_and_count_are_capped(runtime):
    model = Strict([delegate(a="Deeper", b="Deeper"), lambda request: request.results[0]])

    run = runtime.run(Agent(model=model, limits=Limits(depth=2, agents=5)), "Go")

    texts = {finding.agent: finding.text for finding in run.findings}
    assert sorted(texts) == ["a", "a/a", "a/b", "b"]
    assert "cannot delegate at this depth" in texts["a/a"]
    assert "has room for 1 more" in texts["b"]
    assert "/findings/a/b.md done" in texts["a"]


def test_an_agent_that_repeats_a_call_is_warned_then_stopped(runtime):
    model, findings = fan_out(runtime, {"a": lambda _: ["Still looking.", call("ls")]})

    assert ["same calls" in request.text for request in model.of("a")] == [False] * 3 + [True] * 3
    assert findings["a"].status == "partial"
    assert "Still looking." in findings["a"].text


def test_the_same_call_with_new_results_is_no_loop(runtime):
    pages = iter(range(100))

    def next_page() -> int:
        return next(pages)

    _, findings = fan_out(runtime, {"a": [*[call("next_page")] * 12, "All."]}, tools=[next_page])

    assert findings["a"].status == "done"


def test_an_agent_is_told_of_its_last_turn(runtime):
    script = {"a": lambda request: call("ls", pattern=f"*{request.turn}")}
    model, findings = fan_out(runtime, script, limits=Limits(sub_turns=3))

    assert ["last turn" in request.text for request in model.of("a")] == [False, False, True]
    assert (findings["a"].status, findings["a"].cause) == ("partial", "it ran out of turns")


def test_max_parallel_bounds_calls_in_flight_at_every_depth(runtime):
    in_flight = 0
    most = 0

    async def slow(request):
        nonlocal in_flight, most
        in_flight += 1
        most = max(most, in_flight)
        await asyncio.sleep(0.05)
        in_flight -= 1
        is_parent = request.turn == 1 and "/" not in request.agent
        width = 14 if request.agent == "lead" else 2
        return delegate(**{f"n{i}": "Go" for i in range(width)}) if is_parent else "Done."

    run = runtime.run(Agent(model=Strict(slow), limits=Limits(depth=2)), "Go", max_parallel=3)

    assert len(run.findings) == 14 * 3
    assert most == 3


class Count(BaseModel):
    count: int


def test_named_sub_agents_have_their_own_instructions_tools_and_model(runtime):
    def tally() -> int:
        return 3

    own = Strict([call("tally"), '{"count": 3}'])
    cheap = Strict(["General."])
    counter = Agent("counter", instructions="Count things.", tools=[tally], model=own, output=Count)
    tasks = [{"name": "a", "brief": "Count", "agent": "counter"}, {"name": "b", "brief": "Look"}]
    wrong = call("delegate", tasks=[{"name": "c", "brief": "Look", "agent": "nobody"}])
    lead = Strict([wrong, call("delegate", tasks=tasks), "Done."])

    run = runtime.run(Agent(model=lead, sub_agents=[counter], sub_model=cheap), "Go")

    assert "counter: Count things." in lead.requests[0].system[0]["text"]
    assert "There are: counter" in lead.requests[1].results[0]
    assert own.requests[0].system[0]["text"].endswith("Count things.")
    assert "tally" not in [tool["name"] for tool in cheap.requests[0].tools]
    assert [(f.value, f.text) for f in run.findings] == [
        (Count(count=3), '{"count": 3}\n'),
        (None, "General.\n"),
    ]


def test_a_typed_result_is_repaired_a_bounded_number_of_times(runtime):
    mended = Strict(["three", '{"count": "x"}', 'Here:\n```json\n{"count": 3}\n```'])
    assert runtime.run(Agent(model=mended, output=Count), "Go").answer == Count(count=3)
    assert "count: Input should be a valid integer" in mended.requests[2].text

    hopeless = Strict(lambda _: "three")
    run = runtime.run(Agent(model=hopeless, output=Count), "Go")
    assert (run.status, len(hopeless.requests)) == ("failed", 3)
    with pytest.raises(JitneyError, match="did not fit its type"):
        _ = run.answer


def test_a_brief_too_large_for_the_budget_fails_only_its_own_agent(runtime):
    first = delegate(a=filler("brief", 200_000), b="Small")
    _, findings = fan_out(runtime, {"*": ["Found."]}, first)

    assert [finding.status for finding in findings.values()] == ["failed", "done"]


def test_retry_runs_only_the_failed_sub_agents_and_tells_those_above(runtime):
    attempts = []

    def flaky(request):
        attempts.append(request.turn)
        return reply(stop="refusal") if len(attempts) == 1 else "Found at last."

    model = Strict(
        {
            "lead": [delegate(a="Go", b="Go"), "First answer.", "Second answer."],
            "a": [delegate(deep="Go"), "Nothing below.", "Something below."],
            "a/deep": flaky,
            "b": ["Fine."],
        }
    )
    run = runtime.run(Agent(model=model, limits=Limits(depth=2)), "Go")
    assert run.answer == "First answer."

    assert run.retry().wait().answer == "Second answer."
    assert {f.agent: f.status for f in run.findings} == dict.fromkeys(["a", "b", "a/deep"], "done")
    assert run.findings[-1].text == "Found at last.\n"
    assert len(model.of("b")) == 1
    assert "/findings/a/deep.md" in model.of("a")[-1].messages[-1]["content"][-1]["text"]
    assert not model.rejected


def test_a_script_that_runs_out_says_so(runtime):
    run = runtime.run(Agent(model=ScriptedModel([call("ls")])), "Go")

    assert "no move for turn 2 of lead" in run.reason


def test_time_spent_queueing_for_a_call_is_not_the_sub_agents(runtime):
    async def slow(_):
        await asyncio.sleep(0.3)
        return "Found."

    model = Strict({"lead": [delegate(**dict.fromkeys("abcdefgh", "Go")), "Done."], "*": slow})
    run = runtime.run(Agent(model=model, limits=Limits(sub_timeout=2)), "Go", max_parallel=1)

    assert {finding.status for finding in run.findings} == {"done"}


def test_a_named_sub_agent_keeps_its_own_lower_depth(runtime):
    leaf = Agent("leaf", limits=Limits(depth=0))
    first = call("delegate", tasks=[{"name": "a", "brief": "Go", "agent": "leaf"}])
    model, _ = fan_out(runtime, {"a": ["Found."]}, first, sub_agents=[leaf], limits=Limits(depth=3))

    assert "delegate" not in [tool["name"] for tool in model.of("a")[0].tools]


def test_a_sub_agent_that_its_parent_cuts_short_ends_as_any_other_does(runtime):
    async def hangs(_):
        await asyncio.Future()

    model = Strict({"lead": [delegate(a="Go"), "Done."], "a": hangs})
    run = runtime.run(Agent(model=model, limits=Limits(timeout=1)), "Go")

    ends = {event.agent: event.data["cause"] for event in run.events() if event.kind == "end"}
    assert ends == {"lead": "it ran out of time", "a": "its parent ended"}
    assert run.findings[0].text == "[partial: its parent ended]\n"
