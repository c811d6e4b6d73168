"""What can be read of a run through its handle."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Generic, Self

from jitney.agents.agent import Agent, T_co
from jitney.agents.evidence.citations import Citation
from jitney.errors import JitneyError
from jitney.graphs.agent.drafting import read_diffs
from jitney.graphs.agent.finding import Finding, citations_of, finding_of, read_findings, value_of
from jitney.graphs.forecast import cost_of_whole
from jitney.graphs.workflows.run_values import restored_answer
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.batches import unconfirmed_cost
from jitney.memory_store.run.family_approvals import waiting_in_family
from jitney.memory_store.run.first_answer import with_first_answer
from jitney.memory_store.run.state import Status
from jitney.memory_store.run.waits import Approval
from jitney.orchestrator import activity
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.options import Target
from jitney.orchestrator.outputs import OutputFiles


class RunProperties(Generic[T_co]):
    """The properties that `Run` and `AsyncRun` share. Each look reads the store."""

    def __init__(
        self,
        host: Host,
        id: str,
        target: Target | None = None,
        drives: bool = False,
        first: Row | None = None,
    ) -> None:
        """`first` is the lead's result for the task, if a follow-up has taken its place."""
        self.id = id
        self._first = first
        self._host = host
        self._target = target
        self._drives = drives
        self._store = host.store
        self._record = self._store.record(id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @property
    def name(self) -> str:
        """Of its agent or workflow."""
        return self._record.state().spec.target

    @property
    def tenant(self) -> str | None:
        return self._record.state().tenant

    @property
    def created(self) -> float:
        """Unix time, as an event's is."""
        return self._record.state().created

    @property
    def children(self) -> list[Self]:
        """The runs that its workflow has started with `ctx.child`, oldest first."""
        return [type(self)(self._host, child.id) for child in self._record.children.all()]

    @property
    def status(self) -> Status:
        """queued, running, waiting (for a person), stopped, cancelled, done or failed."""
        return self._record.state().status

    @property
    def reason(self) -> str | None:
        """Why it is not done, and what to do about it."""
        return self._record.state().reason

    @property
    def answer(self) -> T_co:
        """The lead's text or typed value, or what the workflow returned. Raises unless done."""
        answer: T_co = self._answer()
        return answer

    def _answer(self) -> Any:
        state = with_first_answer(self._record.state(), self._first)
        target = self._target
        if state.status != "done" and not self._first:
            raise JitneyError(
                f"Run {self.id} has no answer: it is {state.status}. {state.reason or ''}".strip()
            )
        if isinstance(target, Agent):
            lead = self._as_asked(self._record.agents.get(LEAD))
            return value_of(lead, target.output) if target.output else state.answer
        if target:
            return restored_answer(target.function, self._record, state.answer)
        return state.answer

    def _as_asked(self, agent: AgentState) -> AgentState:
        return replace(agent, result=self._first) if self._first and agent.id == LEAD else agent

    @property
    def cost(self) -> float:
        """Dollars, for every call whose reply arrived, with those of its child runs."""
        return self._record.state().cost

    @property
    def forecast(self) -> float | None:
        """What the whole will cost, by the agents of each fan-out that have ended.

        It is None while their number is unknown, or none has ended.
        """
        return cost_of_whole(self._record)

    @property
    def unconfirmed_cost(self) -> float:
        """The worst case of the calls whose bills have not come. It counts against `max_cost`."""
        record = self._record
        with record.scope.db.snapshot():
            return unconfirmed_cost(record.scope.db, record.state())

    @property
    def usage(self) -> dict[str, int]:
        """The tokens that were billed, as input, cache_read, cache_write and output."""
        family = [self.id, *(run.id for run in self._record.children.descendants())]
        bills = [charge.bill for id in family for charge in self._store.record(id).ledger.charges()]
        kinds = ("input", "cache_read", "cache_write", "output")
        return {kind: sum(bill[kind][0] for bill in bills if kind in bill) for kind in kinds}

    @property
    def cost_by_agent(self) -> dict[str, float]:
        """A child run counts as one, under its id."""
        children = {child.id: child.cost for child in self._record.children.all()}
        return self._record.ledger.cost_by_agent() | children

    @property
    def findings(self) -> list[Finding]:
        """Of the sub-agents that have ended, in the order in which they were started."""
        named = self._target.sub_agents if isinstance(self._target, Agent) else ()
        outputs = {agent.name: agent.output for agent in named}
        ended = [agent for agent in self._record.agents.all() if agent.ended and agent.id != LEAD]
        texts = read_findings(self._record, ended)
        diffs = read_diffs(self._record, ended)
        return [
            finding_of(
                self._record.findings,
                agent,
                texts[agent.id],
                outputs.get(agent.task["agent"]) if agent.depth == 1 else None,
                diffs.get(agent.id, ""),
            )
            for agent in ended
        ]

    @property
    def citations(self) -> list[Citation]:
        """Those of the answer and of each finding, and whether each was verified."""
        members = map(self._as_asked, self._record.agents.all())
        return [citation for member in members for citation in citations_of(member)]

    @property
    def approvals(self) -> list[Approval]:
        """What it and its child runs wait for a person to decide, or to answer."""
        return waiting_in_family(self._record.scope)

    @property
    def agents(self) -> list[activity.Member]:
        """Each agent, and then each step in flight, with what it does now and since when."""
        return activity.members(self._record)

    @property
    def files(self) -> Mapping[str, bytes]:
        """What its agents have written under /outputs, by name."""
        return OutputFiles(self._record.outputs)
