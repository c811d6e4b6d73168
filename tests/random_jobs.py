"""Random jobs: stages of agents, as a lead's delegations or as a workflow's keys.

A seed settles who does what. Each reply has a token of its own, so that work done twice cannot pass
for work done once.
"""

import asyncio
import random
from dataclasses import dataclass, field

from random_workflows import token
from support import Strict, call, delegate, filler, size_of

from jitney import Agent, Compression, Limits, Model, Price, ToolContext, tool, workflow

BUDGET = 9_000


def page_text(mark):
    return f"PAGE-{mark}\n{filler(mark, 8_000)}"


@dataclass
class Part:
    """One agent of a job."""

    id: str
    stage: int
    moves: list[str]
    reads: str | None = None
    """The agent of an earlier stage whose finding it reads."""
    takes: list[str] = field(default_factory=list)
    """Those whose findings are its inputs."""


class Job:
    """A seed's stages. In a workflow, each is a call and then a step that takes its findings."""

    def __init__(self, seed):
        dice = random.Random(seed)
        self.is_workflow = seed % 2 == 0
        self.calls = [dice.choice(["map", "each"]) for _ in range(dice.randint(2, 3))]
        self.parts = {}
        for stage in range(len(self.calls)):
            earlier = list(self.parts)
            has_inputs = self.is_workflow and stage and dice.random() < 0.5
            takes = [dice.choice(earlier)] if has_inputs else []
            for name in "abc"[: dice.randint(1, 3)]:
                id = f"s{stage}/{name}" if self.is_workflow else f"s{stage}-{name}"
                moves = dice.choices(["fetch", "fetch", "effect", "note"], k=dice.randint(0, 4))
                reads = dice.choice(earlier) if earlier and dice.random() < 0.5 else None
                self.parts[id] = Part(id, stage, moves, reads, takes)
        self.lead = [move for n in range(len(self.calls)) for move in (n, "fetch", "effect")]

    def __str__(self):
        return "\n".join(map(str, [self.calls, *self.parts.values()]))

    def of_stage(self, stage):
        return [id for id, part in self.parts.items() if part.stage == stage]

    def depending_on(self, names):
        """The named agents and steps, and all that may have to be done again after them."""
        found = set(names)
        for id, part in self.parts.items():
            if found & {f"s{part.stage}", part.reads, *part.takes, id}:
                found |= {id, f"step{part.stage}"}
        return found | {"lead"}

    def target(self, witness):
        """The agent or the workflow. All that it does is told to the witness."""

        @tool(read_only=True)
        def fetch(page: str) -> str:
            """Gives a page."""
            return page_text(page)

        def effect(name: str, context: ToolContext) -> str:
            """Does what must not be done twice."""
            witness.note("effect", context.run_id, name)
            witness.may_die("effect")
            return "Done."

        def step(key, texts, context: ToolContext):
            witness.note("work", context.run_id, key)
            witness.may_die("effect")
            return token()

        agent = Agent(
            "job",
            model=Model(_Player(self, witness), price=Price(2, 10), max_output=500),
            tools=[fetch, effect],
            limits=Limits(depth=int(not self.is_workflow)),
            compression=Compression(context_budget=BUDGET),
        )

        @workflow
        async def job(ctx):
            found = {}
            for stage, kind in enumerate(self.calls):
                ids = self.of_stage(stage)
                inputs = [found[id] for id in self.parts[ids[0]].takes] or None
                given = (f"s{stage}", agent, {id[-1]: "Work." for id in ids})
                if kind == "map":
                    new = await ctx.map(*given, inputs=inputs, on_failure="keep")
                else:
                    each = ctx.each(*given, inputs=inputs, on_failure="keep")
                    new = {name: finding async for name, finding in each}
                found |= {finding.agent: finding for finding in new.values()}
                key = f"step{stage}"
                await ctx.step(key, step, key, [found[id].text for id in ids])
            return {id: finding.text for id, finding in found.items()}

        return job if self.is_workflow else agent


class _Player(Strict):
    """The model of a job. It refuses what the service would."""

    def __init__(self, job, witness):
        super().__init__(self._move, summary="Work so far.")
        self._job = job
        self._witness = witness

    async def reply(self, request, on_text):
        witness = self._witness
        pages = [text.split()[0] for text in request.results if text.startswith("PAGE-")]
        witness.note("request", request.agent, size_of(request), "SECRET" in request.text, pages)
        await asyncio.to_thread(witness.may_steer)
        await asyncio.sleep(random.uniform(0, 0.004))
        witness.may_die("model")
        try:
            return await super().reply(request, on_text)
        finally:
            for why in self.rejected:
                witness.note("rejected", request.agent, why)

    def _move(self, request):
        job = self._job
        part = job.parts.get(request.agent)
        moves = [*part.moves, *(["read"] if part.reads else [])] if part else job.lead
        mark = token() + token()
        self._witness.note("reply", request.agent, mark)
        match moves[request.turn - 1] if request.turn <= len(moves) else None:
            case None:
                return f"SECRET-{mark}" if part else f"Answer {mark}."
            case "fetch":
                return call("fetch", page=mark)
            case "effect":
                return call("effect", name=mark)
            case "note":
                return call("write", path="/notes/plan.md", text=mark)
            case "read":
                return [mark, call("read", path=f"/findings/{part.reads}.md")]
            case stage:
                return [mark, delegate(**dict.fromkeys(job.of_stage(stage), "Work."))]
