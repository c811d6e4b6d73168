"""Random workflows: trees of asyncio's constructs, with calls to `ctx` as their leaves.

A seed settles the program, but not how long its work takes or what that work gives. So its races
are real, and only the engine can make two passes agree.

To add a construct, subclass `Node` under `@construct`: draw its settings and children in
`__init__`, and do it in `run`. It is then generated, printed, observed and required to happen.
"""

import asyncio
import itertools
import os
import random
import signal
import time
import zlib
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from langgraph.types import interrupt
from sample_graphs import in_a_row

from jitney import Agent, ScriptedModel, workflow

CONSTRUCTS = {}
"""Each kind of node, and how often it is drawn beside the other leaves, or the other branches."""
DEPTH = 3
STUCK_SECONDS = 60
luck = random.SystemRandom()


class Declined(Exception):
    """An error with an attribute, which cannot be rebuilt from its `args`."""

    def __init__(self, text, *, code):
        super().__init__(f"declined: {text}")
        self.code = code


ERRORS = [ValueError, KeyError, TimeoutError, lambda text: Declined(text, code=luck.randrange(99))]


def in_a_fork(function, *arguments):
    """Calls a function in a child process, and gives that process's exit code."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(STUCK_SECONDS)
        function(*arguments)
        os._exit(0)
    finally:
        os._exit(1)  # a child must never return into pytest


def moment():
    return luck.uniform(0, 0.012)


def token():
    """Differs on each attempt, so that work done twice cannot pass for work done once."""
    return luck.randbytes(3).hex()


def describe(outcome):
    if isinstance(outcome, asyncio.CancelledError):
        return "cancelled"
    if isinstance(outcome, BaseExceptionGroup):
        return f"group of {[describe(error) for error in outcome.exceptions]}"
    if isinstance(outcome, Declined):
        return f"Declined({outcome}, code={outcome.code})"
    if isinstance(outcome, BaseException):
        return f"{type(outcome).__name__}({outcome})"
    return str(outcome)


class Pass:
    """One call of the workflow's function, and what it has seen so far."""

    def __init__(self, ctx, witness):
        self.ctx = ctx
        self.witness = witness
        self._seen = []
        self._task = asyncio.current_task()
        witness.note("pass")

    @property
    def digest(self):
        """An argument that changes if anything was seen differently, or in another order."""
        return f"{len(self._seen)}-{zlib.crc32(repr(self._seen).encode()):08x}"

    def see(self, node, outcome):
        if self._task.cancelling():  # only a pause cancels the function's own task
            return
        self._seen.append((node.key, describe(outcome)))
        self.witness.note("saw", *self._seen[-1])
        self.witness.may_die("workflow")


def as_workflow(program, witness):
    @workflow
    async def generated(ctx):
        now = Pass(ctx, witness)
        # In a task of its own, so that the program's own cancellations never look like a pause.
        await asyncio.gather(program(now), return_exceptions=True)
        return now.digest

    return generated


def consult() -> str:
    return token()


def model_for(witness):
    async def reply(request):
        witness.note("asked", request.agent.partition("/")[0])
        await asyncio.sleep(moment())
        witness.may_die("model")
        can_consult = request.turn == 1 and any(t["name"] == "consult" for t in request.tools)
        return ScriptedModel.call("consult") if can_consult else token()

    return ScriptedModel(reply)


def generate(seed):
    return Program(Site(random.Random(seed)))


@dataclass(frozen=True)
class Site:
    """The place in a program for which a node is drawn."""

    dice: random.Random
    depth: int = 0
    is_timed: bool = False
    """A timer is sure to cancel what stands here, so it may hang."""
    numbers: itertools.count = field(default_factory=itertools.count)

    def below(self, **changes):
        return replace(self, depth=self.depth + 1, **changes)

    def child(self, **changes):
        site = self.below(**changes)
        is_leaf = self.dice.random() < self.depth / DEPTH
        kinds = [kind for kind in CONSTRUCTS if kind.is_leaf == is_leaf and kind.fits(site)]
        [kind] = self.dice.choices(kinds, [CONSTRUCTS[kind] for kind in kinds])
        return kind(site)

    def children(self, **changes):
        return [self.child(**changes) for _ in range(self.dice.randint(2, 3))]

    def either(self):
        return self.dice.random() < 0.5

    def seconds(self):
        """From less than a step takes to more than a few do."""
        return self.dice.choice([0.002, 0.005, 0.01, 0.02, 0.04])

    def durable_seconds(self):
        """Some end within a pass, some about when it pauses, and some while no process lives."""
        return self.dice.choice([self.seconds(), 0.06, 0.15])


def construct(weight):
    def register(kind):
        CONSTRUCTS[kind] = weight
        return kind

    return register


class Node:
    """A part of a program. However it ends, the pass sees it."""

    is_leaf = False

    def __init__(self, site):
        self.key = f"n{next(site.numbers)}"
        self.children = []

    @staticmethod
    def fits(site):
        return True

    async def run(self, now):
        raise NotImplementedError

    async def __call__(self, now):
        try:
            value = await self.run(now)
        except (Exception, asyncio.CancelledError) as error:
            now.see(self, error)
            raise
        now.see(self, value)
        return value

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()

    def __str__(self):
        settings = [f"{k}={v}" for k, v in vars(self).items() if k not in ("key", "children")]
        head = " ".join([self.key, type(self).__name__, *settings])
        return "\n".join([head, *map(str, self.children)]).replace("\n", "\n    ")


class Leaf(Node):
    is_leaf = True


class Step(Leaf):
    """A `ctx.step` of the subclass's `function`."""

    def __init__(self, site):
        super().__init__(site)
        self.failure_rate = site.dice.choice([0, 0, 0, 0.5, 1])

    async def run(self, now):
        return await now.ctx.step(self.key, self.function(now.witness), now.digest)

    def begin(self, witness):
        witness.note("began", self.key)
        witness.may_die("step")

    def end(self, witness):
        witness.may_die("step")
        if luck.random() < self.failure_rate:
            raise ERRORS[int(self.key[1:]) % len(ERRORS)](token())
        return token()


@construct(weight=5)
class AsyncStep(Step):
    def __init__(self, site):
        super().__init__(site)
        self.cleans_up = site.either()

    def duration(self):
        return moment()

    def function(self, witness):
        async def work(digest):
            self.begin(witness)
            try:
                await asyncio.sleep(self.duration())
            except asyncio.CancelledError:
                if self.cleans_up:
                    witness.note("cleanup", self.key)
                    await asyncio.sleep(moment())
                    witness.may_die("step")
                raise
            return self.end(witness)

        return work


@construct(weight=6)
class HangingStep(AsyncStep):
    @staticmethod
    def fits(site):
        return site.is_timed

    def duration(self):
        return 3600


@construct(weight=3)
class SyncStep(Step):
    def function(self, witness):
        def work(digest):
            self.begin(witness)
            time.sleep(moment())
            return self.end(witness)

        return work


@construct(weight=2)
class GraphStep(Step):
    def __init__(self, site):
        super().__init__(site)
        self.asks = site.either()

    async def run(self, now):
        witness = now.witness

        async def first(state):
            self.begin(witness)
            await asyncio.sleep(moment())
            return {"lines": [token()]}

        async def ask(state):
            witness.note("checkpointed", self.key)
            witness.may_die("step")
            return {"lines": [interrupt("Well?")]} if self.asks else None

        graph = in_a_row(first=first, ask=ask, last=lambda state: {"lines": [self.end(witness)]})
        return " ".join((await now.ctx.step(self.key, graph, {"lines": [now.digest]}))["lines"])


@construct(weight=1)
class RunAgent(Leaf):
    async def run(self, now):
        return (await now.ctx.run(self.key, Agent(), f"Go on from {now.digest}.")).text.strip()


@construct(weight=0.5)
class MapAgent(Leaf):
    async def run(self, now):
        briefs = dict.fromkeys("ab", f"Go on from {now.digest}.")
        findings = await now.ctx.map(self.key, Agent(), briefs)
        return {name: finding.text.strip() for name, finding in findings.items()}


@construct(weight=2)
class Approve(Leaf):
    async def run(self, now):
        return await now.ctx.approve(self.key, f"Go on from {now.digest}?")


@construct(weight=2)
class Receive(Leaf):
    async def run(self, now):
        return await now.ctx.receive(self.key)


@construct(weight=1)
class AgentThatWaits(Leaf):
    async def run(self, now):
        agent = Agent(tools=[consult], approve=["consult"])
        return (await now.ctx.run(self.key, agent, f"Consult on {now.digest}.")).text.strip()


@construct(weight=2)
class Sleep(Leaf):
    def __init__(self, site):
        super().__init__(site)
        self.seconds = site.durable_seconds()

    async def run(self, now):
        return await now.ctx.sleep(self.key, self.seconds)


@construct(weight=1.5)
class BareSleep(Leaf):
    def __init__(self, site):
        super().__init__(site)
        self.seconds = site.seconds()

    async def run(self, now):
        return await asyncio.sleep(self.seconds, "woke")


@construct(weight=2)
class Sequence(Node):
    def __init__(self, site):
        super().__init__(site)
        for _ in range(site.dice.randint(2, 3)):
            # A branch may swallow the timer's one cancellation, by raising an error in its place.
            is_timed = site.is_timed and all(child.is_leaf for child in self.children)
            self.children.append(site.child(is_timed=is_timed))

    async def run(self, now):
        for child in self.children:
            await child(now)


@construct(weight=2)
class Try(Node):
    """Its children are the blocks: `try`, `except` and `finally`."""

    def __init__(self, site):
        super().__init__(site)
        self.catches = site.dice.choice([Exception, Exception, ValueError, TimeoutError, Declined])
        self.children = [site.child(), site.child(is_timed=False), site.child(is_timed=False)]

    async def run(self, now):
        body, handler, last = self.children
        try:
            return await body(now)
        except self.catches:
            return await handler(now)
        finally:
            await last(now)


class Fork(Node):
    """Runs its children side by side."""

    def __init__(self, site, **changes):
        super().__init__(site)
        self.children = site.children(**changes)

    @asynccontextmanager
    async def tasks(self, now):
        """A task for each child. None outlives the block."""
        tasks = [asyncio.create_task(child(now), name=child.key) for child in self.children]
        try:
            yield tasks
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


@construct(weight=2)
class Gather(Fork):
    def __init__(self, site):
        super().__init__(site)
        self.return_exceptions = site.either()

    async def run(self, now):
        async with self.tasks(now) as tasks:
            outcomes = await asyncio.gather(*tasks, return_exceptions=self.return_exceptions)
            return [describe(outcome) for outcome in outcomes]


@construct(weight=1.5)
class GatherWithApprovals(Gather):
    """Chance alone would seldom leave several approvals open at once."""

    def __init__(self, site):
        super().__init__(site)
        self.children[1:] = [Approve(site), Approve(site)]


@construct(weight=1.5)
class AsCompleted(Fork):
    async def run(self, now):
        async with self.tasks(now) as tasks:
            for first in asyncio.as_completed(tasks):
                try:
                    now.see(self, await first)
                except Exception as error:
                    now.see(self, error)


class Wait(Fork):
    """An `asyncio.wait`, after which the rest are either cancelled or awaited."""

    async def run(self, now):
        async with self.tasks(now) as tasks:
            done, pending = await self.wait(tasks)
            names = [sorted(task.get_name() for task in part) for part in (done, pending)]
            now.see(self, "done {}, pending {}".format(*names))
            if not self.cancels_rest:
                await asyncio.wait(tasks)


@construct(weight=1.5)
class WaitForFirst(Wait):
    def __init__(self, site):
        super().__init__(site)
        self.cancels_rest = site.either()

    def wait(self, tasks):
        return asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)


@construct(weight=1.5)
class WaitWithTimeout(Wait):
    def __init__(self, site):
        self.seconds = site.seconds()
        self.cancels_rest = site.either()
        super().__init__(site, is_timed=site.is_timed or self.cancels_rest)

    def wait(self, tasks):
        return asyncio.wait(tasks, timeout=self.seconds)


@construct(weight=2)
class TaskGroup(Fork):
    async def run(self, now):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(child(now)) for child in self.children]
        return [task.result() for task in tasks]


class TimeLimit(Node):
    def __init__(self, site):
        super().__init__(site)
        self.seconds = site.seconds()
        self.children = [site.child(is_timed=True)]


@construct(weight=2)
class Timeout(TimeLimit):
    async def run(self, now):
        async with asyncio.timeout(self.seconds):
            return await self.children[0](now)


@construct(weight=2)
class WaitFor(TimeLimit):
    async def run(self, now):
        return await asyncio.wait_for(self.children[0](now), self.seconds)


@construct(weight=4)
class DurableTimeout(TimeLimit):
    def __init__(self, site):
        super().__init__(site)
        self.seconds = site.durable_seconds()
        if site.either():  # so that answers race it
            self.children = [site.dice.choice([Receive, Approve])(site)]

    async def run(self, now):
        async with now.ctx.timeout(self.key, self.seconds):
            return await self.children[0](now)


class Program(Node):
    """A few trees in a row, each with an approval after it or not. No error stops it."""

    def __init__(self, site):
        super().__init__(site)
        for _ in range(3):
            self.children.append(site.child())
            if site.either():
                self.children.append(Approve(site))

    async def run(self, now):
        for child in self.children:
            with suppress(Exception):
                await child(now)
