"""jitney as an MCP server. A run outlives the call that started it, and the server too."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict
from functools import wraps
from importlib.metadata import version
from inspect import getdoc
from typing import ParamSpec

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from jitney.agents.agent import Agent
from jitney.agents.blocks import Json, clean
from jitney.errors import JitneyError, UsageError
from jitney.memory_store.db.database import Row
from jitney.memory_store.location import without_password
from jitney.memory_store.run.first_answer import first_answer, with_first_answer
from jitney.memory_store.run.state import ACTIVE, RunState
from jitney.orchestrator.handle import AsyncRun, find
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.options import Options, new_id, new_run
from jitney.orchestrator.same_request import check_same_work

P = ParamSpec("P")
MAX_LIVE_RUNS = 8
LISTED_RUNS = 20
LISTED_FINDINGS = 100
PAGE_CHARACTERS = 24_000
PROGRESS_SECONDS = 2.0


class Explorations:
    """The tools of the server. Their docstrings are what the client's model reads."""

    def __init__(self, host: Host, agent: Agent, options: Options, patience: float) -> None:
        self._host = host
        self._agent = agent
        self._options = options
        self._store = host.store
        self._patience = patience
        self._live: dict[str, asyncio.Task[object]] = {}
        self.workspace = host.resources.check(agent, new_run(agent, ["task"], options)).access.dir

    async def explore(self, task: str, context: Context, id: str | None = None) -> Json:
        """Hand over a question that takes much reading of the workspace. Agents explore in their
        own contexts; you get the answer, and the paths of their findings. They see only `task`, so
        say in it what you want to know, where to look and what form the answer should take.

        A long run comes back as `running`: call `wait` with its id. If you choose the `id`, the
        same call resumes that run, or gives its stored answer at no cost.
        """
        id = new_id() if id is None else id
        first = None
        if known := await self._store.off_loop(self._store.find, id):
            check_same_work(new_run(self._agent, [task], self._options | {"id": id}), known)
            first = await self._store.off_loop(first_answer, self._store.record(id))
        self._start(id, task, known)
        return await self._follow(id, context, first)

    async def wait(self, id: str, context: Context) -> Json:
        """Wait a while longer for a run, and get its answer. One that was interrupted goes on."""
        run = await self._get(id)
        if run.status in (*ACTIVE, "stopped"):
            self._start(id, run.spec.arguments[0], run)
        return await self._follow(id, context)

    async def read_finding(self, id: str, path: str, offset: int = 0) -> Json:
        """Read a finding of a run, from a character on. The path /findings lists them all."""
        run = AsyncRun(self._host, (await self._get(id)).id)
        findings = await self._store.off_loop(lambda: run.findings)
        texts = {name: f.text for f in findings for name in (f.path, str(f.file))}
        texts["/findings"] = "".join(f"{f.path} {f.status}\n" for f in findings)
        if path not in texts:
            raise UsageError(f"Run {id} has no finding {path!r:.200}. Read /findings for the list.")
        text = texts[path]
        end = offset + PAGE_CHARACTERS
        if not 0 <= offset <= len(text):
            raise UsageError(f"The offset must be from 0 to {len(text)}.")
        return {"text": text[offset:end], "next_offset": end if end < len(text) else None}

    async def runs(self) -> Json:
        """The latest runs in this workspace. Find one here whose call timed out."""
        latest = await self._store.off_loop(self._store.runs, limit=1000)
        ours = [run for run in latest if self._is_ours(run)]
        return {
            "runs": [
                {"id": run.id, "status": run.status, "task": run.spec.arguments[0][:200]}
                for run in ours[:LISTED_RUNS]
            ]
        }

    async def cancel(self, id: str, context: Context) -> Json:
        """Stop a run, so that it spends no more. Its work is kept."""
        await AsyncRun(self._host, (await self._get(id)).id).cancel()
        return await self._follow(id, context)

    async def close(self) -> None:
        for task in self._live.values():
            task.cancel()
        await asyncio.gather(*self._live.values(), return_exceptions=True)

    def _is_ours(self, run: RunState) -> bool:
        spec = run.spec
        is_same_agent = spec.target == self._agent.name and not spec.is_workflow
        is_same_tenant = run.tenant == self._options.get("tenant")
        return is_same_agent and is_same_tenant and spec.access.dir == self.workspace

    async def _get(self, id: str) -> RunState:
        run = await self._store.off_loop(self._store.find, id)
        if not (run and self._is_ours(run)):
            raise UsageError(f"This workspace has no run {id!r}. The tool `runs` lists them.")
        return run

    def _start(self, id: str, task: str, known: RunState | None) -> None:
        self._live = {id: work for id, work in self._live.items() if not work.done()}
        if id in self._live:
            return
        if len(self._live) >= MAX_LIVE_RUNS:
            raise UsageError(
                f"{MAX_LIVE_RUNS} runs are under way: {', '.join(self._live)}. Wait for one."
            )
        options = self._options | {"id": id}
        if known:  # the client chooses the id, so that must not give a run more than it had
            access = known.spec.access
            options["allow"] = [each for each in access.allow if each in options.get("allow", ())]
            hosts = options.get("allow_hosts", ())
            options["allow_hosts"] = [each for each in access.allow_hosts if each in hosts]
        new = new_run(self._agent, [task], options)._replace(insists_on_models=False)
        self._live[id] = asyncio.create_task(self._host.run(self._agent, new))

    async def _follow(self, id: str, context: Context, first: Row | None = None) -> Json:
        """If the client gives up, this is cancelled and the run is not."""
        work = self._live.get(id)
        waited = 0.0
        while work and not work.done() and waited < self._patience:
            seconds = min(PROGRESS_SECONDS, self._patience - waited)
            await asyncio.wait([work], timeout=seconds)
            waited += seconds
            await context.report_progress(waited, message=f"Run {id}")
        if work and work.done():
            self._live.pop(id, None)
            work.result()
        return await self._store.off_loop(self._describe, id, first)

    def _describe(self, id: str, first: Row | None) -> Json:
        run = find(self._host, id)
        state = with_first_answer(self._store.get(id), first)
        findings = run.findings
        described = {
            "id": id,
            "status": state.status,
            "answer": state.answer if state.status == "done" else None,
            "reason": state.reason,
            "cost": round(state.cost, 4),
            "findings": [
                {"path": f.path, "status": f.status, "file": f.file and str(f.file)}
                for f in findings[:LISTED_FINDINGS]
            ],
            "more_findings": len(findings[LISTED_FINDINGS:]) or None,
            "approvals": [*map(asdict, run.approvals)] or None,
            "next": self._next_step(state),
        }
        return {name: value for name, value in described.items() if value is not None}

    def _next_step(self, run: RunState) -> str | None:
        if run.status == "waiting":
            store = without_password(self._store.location)
            where = str(self._store.folder) if self._store.is_local else store
            command = shlex.join(["jitney", "approve", run.id, "APPROVAL", "--store", where])
            return f"Ask the user to decide, with `{command}` or `reject`. Then call wait."
        return "It goes on. Call wait with this id." if run.status in ACTIVE else None


def server_of(explorations: Explorations) -> MCPServer:
    @asynccontextmanager
    async def lifespan(_: MCPServer) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await explorations.close()

    server = MCPServer(
        "jitney",
        instructions=f"Explores {clean(explorations.workspace)} for you, outside your context.",
        version=version("jitney"),
        lifespan=lifespan,
        log_level=None,
    )
    for name in ("explore", "wait", "read_finding", "runs", "cancel"):
        method = getattr(explorations, name)
        hints = ToolAnnotations(read_only_hint=name in ("read_finding", "runs"))
        server.add_tool(_for_the_wire(method), description=getdoc(method), annotations=hints)
    return server


def _for_the_wire(method: Callable[P, Awaitable[Json]]) -> Callable[P, Awaitable[Json]]:
    """The SDK hides the text of errors that are not its own, and cannot send a lone surrogate."""

    @wraps(method)
    async def tool(*args: P.args, **kwargs: P.kwargs) -> Json:
        try:
            result: Json = clean(await method(*args, **kwargs))
        except JitneyError as error:
            raise ToolError(clean(str(error))) from error
        return result

    return tool
