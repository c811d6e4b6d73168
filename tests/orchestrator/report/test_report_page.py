"""The report of real runs, in headless Chromium."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from pages import MARKUP, PRICE, aside, scripted
from playwright.sync_api import expect
from support import store_of

from jitney import Agent, Compression, Model, ScriptedModel, workflow
from jitney.agents.context import events
from jitney.agents.context.journal import to_store
from jitney.agents.models.protocol import Denied, Reply, Transient, Usage
from jitney.memory_store.run.agents import NewAgent

call = ScriptedModel.call


def delegate(*names):
    return call("delegate", tasks=[{"name": name, "brief": f"Look at {name}."} for name in names])


def test_it_shows_the_answer_agents_findings_and_costs(run, open_report):
    usage = Usage(input=50_000, cache_read=2_000_000, cache_write=120_000, output=40_000)
    dear = Reply([{"type": "text", "text": "# Found\n\n| a |\n|--:|\n| 1 |"}], "end_turn", usage)
    script = {"lead": [delegate("broken", "dear"), "It is **fine**."], "dear": [dear], "broken": []}
    page = open_report(run(scripted(script), "Is it fine?"))

    expect(page.locator("h1")).to_have_text("Is it fine?")
    expect(page.locator("#status")).to_have_text("done")
    expect(page.locator("#outcome strong")).to_have_text("fine")
    expect(page.locator("#lanes .name")).to_have_text(["lead", "brokenfailed", "dear"])
    lead, child = (page.locator(".working").nth(n).bounding_box() for n in (0, 2))
    assert lead["x"] < child["x"] < lead["x"] + lead["width"]

    page.locator("#lanes").focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator("#agent .callout")).to_contain_text("the script has no move")
    page.keyboard.press("End")
    expect(page.locator("#agent .prose td.right")).to_have_text("1")
    page.get_by_role("tab", name="Finding").press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#agent .bill :is(tbody, tfoot) tr")).to_have_text(
        [
            "Cache read2,000,000$0.200",
            "Cache write120,000$0.300",
            "Input50,000$0.100",
            "Output40,000$0.400",
            "Total2,210,000$1.00",
        ]
    )
    page.locator("#order").select_option("cost")
    expect(page.locator("#lanes .name").first).to_have_text("dear")
    page.reload()
    expect(page.locator("#agent h2")).to_have_text("dear")

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.get_by_role("button", name="Dark").click()
    assert background() != light
    page.set_viewport_size({"width": 320, "height": 600})
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_the_chart_marks_each_compression_and_opens_a_turn(run, runtime, open_report):
    reads = [
        ["Some thoughts. " * 40, call("read", path="__init__.py", offset=n + 1)] for n in range(12)
    ]
    id = run(scripted([*reads, "Done."], compression=Compression(context_budget=8_000)), "Read.")
    journal = list(store_of(runtime).record(id).journals.read("lead"))
    page = open_report(id)

    for kind in ("clear", "summary"):
        marks = page.locator(f".plot .mark.{kind}").get_attribute("d").count("M")
        assert marks == sum(event.kind == kind for event in journal) > 0
    sizes = [event.data["prompt"] for event in journal if event.kind == "reply"]
    heights = re.findall(r" ([\d.]+)", page.locator(".plot .line").get_attribute("d"))
    budget = re.search(r" ([\d.]+)", page.locator(".plot .budget").get_attribute("d"))[1]
    floor = float(re.search(r"V([\d.]+)", page.locator(".plot .area").get_attribute("d"))[1])
    drawn = [8_000 * (floor - float(y)) / (floor - float(budget)) for y in heights]
    assert drawn == pytest.approx(sizes, abs=10)

    page.get_by_role("slider").press("ArrowRight")
    expect(page.locator(".readout")).to_have_text(f"Turn 2: {sizes[1]:,} of 8,000 tokens")
    page.keyboard.press("Enter")
    expect(page.locator("[open] .arguments")).to_contain_text("offset: 2")
    expect(page.locator("[open] .result")).to_contain_text("x301 = 301")


def test_text_from_files_and_models_stays_text(run, open_report, tmp_path):
    (tmp_path / "code/page.txt").write_text(MARKUP.partition(" nul")[0])
    moves = [[MARKUP, call("read", path="page.txt"), call(MARKUP, **{MARKUP: MARKUP})], MARKUP]
    tasks = [{"name": MARKUP, "brief": MARKUP}]
    script = {"lead": [call("delegate", tasks=tasks), MARKUP], "*": moves}
    page = open_report(run(scripted(script), MARKUP))

    page.get_by_role("option").filter(has_text="script").click()
    for tab in ("Finding", "Brief", "Turns"):
        page.get_by_role("tab", name=tab).click()
        if tab == "Turns":
            page.locator(".turn summary").first.click()
            expect(page.locator(".result").first).to_contain_text("<img src=x onerror=alert(2)>")
        for part in ("h1", "#outcome", "[role=tabpanel]"):
            expect(page.locator(part)).to_contain_text(MARKUP.partition(" ![b]")[0])
            expect(page.locator(part)).to_contain_text("{{ id }} nul\ufffd half\ufffd \ufffdflip")
        assert page.locator("main :is(script, img), a:not([href^='http://'])").count() == 0


def test_the_policy_refuses_other_scripts_and_requests(runtime, open_report):
    page = open_report(runtime.submit(Agent("queued"), "Wait.").id)
    refused = page.evaluate(
        """() => new Promise((done) => {
            const refused = [];
            document.addEventListener("securitypolicyviolation", (event) => {
                if (refused.push(event.effectiveDirective) === 3) done(refused.sort());
            });
            fetch("data:,").catch(() => {});
            new Image().src = "data:,";
            try { document.body.innerHTML = "<b>"; } catch {}
        })"""
    )
    assert refused == ["connect-src", "img-src", "require-trusted-types-for"]
    page.faults.clear()


def test_a_citation_opens_the_lines_as_they_were_read(run, open_report, tmp_path):
    answer = "See __init__.py:2-3 and gone.py:7."
    id = run(scripted([call("read", path="__init__.py", limit=5), answer, answer]), "Cite.")
    (tmp_path / "code/__init__.py").write_text("changed since\n")
    page = open_report(id)

    expect(page.locator("#figures")).to_contain_text("1 of 21 no such file")
    expect(page.locator("#lanes .name")).to_have_text("leadunverified")
    page.get_by_role("button", name="__init__.py:2-3").click()
    expect(page.locator("dialog [data-line='3']")).to_have_text("x3 = 3")
    page.keyboard.press("Escape")
    page.locator(".cite.bad").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("There is no such file.")


def test_a_computed_figure_opens_the_program_and_its_output(run, open_report):
    code = "lines = open('./__init__.py').readlines()\nprint('lines:', len(lines))"
    answer = "It sets 998 names (__init__.py:1-998)."
    other = call("python", code="print('unrelated')")
    page = open_report(run(scripted([call("python", code=code), other, answer, answer]), "Count."))

    page.locator(".cite").first.click()
    expect(page.locator("dialog .code")).to_have_text(code)
    expect(page.locator("dialog .result")).to_have_text("lines: 998")


def test_a_reused_finding_is_marked(run, open_report):
    script = {"lead": [delegate("part"), "Done."], "part": [call("ls"), "One file."]}
    first = run(scripted(script), "Survey.")
    page = open_report(run(scripted(script), "Survey.", reuse=first))
    page.get_by_role("option", name="part: done, reused").click()
    expect(page.locator("#agent .callout")).to_contain_text(f"reused from run {first}")
    expect(page.locator("#agent .prose")).to_have_text("One file.")


def test_a_long_result_says_what_was_cut_and_full_keeps_it(run, open_report):
    def dump() -> str:
        """Give much text."""
        return "a" * 6_500 + "the end"

    id = run(scripted([call("dump"), "Done."], tools=[dump]), "Dump.")
    page = open_report(id)
    page.locator(".turn summary").first.click()
    cut = r"507 more characters cut. They are in /history/\d+-result.txt.* --full"
    expect(page.locator(".cut")).to_have_text(re.compile(cut))
    open_report(id, "--full").locator(".turn summary").first.click()
    expect(page.locator(".result")).to_contain_text("the end")


def test_queued_abandoned_failed_and_live_runs(run, runtime, open_report):
    page = open_report(runtime.submit(Agent("queued"), "Wait.", id="q1").id)
    expect(page.locator("#outcome")).to_contain_text("waiting for a worker")
    expect(page.locator("#timeline")).to_be_hidden()
    store_of(runtime).record("q1").status.begin()  # running, and no process holds it
    expect(open_report("q1").locator("#status")).to_have_text("abandoned")

    failed = run(scripted([]), "Fail.")
    expect(open_report(failed).locator("#outcome")).to_contain_text(f"jitney retry {failed}")

    began = threading.Event()
    go_on = threading.Event()

    def slow() -> str:
        """Take a while."""
        began.set()
        return str(go_on.wait(30))

    with ThreadPoolExecutor(1) as pool:
        agent = scripted([call("slow"), "Done."], tools=[slow])
        live = pool.submit(runtime.run, agent, "Go.", id="live")
        began.wait(30)
        try:
            open_report("live")
        finally:
            go_on.set()
    expect(page.locator("#status")).to_have_text("running")
    page.locator(".turn summary").click()
    expect(page.locator(".body")).to_contain_text("No result yet.")
    assert live.result().status == "done"


def test_a_workflow_shows_its_steps_and_approvals(run, runtime, open_report):
    @workflow
    async def audit(ctx, package):
        names = await ctx.step("list", lambda: ["a", "b"])
        await ctx.map("review", scripted(["Fine."]), dict.fromkeys(names, "Review."))
        await ctx.approve("publish", "Publish 2 reviews?")
        return {"published": 2}

    id = run(audit, "db")
    [approval] = runtime.get(id).approvals
    page = open_report(id)
    expect(page.locator("h1")).to_have_text('audit("db")')
    expect(page.locator("#outcome")).to_contain_text(f"jitney approve {id} {approval.id}")
    expect(page.locator("#lanes .name")).to_have_text(["review/a", "review/b"])
    page.locator("#happenings summary", has_text="list").click()
    expect(page.locator("#happenings pre")).to_have_text('[ "a", "b" ]')

    aside(runtime.get(id).approve, approval.id)
    aside(runtime.work, audit, until_idle=True)
    expect(open_report(id).locator("#outcome pre")).to_have_text('{ "published": 2 }')
    expect(page.locator("#happenings")).to_contain_text("approved")


def test_a_large_run_is_drawn_on_demand(runtime, open_report):
    id = runtime.submit(Agent("large"), "Much.").id
    record = store_of(runtime).record(id)
    with record.scope.write():  # running it all would take a minute
        [lead] = record.agents.enrol([NewAgent("lead", "lead", {"brief": "Much."})])
        parts = [NewAgent(str(n), f"part-{n}", {"brief": f"Part {n}."}) for n in range(1_000)]
        record.agents.enrol(parts, lead)
        record.journals.append([to_store(events.Budgeted(60_000), "lead", 1)])
        for turn in range(1, 3_001):
            reply = events.Replied(turn, [{"type": "text", "text": f"Reply {turn}"}], 1, turn, 1, 1)
            record.journals.append([to_store(reply, "lead", turn + 1)])
    page = open_report(id)

    assert page.locator("main *").count() < 1_500
    page.get_by_role("slider").press("End")
    page.keyboard.press("Enter")
    expect(page.locator("[open] .said")).to_have_text("Reply 3000")
    page.locator("#lanes").press("End")
    expect(page.locator("#lanes [aria-selected=true]")).to_be_in_viewport()
    expect(page.locator("#agent h2")).to_have_text("part-999")
    page.keyboard.type("/part-512\n")
    expect(page.locator("#shown")).to_have_text("1 of 1,001")
    expect(page.locator("#agent h2")).to_have_text("part-512")


def test_a_long_answer_has_the_room_and_no_citation_breaks(run, open_report, tmp_path):
    paths = [f"services/{name}/internal/handlers/session_tokens.py" for name in ("billing", "auth")]
    for path in paths:
        (tmp_path / "code" / path).parent.mkdir(parents=True)
        (tmp_path / "code" / path).write_text("TTL = 60\n")
    why = "A token is kept for a minute after the user has signed out, and can be used again. " * 2
    rows = "".join(f"| Stale token | {why} | ({path}:1). |\n" for path in paths)
    answer = f"{why}\n\n| Fault | Why it matters | Where |\n|---|---|---|\n{rows}"
    page = open_report(run(scripted([[call("read", path=p) for p in paths], answer]), "Audit."))

    table = page.locator("#outcome table")
    assert table.bounding_box()["width"] > 1280 * 0.6
    for width, layout in ((1280, "table"), (800, "table"), (360, "block")):
        page.set_viewport_size({"width": width, "height": 900})
        expect(table).to_have_css("display", layout)
        card = page.locator("#outcome").bounding_box()
        for cited in table.locator(".cited").all():
            box = cited.bounding_box()
            assert box["height"] < 24 and box["x"] + box["width"] < card["x"] + card["width"]
    expect(table.locator(".cited")).to_have_text([f"({path}:1)." for path in paths])
    expect(table.locator(".folder")).to_have_text(["services/"] * 2)  # the rest tells them apart
    page.locator(".sources li", has_text="auth").get_by_role("button").click()
    expect(page.locator("dialog h2")).to_have_text(f"{paths[1]}:1")


def test_a_program_shows_its_code_calls_and_output(run, open_report):
    code = """
size = len(read("__init__.py"))
write("/notes/size.txt", str(size))
delegate([{"name": "part", "brief": "Look."}])
print(size > 0)
"""
    script = {"lead": [call("python", code=code), "Done."], "part": ["Fine."]}
    page = open_report(run(scripted(script), "Count."))

    for kind in ("program", "delegation"):
        expect(page.locator(f"#lane-0 .span.{kind}")).to_have_count(1)
    page.locator(".turn summary", has_text="program, 3 calls").click()
    expect(page.locator(".code span")).to_have_text(code.strip().splitlines())
    expect(page.locator(".calls b")).to_have_text(["read", "write", "delegate"])
    expect(page.locator(".result")).to_have_text("True")


def test_retries_and_fallbacks_are_shown_where_they_happened(run, open_report):
    faults = [Denied("the key is revoked"), Transient("overloaded", wait=0.01)]

    def failing(request):
        raise faults.pop()

    spare = Model(ScriptedModel(["Unused.", "Done."]), price=PRICE)
    model = Model(ScriptedModel([call("ls"), failing]), price=PRICE, fallback=spare)
    page = open_report(run(Agent(model=model), "Go."))

    rows = [
        "ls",
        "Tried again.*overloaded",
        "Fell back to scripted.*revoked",
        "Done.fallback",
        "End",
    ]
    expect(page.locator("#agent .row")).to_have_text([re.compile(row) for row in rows])
    expect(page.locator("#legend > span")).to_have_text(["At work", "Fallback model", "Retry"])
    page.keyboard.type("/fallback")
    expect(page.locator("#lanes .span.fallback")).to_have_count(1)


def test_waits_show_how_long_they_took_and_how_to_end_them(run, runtime, open_report, skip):
    @workflow
    async def contract(ctx):
        draft = await ctx.run(
            "draft", scripted([call("read", path="__init__.py"), "At __init__.py:2"]), "Go."
        )
        await ctx.approve("send", "Send it?")
        await ctx.sleep("cool-off", timedelta(hours=12))
        await ctx.receive("signed by both")
        return draft.text

    def go_on_after(**span):
        skip(**span)
        aside(runtime.work, contract, until_idle=True)
        return open_report(id)

    id = run(contract)
    skip(hours=3)
    aside(runtime.get(id).approve, "send")
    outcomes = go_on_after(hours=0).locator("#waits .outcome")
    expect(outcomes).to_have_text(["approved after 3h", "12h left"])
    page = go_on_after(hours=12)
    expect(page.locator("#outcome")).to_contain_text(f"jitney signal {id} 'signed by both' JSON")
    skip(days=2)
    aside(runtime.get(id).signal, "signed by both", "yes")
    go_on_after(hours=0)

    expect(outcomes).to_have_text(["approved after 3h", "ran out after 12h", "received after 2d"])
    expect(page.locator("#axis .fold")).to_have_text(["3h", "12h", "2d"])
    expect(page.locator("#outcome .prose .cite")).to_have_text("__init__.py:2")
    assert page.locator("#lanes .working").bounding_box()["width"] > 50  # days have not dwarfed it


def test_a_question_comes_with_the_command_that_answers_it(run, runtime, open_report):
    id = run(scripted([call("ask", question="Which <b>one</b>?")]), "Pick.", allow=["ask"])
    [question] = runtime.get(id).approvals
    page = open_report(id)
    expect(page.locator(".request h3")).to_have_text("lead: Which <b>one</b>?")
    expect(page.locator(".request pre")).to_contain_text(f"jitney reply {id} {question.id} TEXT")
    expect(page.locator("#lanes .name")).to_have_text("leadwaiting")
    expect(page.locator("#lanes .span.person")).to_have_count(1)
