"""A workflow takes the same path in every pass, whatever its own code does around its keys."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, SecretStr
from support import Strict, approved, call, eventually, reply

from jitney import Agent, Model, Price, Runtime, UsageError, tool, workflow


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code


def test_a_failure_that_was_caught_is_met_again_without_running_the_step(runtime):
    tries = []
    caught = []

    def charge(attempt: int) -> str:
        tries.append(attempt)
        if len(tries) == 1:
            raise Declined(code=402)
        return f"receipt {attempt}"

    @workflow
    async def job(ctx):
        for attempt in range(3):
            try:
                receipt = await ctx.step(f"charge-{attempt}", charge, attempt)
                break
            except Declined as error:
                caught.append((str(error), error.code))
        await ctx.approve("ship", "Ship?")
        return receipt

    assert approved(runtime.run(job)).answer == "receipt 1"
    assert (tries, caught) == ([0, 1], [("declined with 402", 402)] * 2)


def test_a_failure_that_ended_the_run_is_tried_again_even_if_cleanup_followed(runtime):
    outcomes = [ConnectionError(), "sent"]

    def send() -> str:
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    @workflow
    async def job(ctx):
        try:
            return await ctx.step("send", send)
        finally:
            await ctx.step("tidy", int)

    assert runtime.run(job, id="r").status == "failed"
    assert runtime.run(job, id="r").answer == "sent"


def test_an_agent_that_the_workflow_gave_up_on_is_not_bought_again(runtime):
    async def hang(_):
        await asyncio.Future()

    slow = Strict(hang)

    @workflow
    async def job(ctx):
        try:
            text = (await asyncio.wait_for(ctx.run("slow", Agent(model=slow), "Go"), 1)).text
        except TimeoutError:
            text = "fallback"
        await ctx.approve("use", f"Use {text}?")
        return text

    run = approved(runtime.run(job))

    assert (run.answer, len(slow.requests), run.findings[0].status) == ("fallback", 1, "partial")


def test_a_step_in_finally_waits_for_the_real_end(runtime):
    log = []
    model = Model(Strict(["Done."]), price=Price(2, 10))

    @workflow
    async def job(ctx):
        try:
            await ctx.approve("deploy", "Deploy?")
            await ctx.run("work", Agent(model=model), "Go")
            await ctx.step("deploy it", log.append, "deploy")
        finally:
            await ctx.step("destroy", log.append, "destroy")

    run = approved(runtime.run(job, max_cost=0.01))
    assert (run.status, log) == ("stopped", [])

    assert (run.resume(max_cost=1).wait().status, log) == ("done", ["deploy", "destroy"])


def test_an_approval_is_asked_again_once_the_work_before_it_is_redone(runtime):
    answers = iter([reply(stop="refusal"), "Mended."])
    agent = Agent(model=Strict(lambda _: next(answers)))

    @workflow
    async def job(ctx):
        await ctx.approve("start", "Start?")
        reviews = await ctx.map("review", agent, {"a": "Go"}, on_failure="keep")
        await ctx.approve("publish", "Publish?")
        return reviews["a"].status

    run = approved(approved(runtime.run(job)))
    assert run.answer == "failed"

    assert [approval.question for approval in run.retry().wait().approvals] == ["Publish?"]
    assert approved(run).answer == "done"


def test_when_a_branch_raises_the_rest_of_a_map_is_not_bought(runtime):
    model = Strict(["Done."])

    async def fail():
        while len(model.requests) < 2:
            await asyncio.sleep(0)
        raise RuntimeError

    @workflow
    async def job(ctx):
        briefs = {f"m{n}": "Go" for n in range(40)}
        mapping = ctx.map("m", Agent(model=model), briefs, concurrency=2)
        await asyncio.gather(mapping, ctx.step("fail", fail))

    assert runtime.run(job).status == "failed"
    assert len(model.requests) <= 4


def test_agents_that_wait_leave_their_places_in_a_map_to_the_others(runtime):
    model = Strict({"m/wait*": [call("ls"), "Ok."], "*": ["Ok."]})

    @workflow
    async def job(ctx):
        briefs = dict.fromkeys(["wait1", "wait2", "a", "b"], "Go")
        await ctx.map("m", Agent(model=model, approve=["ls"]), briefs, concurrency=2)

    assert [finding.agent for finding in runtime.run(job).findings] == ["m/a", "m/b"]


def test_ctx_inside_a_step_is_an_error_and_not_a_hang(runtime):
    async def helper(ctx):
        await ctx.approve("inner", "Go?")

    @workflow
    async def job(ctx):
        await ctx.step("outer", helper, ctx)

    assert "mark it with @workflow" in runtime.run(job).reason


class Login(BaseModel):
    password: SecretStr


class Stamp(BaseModel, strict=True):
    at: datetime


def test_a_value_that_json_would_change_is_refused_and_a_strict_one_is_kept(runtime):
    def log_in() -> Login:
        return Login(password="p")

    def stamp(unused: "NotImported" = None) -> Stamp:  # noqa: F821
        return Stamp(at=datetime(2026, 1, 1))

    @workflow
    async def job(ctx, login: Login | None = None):
        assert (await ctx.step("stamp", stamp)).at.year == 2026
        await ctx.step("login", log_in)

    assert "step 'login' cannot be stored" in runtime.run(job).reason
    with pytest.raises(UsageError, match="holds a SecretStr"):
        runtime.run(job, log_in())


def test_a_users_own_graph_is_no_subgraph_of_ours(runtime):
    class State(TypedDict):
        held: object

    graph = StateGraph(State).add_node("keep", lambda _: {"held": threading.Lock()})
    own = graph.add_edge(START, "keep").compile()

    @tool(read_only=True)
    async def consult() -> bool:
        return (await own.ainvoke({"held": None}))["held"].locked()

    @workflow
    async def job(ctx):
        agent = Agent(model=Strict([call("consult"), lambda r: r.results[0]]), tools=[consult])
        return [await ctx.step("consult", consult), (await ctx.run("a", agent, "Go")).text]

    assert runtime.run(job).answer == [False, "false\n"]


def test_cancel_then_resume_joins_a_step_that_is_still_running_and_rolls_nothing_back(tmp_path):
    log = []
    release = threading.Event()

    def connect(_):
        log.append("open")
        yield
        log.append("close")
        if log.count("close") == 2:
            raise OSError("a fault in cleaning up")

    def slow() -> str:
        log.append("step")
        release.wait(60)
        return "slow"

    @workflow
    async def job(ctx):
        threading.Timer(0.1, release.set if "close" in log else int).start()
        return await ctx.step("slow", slow)

    with Runtime(tmp_path, deps=connect) as runtime, ThreadPoolExecutor() as pool:
        running = pool.submit(runtime.run, job, id="r")
        eventually(lambda: "step" in log)
        runtime.get("r").cancel().resume()

        assert running.result(60).answer == "slow"
    assert log == ["open", "step", "close", "open", "close"]
