"""What the report says of stops, follow-ups, setbacks and graphs, in headless Chromium."""

import asyncio
import shlex

from messages_api import says
from pages import aside, scripted
from playwright.sync_api import expect
from sample_graphs import Chat, as_step, in_a_row

from jitney import ScriptedModel, workflow

call = ScriptedModel.call


def test_the_command_for_a_run_at_its_cap_lets_it_go_on(cli, open_report, serve, tmp_path):
    serve(lambda request: says("Hello."))
    flags = ["--id", "low", "--max-cost", 0.0001, "--store", tmp_path / "store"]
    assert aside(cli, "run", "Say hello.", *flags).returncode == 3
    command = open_report("low").locator("#outcome pre").inner_text()
    assert aside(cli, *shlex.split(command)[1:]).returncode == 0


def test_a_waiting_workflow_says_that_a_worker_must_go_on(run, open_report):
    @workflow
    async def publish(ctx):
        await ctx.approve("go", "Publish?")

    outcome = open_report(run(publish)).locator("#outcome")
    expect(outcome).to_contain_text("A worker must then go on with it")
    expect(outcome).to_contain_text("jitney worker MODULE")


def test_long_names_show_their_ends(run, open_report):
    names = [f"review-of-the-quarterly-accounts-of-the-branch-in-{town}" for town in ("ely", "ayr")]

    @workflow
    async def reviews(ctx):
        await ctx.map("all", scripted(["Fine."]), dict.fromkeys(names, "Review."))

    page = open_report(run(reviews))
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 900})
        for lane in page.locator("#lanes .elided").all():
            name = lane.bounding_box()
            end = lane.locator("bdi").bounding_box()
            assert name["x"] + 40 < end["x"] + end["width"] <= name["x"] + name["width"] + 1


def test_a_graph_step_has_its_cost_and_result(run, open_report):
    graph = in_a_row(ask=lambda state: {"lines": ["said", Chat().invoke("Hi").text]})
    page = open_report(run(as_step(graph)))
    expect(page.locator("#figures")).to_contain_text("$1.00")
    expect(page.locator("#cost tfoot")).to_contain_text("$1.00")
    page.locator("#happenings summary", has_text="$1.00").click()
    expect(page.locator("#happenings pre")).to_contain_text('"lines": [ "said",')


def test_each_answer_stands_under_its_own_question(runtime, open_report, tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    agent = scripted([call("read", path="a.txt"), "First, a.txt:1.", "Second, a.txt:2.", "Third."])
    run = aside(runtime.run, agent, "Task?", dir=tmp_path)
    for text in ("And?", "More?"):
        aside(run.send(text).wait)

    page = open_report(run.id)
    said = page.locator("#outcome :is(.said, .prose)")
    expect(said).to_have_text(["First, a.txt:1.", "And?", "Second, a.txt:2.", "More?", "Third."])
    page.get_by_role("button", name="a.txt:2").click()
    expect(page.locator("dialog pre")).to_have_text("two")


def test_a_workflows_answer_opens_the_lines_that_the_citing_agent_read(run, open_report, tmp_path):
    file = tmp_path / "code/rate.txt"

    def reader(says):
        return scripted([call("read", path="rate.txt"), says])

    @workflow
    async def twice(ctx):
        await ctx.step("set", file.write_text, "low\n")
        before = await ctx.run("before", reader("It began small (rate.txt:1)."), "Look.")
        await ctx.step("raise", file.write_text, "high\n")
        after = await ctx.run("after", reader("Now it is large (rate.txt:1)."), "Look.")
        return f"{before.text}\n{after.text}"

    page = open_report(run(twice))
    for index, text in enumerate(["low", "high"]):
        page.locator("#outcome .prose .cite").nth(index).click()
        expect(page.locator("dialog pre")).to_have_text(text)
        expect(page.locator("dialog summary")).to_contain_text("read other text in these lines")
        page.keyboard.press("Escape")


def test_timeouts_that_fired_and_failed_steps_are_on_the_timeline(run, open_report):
    @workflow
    async def setbacks(ctx):
        try:
            await ctx.step("fetch", lambda: 1 / 0)
        except ZeroDivisionError:
            await asyncio.sleep(0.01)
        for key, limit in [
            ("a", lambda: ctx.timeout("limit", 0.05)),
            ("b", lambda: asyncio.timeout(0.05)),
        ]:
            try:
                async with limit():
                    await ctx.step(key, asyncio.sleep, 30)
            except TimeoutError:
                continue

    page = open_report(run(setbacks))
    names = ["fetchstep", "limittimer", "asyncio's timeout before btimer"]
    expect(page.locator("#waits .name")).to_have_text(names)
    expect(page.locator("#waits .span.failure")).to_have_count(1)
    page.locator("#happenings summary", has_text="fetch").click()
    expect(page.locator("#happenings pre")).to_have_text("ZeroDivisionError: division by zero")


def test_a_program_shows_the_result_of_a_read_only_call(run, open_report):
    code = "print(len(grep('x99 =')))"
    page = open_report(run(scripted([call("python", code=code), "Done."]), "Look."))
    page.locator(".turn summary").first.click()
    page.locator(".calls summary").click()
    expect(page.locator(".calls .result")).to_contain_text("x99 = 99")


def test_a_citation_of_many_lines_says_that_it_is_cut(run, open_report):
    reads = [call("read", path="__init__.py", offset=n) for n in (1, 400, 700)]
    page = open_report(run(scripted([reads, "See __init__.py:1-900."]), "Cite."))
    page.locator(".cite").first.click()
    shown = page.locator("dialog [data-line]").count()
    expect(page.locator("dialog .cut")).to_contain_text(f"goes on for {900 - shown} more lines")
