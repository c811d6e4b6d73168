"""A sample report, and the time that large reports take to write and to open.

python benchmarks/report.py picture run.png
python benchmarks/report.py picture run.html      # the page itself
python benchmarks/report.py time
"""

import argparse
import ast
import asyncio
import io
import json
import os
import random
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from statistics import median
from unittest import mock

from PIL import Image
from playwright.sync_api import Browser, sync_playwright

from jitney import Agent, Compression, Context, Model, Price, Runtime, ScriptedModel, workflow
from jitney.agents.models.protocol import ModelError, RateLimited, Reply, Request, Transient, Usage
from jitney.agents.models.scripted import Move, Script
from jitney.orchestrator.report.page import page_of

ROOT = Path(__file__).parent.parent
PRICE = Price(2, 10, cache_read=0.10, cache_write=2.50)
PARTS = {
    "journal": "agents/context",
    "ledger": "memory_store/run",
    "gateway": "graphs/model_calls",
    "programs": "graphs/programs",
    "workflows": "graphs/workflows",
    "hosting": "orchestrator/hosting",
}
ANSWER = """\
**Everything that was recorded survives.** A kill costs only what was in flight: a reply on the \
wire, or a step that had not yet been stored. The next process takes the run's lease \
({memory_store/run/leases.py class Lease}) and rebuilds each agent from its journal \
({agents/context/journal.py class Journal}).

## What becomes of each kind of work

| In flight | After the kill | Where |
|---|---|---|
| A model's reply | It is asked for again. Its worst case stays counted against the cap, as the \
service may have billed it | {graphs/model_calls/gateway.py async def _pay}, \
{memory_store/run/ledger.py def lose_open} |
| A program | It runs again from the top, and the journal answers the calls that it had already \
made | {graphs/programs/caller.py async def _have_effect}, \
{graphs/programs/records.py def copy_of} |
| A workflow's step | The function runs again. Keys that had ended are given back in their first \
order | {graphs/workflows/history.py class History} |
| A timer | It keeps the time that it was first set for | \
{graphs/workflows/calls/timers.py def timer_work} |

## What to watch for

1. A tool with side effects that was cut off is **not** run again. The model is told that its \
outcome is unknown ({graphs/agent/nodes/act.py outcome_unknown}), so mark a tool `idempotent` \
if it is.
2. A process that was only frozen may wake up later. Each write first checks the lease \
({memory_store/run/scope.py raise LeaseLost}), so it can do no harm.
"""
"""Each citation is a path and the code to find in it."""
PROGRAM = """\
from collections import Counter

writes = Counter()
for path in ls("memory_store/**/*.py"):
    writes[path] = read(path).count("scope.write(")
write("/notes/writes.txt", "\\n".join(f"{n} {p}" for p, n in writes.items()))
print(writes.most_common(3))
"""
WHEN_DRAWN = """new Promise((done) =>
    requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"""
call = ScriptedModel.call


class LifelikeModel(ScriptedModel):
    """Takes its time, and bills the start that a request shares with the last as a cache read.

    An agent's turn first meets the `faults` that are listed for it.
    """

    def __init__(
        self, scripts: dict[str, Script], faults: dict[tuple[str, int], list[ModelError]]
    ) -> None:
        super().__init__(scripts, summary="Read the findings; checking the source.")
        self._faults = faults
        self._last: dict[str, str] = {}

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        pace = 0.3 if "/" in request.agent else 0.15
        await asyncio.sleep(pace * random.Random(f"{request.agent}{request.turn}").uniform(0.5, 2))
        if faults := self._faults.get((request.agent, request.turn)):
            raise faults.pop()
        reply = await super().reply(request, on_text)
        text = json.dumps([request.system, request.tools]) + request.text
        last = self._last.get(request.agent, "")
        shared = len(os.path.commonprefix([text, last]))  # noqa: RUF071 (these are not paths)
        self._last[request.agent] = text
        read = reply.usage.input * shared // len(text)
        usage = Usage(0, read, reply.usage.input - read, reply.usage.output)
        return replace(reply, usage=usage)


def modules(folder: str) -> list[str]:
    paths = sorted((ROOT / folder).glob("[!_]*.py"))
    return [str(path.relative_to(ROOT)) for path in paths]


def survey(folder: str) -> list[Move]:
    """Read each module, and cite the line that says what it is for."""
    finding = [f"## {folder}", ""]
    for path in modules(folder):
        purpose = ast.get_docstring(ast.parse((ROOT / path).read_text())) or ""
        finding.append(f"- {path}:1 {purpose.partition(chr(10))[0]}")
    reads = [call("read", path=path) for path in modules(folder)]
    return [call("ls", path=folder), *reads, "\n".join(finding)]


def lead() -> list[Move]:
    cited: list[str] = []

    def citation(place: re.Match[str]) -> str:
        cited.append(place[1])
        lines = (ROOT / place[1]).read_text().splitlines()
        return f"{place[1]}:{next(n for n, line in enumerate(lines, 1) if place[2] in line)}"

    answer = re.sub(r"{(\S+) (.+?)}", citation, ANSWER)
    tasks = [{"name": name, "brief": f"Say what {PARTS[name]} keeps."} for name in PARTS]
    findings = [f"/findings/review/{name}.md" for name in PARTS]
    return [
        call("grep", pattern="class (Journal|Ledger|Lease)", glob="*.py"),
        call("python", code=PROGRAM),
        call("delegate", tasks=tasks),
        *(call("read", path=path) for path in [*findings, *modules("graphs"), *cited]),
        answer,
    ]


def demonstration(runtime: Runtime) -> str:
    """A review of jitney's own source, with bad luck on the way. The clock skips its long waits."""
    scripts: dict[str, Script] = {f"*/{name}": survey(folder) for name, folder in PARTS.items()}
    scripts["review"] = lead()
    faults: dict[tuple[str, int], list[ModelError]] = {
        ("review/ledger", 4): [RateLimited("429, over the rate limit", wait=1.5)],
        ("review", 26): [Transient("529, overloaded", wait=0.4)] * 3,
    }
    spare = Model(LifelikeModel(scripts, {}), price=PRICE)
    model = Model(LifelikeModel(scripts, faults), price=PRICE, fallback=spare)
    compression = Compression(context_budget=20_000, clear_at_least=14_000)
    reviewer = Agent("reviewer", model=model, compression=compression)

    @workflow
    async def review(ctx: Context, question: str) -> str:
        finding = await ctx.run("review", reviewer, question)
        await ctx.approve("publish", "Publish the review?")
        await ctx.sleep("embargo", timedelta(hours=12))
        async with ctx.timeout("patience", timedelta(days=7)):
            await ctx.receive("released")
        return finding.text

    question = "What survives when a run's process is killed?"
    run = runtime.run(review, question, dir=ROOT, id="crash-review", max_cost=5)
    real = time.time
    hours = 0.4
    with mock.patch("time.time", lambda: real() + 3600 * hours):
        run.approve("publish")
        runtime.work(review, until_idle=True)
        hours += 12
        runtime.work(review, until_idle=True)
        hours += 51
        run.signal("released", {"version": "2.0"})
        runtime.work(review, until_idle=True)
    assert run.status == "done", run.reason
    return run.id


def wide_run(runtime: Runtime, count: int) -> str:
    tasks = [{"name": f"part-{n}", "brief": "Survey the referee."} for n in range(count)]
    script = survey("benchmarks/referee")
    return scripted_run(runtime, {"lead": [call("delegate", tasks=tasks), "Done."], "*": script})


def long_run(runtime: Runtime, turns: int) -> str:
    paths = modules("graphs") + modules("memory_store")
    reads = [call("read", path=paths[n % len(paths)], limit=40) for n in range(turns - 1)]
    return scripted_run(runtime, {"lead": [*reads, "Done."]})


def scripted_run(runtime: Runtime, scripts: dict[str, Script]) -> str:
    model = Model(ScriptedModel(scripts), price=PRICE)
    agent = Agent(model=model, compression=Compression(context_budget=16_000))
    run = runtime.run(agent, "Survey the source.", dir=ROOT, max_cost=1_000)
    assert {run.status, *(finding.status for finding in run.findings)} == {"done"}, run.reason
    return run.id


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def picture(runtime: Runtime, page: Path, out: Path) -> None:
    page.write_text(page_of(runtime._host.store, demonstration(runtime)), encoding="utf-8")
    if out.suffix == ".html":
        shutil.copy(page, out)
        return
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 1280, "height": 1690}, device_scale_factor=1.25)
        tab.goto(page.as_uri())
        tab.wait_for_selector(".plot svg")
        shot = Image.open(io.BytesIO(tab.screenshot())).convert("RGB")
    shot.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1).save(out, optimize=True)


def opening(browser: Browser, page: Path) -> tuple[float, float, int]:
    """Seconds to the first frame, CPU seconds of the page's process, and the elements drawn."""
    with browser.new_page() as tab:
        tools = tab.context.new_cdp_session(tab)
        tools.send("Performance.enable")
        tab.goto(page.as_uri())
        seconds = tab.evaluate(WHEN_DRAWN) / 1e3
        metrics = {m["name"]: m["value"] for m in tools.send("Performance.getMetrics")["metrics"]}
        return seconds, metrics["ProcessTime"], tab.locator("main *").count()


def timings(runtime: Runtime, page: Path, runs: dict[str, str]) -> None:
    print("| Run | Page, MB | To write, CPU s | To open, s | To open, CPU s | Elements drawn |")
    print("|---|---|---|---|---|---|")
    with chromium() as browser:
        for name, id in runs.items():
            started = time.process_time()
            size = page.write_bytes(page_of(runtime._host.store, id).encode())
            written = f"{size / 1e6:.1f} | {time.process_time() - started:.1f}"
            trials = [opening(browser, page) for _ in range(5)]
            seconds, cpu, elements = map(median, zip(*trials, strict=True))
            print(f"| {name} | {written} | {seconds:.2f} | {cpu:.2f} | {elements} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["picture", "time"])
    parser.add_argument("out", type=Path, nargs="?", default=Path("run.png"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Runtime(folder) as runtime:
        page = Path(folder, "report.html")
        if arguments.what == "picture":
            picture(runtime, page, arguments.out)
        else:
            runs = {
                "10 sub-agents": wide_run(runtime, 10),
                "1,000 sub-agents": wide_run(runtime, 1_000),
                "One agent, 3,000 turns": long_run(runtime, 3_000),
            }
            timings(runtime, page, runs)


if __name__ == "__main__":
    main()
