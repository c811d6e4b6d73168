"""The picture of the report, and the time that large reports take to write and to open.

python benchmarks/report.py picture docs/report.png
python benchmarks/report.py time
"""

import argparse
import ast
import asyncio
import io
import json
import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from PIL import Image
from playwright.sync_api import Browser, sync_playwright

from jitney import Agent, Compression, Model, Price, Runtime, ScriptedModel
from jitney.agents.models.protocol import Reply, Request, Usage
from jitney.agents.models.scripted import Move, Script
from jitney.orchestrator.report.page import page_of

ROOT = Path(__file__).parent.parent
PRICE = Price(2, 10, cache_read=0.10, cache_write=2.50)
PARTS = {
    "context": "agents/context",
    "files": "agents/files",
    "models": "agents/models",
    "search": "agents/search",
    "tools": "agents/tools",
    "definitions": "agents",
    "graphs": "graphs",
    "store": "memory_store",
    "runtime": "orchestrator",
    "cli": "orchestrator/cli",
    "report": "orchestrator/report",
    "referee": "benchmarks/referee",
}
CLAIMS = {
    "memory_store/run/journals.py": ("def append", "Each event is appended to a journal, once"),
    "graphs/model_calls/gateway.py": ("async def _pay", "A reply is recorded as it is paid for"),
    "agents/context/journal.py": ("class Journal", "A resumed agent rebuilds its view from there"),
    "memory_store/run/scope.py": ("raise LeaseLost", "A process that lost its lease cannot write"),
}
WHEN_DRAWN = """new Promise((done) =>
    requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"""
call = ScriptedModel.call


class LifelikeModel(ScriptedModel):
    """Takes its time, and bills the start that a request shares with the last as a cache read."""

    def __init__(self, scripts: dict[str, Script], summary: str) -> None:
        super().__init__(scripts, summary=summary)
        self._last: dict[str, str] = {}

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        reply = await super().reply(request, on_text)
        pace = 0.08 if request.agent == "lead" else 0.4
        await asyncio.sleep(pace * random.Random(f"{request.agent}{request.turn}").uniform(0.5, 2))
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
    tasks = [{"name": name, "brief": f"Say what {PARTS[name]} keeps."} for name in PARTS]
    answer = ["**Everything that was recorded**, as the journal is the only truth.", ""]
    for path, (code, claim) in CLAIMS.items():
        lines = (ROOT / path).read_text().splitlines()
        number = next(n for n, line in enumerate(lines, 1) if code in line)
        answer.append(f"1. {claim}: {path}:{number}")
    findings = [f"/findings/{name}.md" for name in PARTS]
    sources = [*modules("agents/context"), *modules("memory_store"), *modules("orchestrator")]
    return [
        call("ls"),
        call("grep", pattern="class (Journal|Ledger|Lease)", glob="*.py"),
        call("delegate", tasks=tasks[:6]),
        *(call("read", path=path) for path in [*findings[:6], *modules("graphs")]),
        call("delegate", tasks=tasks[6:]),
        *(call("read", path=path) for path in [*findings[6:], *sources]),
        "\n".join(answer),
    ]


def demonstration(runtime: Runtime) -> str:
    """A survey of jitney's own source."""
    scripts: dict[str, Script] = {name: survey(folder) for name, folder in PARTS.items()}
    model = LifelikeModel({"lead": lead(), **scripts}, "Read the findings; checking the source.")
    compression = Compression(context_budget=20_000, clear_at_least=17_000)
    agent = Agent(model=Model(model, price=PRICE), compression=compression)
    task = "What survives when a run's process is killed?"
    return runtime.run(agent, task, dir=ROOT, id="crash-survey", max_cost=5, max_parallel=8).id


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
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 1280, "height": 880}, device_scale_factor=1.5)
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
    parser.add_argument("out", type=Path, nargs="?", default=ROOT / "docs/report.png")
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
