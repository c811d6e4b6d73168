"""The console's picture, and how fast its pages open and follow a run.

python benchmarks/console.py picture docs/console.png   # with a folder: every page, wide and narrow
python benchmarks/console.py time
"""

import argparse
import asyncio
import io
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page
from report import PRICE, LifelikeModel, chromium
from tenants import grow

from jitney import Agent, Context, Model, Runtime, ScriptedModel, workflow
from jitney.agents.models.protocol import Request

call = ScriptedModel.call
MODULES = ["accounts", "billing", "catalog", "checkout", "invoices", "mail", "orders", "search"]
OLD = "datetime.utcnow()"
NEW = "datetime.now(UTC)"
SOURCE = f"""\
from datetime import UTC, datetime


def stamp(row):
    row.seen = {OLD}
    return row
"""
has_been_shown = threading.Event()


async def run_tests(module: str) -> str:
    """Run a module's tests."""
    while MODULES.index(module) > 4 and not has_been_shown.is_set():
        await asyncio.sleep(0.1)
    return "3 passed"


@contextmanager
def console(store: Path) -> Iterator[str]:
    command = [Path(sys.executable).with_name("jitney"), "console", "--store", store]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@contextmanager
def demonstration(runtime: Runtime, root: Path) -> Iterator[None]:
    """A migration that is under way, among other runs. One of its edits waits for approval."""
    root.mkdir()
    scripts = {}
    for name in MODULES:
        (root / f"{name}.py").write_text(SOURCE)
        scripts[f"fix/{name}"] = [
            call("grep", pattern="utcnow", path=f"{name}.py"),
            call("read", path=f"{name}.py"),
            call("edit", path=f"{name}.py", old=OLD, new=NEW),
            call("run_tests", module=name),
            f"The one call, at {name}.py:5, now has a zone.",
        ]
    scripts["notes"] = [
        call("read", path="accounts.py"),
        call("edit", path="accounts.py", old="return row", new="return row  # in UTC"),
    ]
    model = Model(LifelikeModel(scripts, {}), price=PRICE)
    fixer = Agent("fixer", model=model, tools=[run_tests], draft=True)
    writer = Agent("writer", model=model, approve=["edit"])

    @workflow
    async def migrate(ctx: Context, task: str) -> None:
        briefs = dict.fromkeys(MODULES, task)
        await asyncio.gather(
            ctx.map("fix", fixer, briefs, concurrency=4), ctx.run("notes", writer, task)
        )

    helper = Agent("support", model=Model(ScriptedModel(["It has shipped."]), price=PRICE))
    for number, tenant in enumerate(["acme", "globex", "acme", "initech"]):
        cap = 0.001 if number == 1 else 1
        runtime.run(helper, f"Where is order {4_100 + number}?", tenant=tenant, max_cost=cap)
    runtime.submit(helper, "Can I change my address?", tenant="globex")
    with ThreadPoolExecutor(1) as pool:
        options = {"id": "utc-migration", "dir": root, "allow": ["write"], "max_cost": 2}
        pool.submit(runtime.run, migrate, f"Replace {OLD}", **options)
        try:
            yield
        finally:
            has_been_shown.set()


def save(tab: Page, out: Path) -> None:
    shot = Image.open(io.BytesIO(tab.screenshot(full_page=True))).convert("RGB")
    shot.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1).save(out, optimize=True)


def pictures(runtime: Runtime, folder: Path, out: Path) -> None:
    with (
        demonstration(runtime, folder / "code"),
        console(folder / "store") as address,
        chromium() as browser,
    ):
        tab = browser.new_page(viewport={"width": 1280, "height": 800}, device_scale_factor=1.25)
        tab.goto(f"{address}runs/utc-migration")
        tab.locator("#lanes .lane", has_text="calling run_tests").nth(2).wait_for(timeout=120_000)
        tab.get_by_role("option", name="fix/orders").click()
        tab.get_by_role("tab", name="Diff").click()
        tab.evaluate("scrollTo(0, 0)")
        if out.suffix:
            return save(tab, out)
        out.mkdir(exist_ok=True)
        for width, theme in [(1280, "light"), (390, "dark")]:
            tab.set_viewport_size({"width": width, "height": 800})
            tab.emulate_media(color_scheme=theme)
            for name, path in {"run": "runs/utc-migration", "runs": "", "inbox": "inbox"}.items():
                tab.goto(address + path)
                tab.wait_for_selector(".request, a.run")
                tab.wait_for_timeout(1_000)
                save(tab, out / f"{name}-{width}.png")
            tab.get_by_role("button", name="Edit").click()
            save(tab, out / f"form-{width}.png")


def seconds_until(tab: Page, address: str, selector: str) -> float:
    began = time.perf_counter()
    tab.goto(address)
    tab.wait_for_selector(selector)
    return time.perf_counter() - began


def wide_run(runtime: Runtime, root: Path, count: int) -> None:
    def move(request: Request) -> object:
        return call("read", path="a.txt") if request.turn == 1 else "It says so at a.txt:1."

    reader = Agent("reader", model=Model(ScriptedModel([move, move]), price=PRICE))

    @workflow
    async def wide(ctx: Context) -> int:
        return len(await ctx.map("read", reader, {f"part-{n}": "Read." for n in range(count)}))

    root.mkdir()
    (root / "a.txt").write_text("So it says.\n")
    assert runtime.run(wide, id="wide", dir=root, max_cost=1_000).answer == count


def timings(runtime: Runtime, folder: Path, agents: int) -> None:
    """Each page is opened first on a new console, which has nothing cached."""
    store = runtime._host.store
    wide_run(runtime, folder / "code", agents)
    runtime.submit(Agent("agent"), "Wait.", id="first")
    grow(store, 0, 100_000)
    pages = {
        "The first page of 100,000 runs": ("", "#runs a"),
        "The same, for a status and a tenant": ("?status=queued&tenant=t7", "#runs a"),
        f"A run of {agents:,} agents": ("runs/wide", "#agent [role=tab]"),
        "The same, until its last event is read": ("runs/wide", "body[aria-busy=false]"),
    }
    with chromium() as browser:
        tab = browser.new_page()
        for name, (path, selector) in pages.items():
            trials = []
            for _ in range(3):
                with console(folder / "store") as address:
                    seconds_until(tab, f"{address}inbox", "#remark")  # it has started
                    trials.append(seconds_until(tab, address + path, selector))
            print(f"{name}: {statistics.median(trials):.2f} s")
        with console(folder / "store") as address:
            for id in ("first", "wide"):
                seconds_until(tab, f"{address}runs/{id}", "body[aria-busy=false]")
                delays = []
                for number in range(10):
                    tab.wait_for_timeout(1_000 + 37 * number)
                    began = time.perf_counter()
                    store.record(id).approvals.ask(f"a{number}", "", f"Question {number}?")
                    tab.wait_for_selector(f"text=Question {number}?")
                    delays.append(time.perf_counter() - began)
                median = statistics.median(delays)
                print(f"An event of {id!r} shows in {median:.2f} s, at worst {max(delays):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["picture", "time"])
    parser.add_argument("out", type=Path, nargs="?", default=Path("docs/console.png"))
    parser.add_argument("--agents", type=int, default=5_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Runtime(Path(name, "store")) as runtime:
        if arguments.what == "picture":
            pictures(runtime, Path(name), arguments.out)
        else:
            timings(runtime, Path(name), arguments.agents)


if __name__ == "__main__":
    main()
