import json
import re
from itertools import pairwise

import pytest
from support import Strict, call, delegate, filler, journal, reply, size_of

from jitney import Agent, Compression, Model, UsageError, tool
from jitney.agents.models.protocol import Denied, ModelError, StaleThinking

BUDGET = 12_000


@tool(read_only=True)
def fetch(n: int, size: int = 4_000) -> str:
    return filler(f"page-{n}", size)


def reading(turns, *then, talk=0):
    """Fetch a page a turn. With `talk`, say enough that clearing alone cannot keep up."""
    return [
        [f"Turn {n}. " + "Thinking aloud. " * talk, call("fetch", n=n)] for n in range(turns)
    ] + list(then)


def work(runtime, model, task="The task", tools=(fetch,), options=None, **settings):
    compression = Compression(**{"context_budget": BUDGET, **settings})
    agent = Agent(model=model, tools=tools, compression=compression)
    run = runtime.run(agent, task, **options or {})
    assert run.status == "done", run.reason
    assert max(map(size_of, model.requests)) <= compression.context_budget
    assert set(model.rejected) <= {"too long"}
    return run


def unmarked(request):
    return json.loads(re.sub(r', "cache_control": \{[^}]*\}', "", json.dumps(request.messages)))


def test_clearing_leaves_placeholders_that_lead_to_the_original(runtime):
    def follow_placeholder(request):
        [path] = re.findall(r"\[cleared: fetch 0, [\d.]+ KB, (/history/\S+)\]", request.text)
        return call("read", path=path)

    model = Strict(reading(16, follow_placeholder, "Done."))
    work(runtime, model, context_budget=20_000)

    assert re.sub(r"(?m)^\d+\t", "", model.requests[-1].results[0]).strip() == fetch(0)
    for n, request in enumerate(model.requests[3:17], 3):
        assert all(fetch(hot) in request.text for hot in range(n - 3, n))


def test_between_clearings_each_request_extends_the_one_before(runtime):
    model = Strict(reading(40, "Done."))
    run = work(runtime, model, context_budget=30_000)

    sent = list(map(unmarked, model.requests))
    edits = [later[: len(earlier)] != earlier for earlier, later in pairwise(sent)]
    assert sum(edits) == len(journal(run, kind="clear")) == 2
    assert len({json.dumps([r.system, r.tools]) for r in model.requests}) == 1


def test_the_task_the_rules_and_later_messages_outlive_a_forgetful_summary(runtime, tmp_path):
    (tmp_path / "AGENTS.md").write_text("Always wear a hat.")

    def interject(_):
        runtime.get("r").send("Also count the stairs.")
        return call("fetch", n=99)

    model = Strict([interject, *reading(40, "Done.", talk=40)], summary="Nothing of note.")
    work(runtime, model, "Find the lighthouse.", options={"dir": tmp_path, "id": "r"})

    assert len(model.summaries) > 1
    for request in model.of("lead")[1:]:
        whole = request.system[0]["text"] + request.text
        for words in ("Find the lighthouse.", "Always wear a hat.", "Also count the stairs."):
            assert whole.count(words) == 1


def test_the_plan_is_shown_as_last_written_and_notes_are_indexed(runtime):
    writes = [
        call("write", path="/notes/plan.md", text="- [ ] one"),
        call("edit", path="/notes/plan.md", old="[ ]", new="[x]"),
        call("write", path="/notes/facts.md", text="A fact."),
        call("write", path="/notes/plan.md", text=filler("plan", 9_000)),
        delegate(helper="Help"),
    ]
    script = {"lead": [writes, *reading(30, "Done.", talk=40)], "helper": ["Helped."]}
    model = Strict(script, summary="Still to do: one")
    work(runtime, model)

    assert "Move the detail to other notes" in model.of("lead")[1].results[3]
    assert "<plan>\n- [x] one\n</plan>" in model.requests[-1].text
    assert (
        "<index>\n/notes/facts.md\n/findings/helper.md done 8 B\n</index>"
        in model.requests[-1].text
    )


def fails(error):
    def summarise(_):
        raise error

    return summarise


@pytest.mark.parametrize(
    "summary",
    [
        lambda _: reply(),
        lambda _: reply("Half a summ", "max_tokens"),
        lambda _: reply("No.", "refusal"),
        lambda _: call("ls"),
        fails(ModelError("400")),
        fails(Denied("no access to this model")),
        fails(RuntimeError("a fault in the provider")),
    ],
)
def test_a_summary_that_fails_gives_way_to_a_digest_by_rule(runtime, summary):
    recall = call("grep", pattern="page-0 line 7 ", path="/history")
    model = Strict(reading(20, recall, "Done.", talk=40), summary=summary)
    run = work(runtime, model)

    assert {event["by"] for event in journal(run, kind="summary")} == {"rule"}
    assert "Half a summ" not in model.requests[-1].text
    assert "No summary could be made" in model.requests[-1].text
    assert "page-0 line 7 of plain words" in model.requests[-1].results[0]


def test_a_summary_that_is_too_long_is_cut_and_kept_whole_in_history(runtime):
    recall = call("grep", pattern="windy line 500 ", path="/history")
    model = Strict(reading(20, recall, "Done.", talk=40), summary=filler("windy", 40_000))
    work(runtime, model)

    assert "windy line 500 of plain words" in model.requests[-1].results[0]


def test_every_request_fits_a_summary_model_with_half_the_window(runtime):
    summariser = Strict(
        [], summary=lambda r: f"Up to {re.findall('## Turn (.*)', r.text)[-1]}", window=3_000
    )
    model = Strict(reading(30, "Done.", talk=40))
    settings = {
        "summary_model": Model(summariser, window=3_000),
        "summary_instructions": "Keep ids.",
    }
    run = work(runtime, model, **settings)

    assert not model.summaries and not summariser.rejected
    assert {event["by"] for event in journal(run, kind="summary")} == {"model"}
    assert all("Keep ids." in request.text and not request.tools for request in summariser.requests)
    assert "<summary>\nUp to" in summariser.requests[1].text


def test_a_pinned_part_over_the_budget_is_refused_before_any_call(runtime):
    model = Strict([])
    agent = Agent(model=model, compression=Compression(context_budget=BUDGET))

    with pytest.raises(UsageError, match="of them for the task") as refusal:
        runtime.run(agent, filler("task", 40_000))
    assert not model.requests and not runtime.runs()

    enough = int(re.search(r"\(([\d,]+) would", str(refusal.value))[1].replace(",", ""))
    work(runtime, Strict(reading(12, "Done.")), filler("task", 40_000), context_budget=enough)


def test_messages_that_outgrow_the_budget_stop_the_run_until_it_is_raised(runtime):
    model = Strict(["First.", "Second."])
    run = work(runtime, model, options={"id": "r"})

    assert run.send(filler("message", 45_000)).wait().status == "stopped"
    assert "for the messages sent" in run.reason
    assert work(runtime, model, options={"id": "r"}, context_budget=40_000).answer == "Second."


def test_an_overflow_sets_the_budget_for_every_agent_and_after_a_resume(runtime):
    lead = reading(14, delegate(a="Read"), "Done.", *reading(14, "Again."))
    model = Strict({"lead": lead, "a": reading(14, "Read.")}, window=BUDGET)
    run = work(runtime, model, context_budget=60_000)

    assert run.send("Once more").wait().answer == "Again."
    assert model.rejected == ["too long"]


def test_ten_results_that_are_together_over_the_budget_each_enter_as_a_preview(runtime):
    model = Strict([[call("fetch", n=n) for n in range(10)], *reading(10, "Done.")])
    run = work(runtime, model)

    for n, preview in enumerate(model.requests[1].results):
        assert preview.startswith(f"page-{n} line 0") and preview.endswith(fetch(n)[-60:])
        assert re.search(r"are in /history/\d+-result.txt", preview)
    assert sorted(e["text"] for e in journal(run, kind="result")[:10]) == [
        fetch(n) for n in range(10)
    ]


def test_a_turn_too_large_even_as_previews_is_still_in_history(runtime):
    flood = [call("fetch", n=n, size=400) for n in range(300)]
    recall = call("grep", pattern="page-299 line 3 ", path="/history")
    model = Strict([flood, recall, "Done."])
    work(runtime, model)

    assert "page-299 line 3 of plain" in model.requests[-1].results[0]


def test_large_arguments_are_cleared_too(runtime):
    write = call("write", path="/notes/long.md", text=filler("argument", 5_000))
    recall = call("grep", pattern="argument line 9 ", path="/history")
    model = Strict([write, *reading(10, recall, "Done.")])
    work(runtime, model)

    cleared = model.requests[-2].messages[1]["content"][0]["input"]
    assert cleared["path"] == "/notes/long.md"
    assert re.fullmatch(r"\[cleared: 5\.\d KB, /history/\d+-reply.txt\]", cleared["text"])
    assert "argument line 9 of plain" in model.requests[-1].results[0]


def test_a_history_wholly_in_chinese_keeps_to_the_budget(runtime):
    def fetch(n: int) -> str:
        return f"第{n}页。" + "会话在过期之后被清除。" * 150

    model = Strict(
        [["继续阅读。" * 40, call("fetch", n=n)] for n in range(25)] + ["完。"],
        summary="摘要。" * 900,
    )
    assert journal(work(runtime, model, "阅读", [fetch]), kind="summary")


def test_results_of_a_spared_tool_are_never_cleared(runtime):
    def contract() -> str:
        return filler("contract", 1_500)

    model = Strict([call("contract"), *reading(10, "Done.")])
    run = work(runtime, model, tools=[fetch, contract], never_clear=["contract"])

    assert journal(run, kind="clear")
    assert contract() in model.requests[-1].text


def test_each_clearing_is_announced_once_and_the_warning_goes_with_it(runtime):
    model = Strict(reading(40, "Done."))
    run = work(runtime, model, context_budget=20_000)

    warnings = [request.text.count("soon be cleared") for request in model.of("lead")]
    compressions = len(journal(run, kind="clear") + journal(run, kind="summary"))
    assert max(warnings) == 1
    assert list(pairwise(warnings)).count((1, 0)) == compressions > 1


def test_a_fold_replaces_the_stretch_before_it_once_that_is_worthwhile(runtime):
    early = call("fold", learned="Too little to fold.")
    late = call("fold", learned="The door is blue.")
    model = Strict([early, *reading(5, late, call("ls"), "Done.")])
    run = work(runtime, model, context_budget=20_000)

    assert [(e["by"], e["through"]) for e in journal(run, kind="summary")] == [("agent", 7)]
    assert (
        "<summary>\nToo little to fold.\n\nThe door is blue.\n</summary>" in model.requests[-1].text
    )
    assert "page-" not in model.requests[-1].text and not model.summaries


def test_thinking_that_the_service_calls_stale_is_stripped_for_good(runtime):
    def picky(request):
        if "thinking" in json.dumps(request.messages):
            raise StaleThinking("bound to a different conversation")
        return call("fetch", n=9)

    model = Strict(reading(2, picky, "Done."))
    work(runtime, model)

    assert json.dumps(model.requests[-1].messages).count('"signature"') == 1


def test_changed_instructions_on_resume_do_not_replay_void_thinking(runtime):
    model = Strict(reading(2, "First.", "Second."))
    runtime.run(Agent(model=model, tools=[fetch]), "Go", id="r").send("More")

    assert (
        runtime.run(Agent(model=model, instructions="Be brief."), "Go", id="r").answer == "Second."
    )
    assert not model.rejected


def test_rules_of_a_subfolder_are_shown_once_on_the_first_read_there(runtime, tmp_path):
    (tmp_path / "w/api").mkdir(parents=True)
    (tmp_path / "w/api/AGENTS.md").write_text("Never log a token.")
    (tmp_path / "w/api/a.py").write_text("a = 1\n")
    look = call("read", path="api/a.py")
    model = Strict([call("ls"), look, look, "Done."])
    work(runtime, model, options={"dir": tmp_path / "w"})

    assert [r.text.count("Never log a token.") for r in model.requests] == [0, 0, 1, 1]
