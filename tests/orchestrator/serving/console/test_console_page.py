"""The console in headless Chromium, with a worker in another process."""

import re
from pathlib import Path

import console_jobs as jobs
import pytest
from pages import MARKUP, aside, browser_tab, scripted
from playwright.sync_api import expect
from support import eventually, store_of

from jitney import Agent, Model, Price, ScriptedModel, workflow
from jitney.errors import StoreError
from jitney.memory_store.db.sqlite import Sqlite

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def tab():
    with browser_tab() as tab:
        yield tab


@pytest.fixture
def page(tab, console):
    """It may ask for nothing but the console's own paths."""
    elsewhere = []

    def note(request):
        elsewhere.extend([] if request.url.startswith(console) else [request.url])

    tab.set_viewport_size({"width": 1280, "height": 900})
    tab.on("request", note)
    yield tab
    tab.remove_listener("request", note)
    tab.goto("about:blank")
    assert (tab.faults, elsewhere) == ([], [])


@pytest.fixture
def start_worker(spawn, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(jobs.__file__).parent))
    return lambda: spawn("worker", "console_jobs", "--store", tmp_path / "store", stderr=None)


def act(within, label, **fields):
    """Press a button, fill in its form and confirm it, by keyboard alone."""
    within.get_by_role("button", name=label, exact=True).press("Enter")
    form = within.page.locator("#form")
    for name, value in fields.items():
        form.locator(f"[name={name}]").press("Control+A")
        within.page.keyboard.type(value)
    within.page.keyboard.press("Control+Enter")
    expect(form).to_be_hidden()


def test_the_inbox_takes_each_kind_of_answer(page, console, runtime, start_worker, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/a.txt").write_text("old\n")
    runs = {id: runtime.submit(jobs.clerk, "Refund.", id=id, tenant=id) for id in ("much", "none")}
    runs["ask"] = runtime.submit(jobs.asker, "Ask.", id="ask", allow=["ask"])
    options = {"id": "edit", "dir": tmp_path / "code", "allow": ["write"]}
    runs["edit"] = runtime.submit(jobs.editor, "Edit.", **options)
    runs["sign"] = runtime.submit(jobs.signed, id="sign")
    page.goto(f"{console}runs/edit")
    expect(page.locator("#outcome")).to_contain_text("none that is running serves 'editor'")
    start_worker()
    expect(page.locator("#outcome")).to_contain_text("A worker will then go on with it")

    page.get_by_role("link", name="Inbox 4").click()

    def card(id):
        return page.locator("article").filter(has=page.get_by_role("link", name=id, exact=True))

    expect(card("edit").locator(".removed, .added")).to_have_text(["-old", "+new"])
    expect(card("much")).to_contain_text(MARKUP.partition(" ![b]")[0])
    assert page.locator("main :is(script, img, b)").count() == 0
    page.get_by_label("Tenant").fill("much")
    expect(page.locator("article")).to_have_count(1)
    card("much").get_by_role("button", name="Edit").click()
    page.locator("#form textarea").fill('{"amount": "all"}')
    page.locator("#form").get_by_role("button", name="Approve").click()
    expect(page.locator("#form .alarm")).to_contain_text("The edit does not fit the tool")
    page.keyboard.press("Escape")
    act(card("much"), "Edit", edit='{"amount": 20}')
    page.get_by_label("Tenant").fill("")
    act(card("none"), "Reject", reason="Too late.")
    act(card("ask"), "Reply", text="Green.")
    act(card("edit"), "Approve")
    expect(page.locator("#remark")).to_have_text("Nothing waits for a person.")

    page.goto(f"{console}runs/sign")
    act(page.locator("#outcome"), "Signal", value='{"by": "both"}')
    eventually(lambda: {run.status for run in runs.values()} == {"done"})
    assert "refunded 20" in runs["much"].answer and "Too late." in runs["none"].answer
    assert "Green." in runs["ask"].answer and runs["sign"].answer == {"by": "both"}

    page.goto(f"{console}runs/edit")
    expect(page.locator("#files .added")).to_have_text("+new")
    with page.expect_download() as download:
        page.get_by_role("link", name="summary.txt").click()
    assert download.value.path().read_text() == "One line changed."


def test_a_run_is_steered_redone_and_forked(page, console, runtime, start_worker, tmp_path):
    run = runtime.submit(jobs.team, id="team", max_cost=0.0001)
    start_worker()
    page.goto(console)
    page.get_by_role("link", name="team").press("Enter")
    status = page.locator("#status")
    actions = page.locator("#actions")
    agent = page.locator("#agent")
    expect(status).to_have_text("stopped")
    act(actions, "Resume", max_cost="3")
    expect(agent.locator(".activity")).to_contain_text("calling hold")
    act(actions, "Cancel")
    expect(status).to_have_text("cancelled")
    act(actions, "Resume")
    expect(status).to_have_text("running")
    expect(page.locator("#figures")).to_contain_text("of $3.00")

    page.get_by_role("tab", name="Turns").click()
    page.locator(".turn summary").first.click()
    act(agent, "Send", text="Mind the gap.")
    (tmp_path / "release").touch()
    expect(status).to_have_text("done")
    expect(agent.locator(".rows")).to_contain_text("Mind the gap.")
    expect(page.locator(".turn[open]")).to_have_count(1)  # through all the updates

    (tmp_path / "release").unlink()
    act(agent, "Retry")
    expect(agent.locator(".activity")).to_contain_text("calling hold")
    act(agent, "Cancel")
    expect(page.locator("#outcome pre")).to_have_text('[ "partial", "done" ]')

    act(actions, "Fork", key="report", id="copy")
    expect(page).to_have_url(f"{console}runs/copy")
    expect(status).to_have_text("stopped")
    assert run.status == "done"


def test_the_list_filters_pages_and_fits_a_phone(page, console, runtime):
    for number in range(60):
        runtime.submit(Agent("queued"), f"Task {number}.", id=f"r{number}", tenant=f"t{number % 2}")
    aside(runtime.get("r7").cancel)
    page.goto(console)
    rows = page.locator("#runs a")
    expect(rows).to_have_count(50)
    expect(rows.first).to_contain_text("no worker")
    page.get_by_role("button", name="Older").click()
    expect(rows).to_have_count(10)
    page.get_by_label("Tenant").fill("t1")
    expect(rows).to_have_count(30)
    page.get_by_label("Status").select_option("cancelled")
    page.reload()
    expect(rows).to_have_text([re.compile("r7.*Task 7.*t1.*cancelled.*0.00")])

    page.set_viewport_size({"width": 320, "height": 600})
    for path, part in [("", "#runs a"), ("inbox", "#remark"), ("runs/r8", "#actions button")]:
        page.goto(console + path)
        expect(page.locator(part).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_stale_decision_says_so(page, console, runtime):
    run = aside(runtime.run, jobs.clerk, "Refund.", id="late")
    page.goto(f"{console}runs/late")
    page.get_by_role("button", name="Approve").click()
    aside(run.reject, run.approvals[0].id)
    expect(page.locator("#status")).to_have_text("queued")
    page.keyboard.press("Enter")
    expect(page.locator("#form .alarm")).to_contain_text("decided already")


def test_a_damaged_row_is_named_and_is_no_outage(page, console, runtime):
    @workflow
    async def one_part(ctx):
        await ctx.run("part", scripted(lambda request: "Found."), "Look.")

    aside(runtime.run, one_part, id="w")
    db = store_of(runtime).db
    db.execute("UPDATE files SET data = ?", b"junk")
    page.goto(f"{console}runs/w")
    expect(page.locator("#agent [role=alert]")).to_contain_text("findings/part.md is damaged")
    aside(runtime.run, one_part, id="v")
    db.execute("UPDATE events SET data = ?", b"junk")
    page.goto(f"{console}runs/v")
    expect(page.locator("#trouble")).to_have_text(re.compile("^In run v, event 1 is damaged"))


def test_it_says_when_the_store_is_away_and_recovers(page, console, runtime, monkeypatch):
    runtime.submit(Agent("queued"), "Wait.", id="q1")
    page.goto(f"{console}runs/q1")
    expect(page.locator("#status")).to_have_text("queued")

    def away(*_):
        raise StoreError("The disk has gone.")

    with monkeypatch.context() as patch:
        patch.setattr(Sqlite, "query", away)
        expect(page.locator("#trouble")).to_contain_text("The store does not answer")
    store_of(runtime).record("q1").status.cancel()
    expect(page.locator("#status")).to_have_text("cancelled")
    expect(page.locator("#trouble")).to_be_hidden()


def test_resume_raises_the_cap_of_the_child_that_has_stopped_its_parent(page, console, runtime):
    model = Model(ScriptedModel(["Done."]), price=Price(0, 2000), max_output=1000)

    @workflow
    async def parent(ctx):
        return await ctx.child("a", Agent(model=model), "Go.", max_cost=0.5)

    run = aside(lambda: runtime.run(parent, id="p"))
    page.goto(f"{console}runs/p")
    act(page.locator("#actions"), "Resume")
    eventually(lambda: store_of(runtime).get("p~a").max_cost == 4, 10)
    assert aside(run.wait).answer == "Done."
