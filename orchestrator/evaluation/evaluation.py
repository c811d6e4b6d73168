"""The workflow of an eval.

The agents of one run share /findings, so each question under each setting is a run of its own.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from jitney.agents.agent import Agent
from jitney.agents.models.model import as_model, settings_digest
from jitney.agents.terms import model_terms
from jitney.errors import UsageError
from jitney.graphs.faults import Halt
from jitney.graphs.workflows.context import Context, workflow
from jitney.log import log
from jitney.memory_store.codec import digest
from jitney.memory_store.run.budgets import Budget
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.evaluation.grading import case_for_judge, is_exact
from jitney.orchestrator.evaluation.questions import Question
from jitney.orchestrator.evaluation.scores import Mark, Result
from jitney.orchestrator.handle import AsyncRun, start
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.options import Options, new_run


@dataclass
class Evaluation:
    """One eval: each question put to each setting, as the steps of a workflow."""

    host: Host
    id: str
    questions: Sequence[Question]
    agents: Sequence[Agent]
    """One for each setting."""
    judge: Agent | None
    access: Options
    concurrency: int
    results: list[Result] = field(default_factory=list)
    """Those that are in, even if the eval stops."""

    async def run(self, caps: Options) -> AsyncRun:
        """Start the eval or resume it, and see it as far as it goes."""

        @cache
        def share_caps() -> asyncio.Future[Options]:
            """It is no step of its own, as a resumed eval may have new caps."""
            return asyncio.ensure_future(self.host.store.off_loop(self._share_caps))

        @workflow
        async def evaluate(ctx: Context, plan: str) -> list[Result]:
            slots = asyncio.Semaphore(self.concurrency)

            async def attempt(agent: Agent, question: Question) -> None:
                async def step() -> Result:
                    return await self._attempt(await asyncio.shield(share_caps()), agent, question)

                async with slots:
                    self.results.append(await ctx.step(f"{agent.name}.{question.line}", step))

            await asyncio.gather(*(attempt(a, q) for q in self.questions for a in self.agents))
            return self.results

        self._check(caps)
        options = caps | {"id": self.id, "dir": self.access.get("dir")}
        run = await start(self.host, evaluate, new_run(evaluate, [self._plan], options))
        if run.status == "done":
            self.results = run.answer
        return run

    def spent(self) -> tuple[float, float]:
        """Confirmed and unconfirmed dollars, with the judge and the questions left unfinished."""
        runs = list(filter(None, map(self.host.store.find, self._run_ids())))
        return sum(run.cost for run in runs), sum(run.unconfirmed for run in runs)

    def _share_caps(self) -> Options:
        """The options of the questions' runs: one tenant, whose budget is the eval's caps."""
        store = self.host.store
        own = store.get(self.id)
        tenant = f"eval {self.id} {digest(own.created)[:8]}"
        store.budgets.adopt(tenant, self._run_ids())
        store.budgets.set(Budget(tenant, own.max_cost, "ever", own.max_tokens))
        return Options(
            tenant=tenant,
            max_cost=own.max_cost if own.spec.has_max_cost else None,
            max_tokens=own.max_tokens,
            max_parallel=own.max_parallel,
            max_wait=own.max_wait,
        )

    async def _ask(self, agent: Agent, task: str, id: str, options: Options) -> AsyncRun:
        """See a run to its end. One that cannot end stops the eval."""
        run = await start(self.host, agent, new_run(agent, [task], options | {"id": id}))
        if run.status not in ("done", "failed"):
            raise Halt(f"Run {id} is {run.status}. {run.reason or ''}".strip())
        return run

    async def _attempt(self, shared: Options, agent: Agent, question: Question) -> Result:
        run = await self._ask(
            agent, question.input, self._run_id(agent, question), self.access | shared
        )
        answer = run.answer if run.status == "done" else ""
        mark, reason = await self._mark(shared, run, question)
        peak = max([0] + [e.data["context"] async for e in run.events() if e.kind == "reply"])
        log.info("question ended", setting=agent.name, line=question.line, mark=mark)
        return Result(agent.name, question.line, run.id, mark, answer, reason, run.cost, peak)

    async def _mark(self, shared: Options, run: AsyncRun, question: Question) -> tuple[Mark, str]:
        if run.status != "done":
            return "failed", run.reason or ""
        if self.judge is None:
            return "correct" if is_exact(run.answer, question.ground_truth) else "wrong", ""
        case = case_for_judge(question, run.answer)
        judged = await self._ask(self.judge, case, f"{run.id}.judge", shared)
        if judged.status != "done":
            return "ungraded", judged.reason or ""
        return "correct" if judged.answer.correct else "wrong", judged.answer.reason

    def _check(self, caps: Options) -> None:
        """Raise UsageError, with nothing spent, for what would spoil the eval part-way."""
        resources = self.host.resources
        known = resources.store.find(self.id)
        if known and (known.spec.arguments != [self._plan] or self._has_moved(known)):
            raise UsageError(
                f"Run {self.id} exists, with other questions, models or settings. "
                "Give the same to resume it, or use a new id."
            )
        max_tokens = caps.get("max_tokens") or (known.max_tokens if known else None)
        last_id = (
            f"{max((self._run_id(a, self.questions[-1]) for a in self.agents), key=len)}.judge"
        )
        options = self.access | {"id": last_id, "max_tokens": max_tokens}
        longest = max(
            self.questions, key=lambda question: len(question.input.encode(errors="replace"))
        )
        for agent in [*self.agents, *filter(None, [self.judge])]:
            resources.check(agent, new_run(agent, ["task"], options))
            try:
                resources.check(agent, new_run(agent, [longest.input], options))
            except UsageError as error:
                raise UsageError(f"Line {longest.line}, under {agent.name}: {error}") from error

    def _has_moved(self, known: RunState) -> bool:
        """The model has the same name, but is on another server."""
        kept = known.spec.terms.models.get("model")
        model = self.agents[0].model
        return bool(kept and model and not kept.is_same(model_terms(model)))

    @cached_property
    def _plan(self) -> str:
        """Results may be added up only if they share this."""
        settings = [_traits(agent) for agent in [*self.agents, *filter(None, [self.judge])]]
        return digest([self.questions, settings, sorted(self.access.get("allow", ()))])[:8]

    def _run_id(self, agent: Agent, question: Question) -> str:
        return f"{self.id}.{self._plan}.{agent.name}.{question.line}"

    def _run_ids(self) -> list[str]:
        ids = [self._run_id(a, q) for q in self.questions for a in self.agents]
        return ids + [f"{id}.judge" for id in ids if self.judge]


def _traits(agent: Agent) -> list[object]:
    models = [agent.model, agent.sub_model, agent.compression.summary_model]
    names = [m and f"{as_model(m).source}{settings_digest(as_model(m))}" for m in models]
    files = [agent.preload, agent.skills, agent.mcp]
    return [agent.name, names, files, agent.compression.context_budget]
