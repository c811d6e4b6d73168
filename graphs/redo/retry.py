"""A retry: choosing what a run is to do again, and setting it up to do so.

What depends on the redone work through arguments or `inputs=` is not chosen here. The next pass
finds that its arguments have changed, which a retry allows. So that it finds the readers of that
work too, a retry notes whose work each agent of a workflow has read.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from jitney.agents.context import events
from jitney.agents.context.journal import as_next
from jitney.agents.prompts import notice
from jitney.agents.sizes import listed
from jitney.errors import UsageError
from jitney.graphs.agent.lifecycle import NOT_AWAITED, RETRIED, Verdict, end_agent
from jitney.graphs.redo.past import Past
from jitney.graphs.redo.readers import Readers
from jitney.graphs.workflows.calls.agent_definitions import definition_key
from jitney.graphs.workflows.known_children import name_in
from jitney.memory_store.codec import digest
from jitney.memory_store.family import child_id
from jitney.memory_store.run import retries
from jitney.memory_store.run.agents import CANCELLED_AGENT, LEAD, AgentState
from jitney.memory_store.run.record import Record


def retry(record: Record, names: Sequence[str]) -> bool:
    """Have the named agents and keys done again, or with no name the failed agents. It blocks.

    False if there were none.
    """
    past = Past(record)
    agents, keys = _named(past, names) if names else (_failed(past), [])
    reach = _Reach(past, agents)
    lead = past.agents.get(LEAD)
    if lead and lead.status in ("failed", "partial") and LEAD not in reach.restarted:
        reach.told.setdefault(LEAD, [])
    roots = [past.agents[id] for id in (*reach.restarted, *reach.told) if id != LEAD]
    roots = [agent for agent in roots if not agent.parent]
    calls = {*map(past.key_of, roots)}
    if not names:  # work that the workflow cancelled stays so
        calls = {key for key in calls if past.has_value(key)}
    keys += [timer for key in (*calls, *keys) for timer in past.timeout_of(key)]
    with record.scope.write():
        _begin_again(past, reach)
        if (agents or keys) and not lead:
            _note_authors(past, reach)
        retries.forget_endings(record, {key: past.ending(key) for key in (*calls, *keys)})
        for key in keys:
            _forget_work(past, key)
        if names:
            retries.spare_the_rest(record, [definition_key(root.task["key"]) for root in roots])
        retries.queue(record, names, has_work=bool(agents or keys))
    return bool(agents or keys)


def answered_by(parent: Record, child: str) -> str | None:
    """The key under which a run has taken the answer or the error of this child run, if it has."""
    past = Past(parent)
    if not (key := past.key_of_child.get(child)):
        raise UsageError(
            f"A retry has replaced the child run {child}, so nothing would use its answer. "
            f"`jitney show {parent.id}` lists the later children."
        )
    ending = past.ending(key)
    return key if ending and ending.outcome != "cancelled" else None


def await_again(parent: Record, key: str) -> None:
    """Have a run wait for the new answer of a child that is being retried."""
    with parent.scope.write():
        retries.forget_endings(parent, {key: parent.history.ending(key)})
        retries.queue(parent, [key], has_work=True)
        start = parent.history.starts([key])[key]
        parent.history.note(key, replace(start, generation=parent.state().generation))


def _named(past: Past, names: Sequence[str]) -> tuple[list[AgentState], list[str]]:
    """The agents that the names stand for, and the keys that have no agent."""
    agents = []
    keys = []
    for name in (past.key_of_child.get(name, name) for name in names):
        named = [] if name in past.agents and name not in past.keys else past.keys_named(name)
        if not named:
            if not (agent := past.agent_named(name)):
                raise past.unknown(name, "agent or key", [*past.agents, *past.keys])
            agents.append(_current(past, agent))
        agents += [agent for key in named for agent in past.agents_of.get(key, ())]
        keys += [key for key in named if key not in past.agents_of]
    return agents, keys


def _current(past: Past, agent: AgentState) -> AgentState:
    if past.is_outdated(agent):
        raise UsageError(
            f"{agent.id} worked for an earlier attempt of {agent.parent}, so nothing would use its "
            f"finding. `jitney show {past.record.id}` lists the later agents."
        )
    return agent


def _failed(past: Past) -> list[AgentState]:
    """A lead can make up for a partial sub-agent, but a workflow's code cannot."""

    def is_unfinished(agent: AgentState) -> bool:
        if agent.status == "partial":
            return not agent.parent and agent.result["cause"] not in (NOT_AWAITED, CANCELLED_AGENT)
        return agent.status == "failed"

    agents = (agent for agent in past.agents.values() if agent.id != LEAD)
    return [agent for agent in agents if is_unfinished(agent) and not past.is_outdated(agent)]


def _forget_work(past: Past, key: str) -> None:
    """A step that broke off keeps its idempotency key, as its effect may have taken place."""
    record = past.record
    start = past.starts.get(digest(key))
    if child := name_in(start):
        record.children.cancel(child_id(record.id, child))
    retries.forget_work(record, key, is_new_work=bool(start) or past.has_value(key))


class _Reach:
    """The agents that a retry reaches: those chosen, their readers, and all that are above them."""

    def __init__(self, past: Past, chosen: Sequence[AgentState]) -> None:
        self._past = past
        self.readers = Readers(past)
        self._after: dict[str, set[str]] = defaultdict(set)
        redone = self._with_readers(chosen)
        self.restarted = [id for id in redone if redone.keys().isdisjoint(self._above(id))]
        """Those that begin again. One that is below another is that one's to start anew."""
        self.told: dict[str, list[str]] = {}
        """Those that go on, each with the findings of its sub-agents that it is to read again."""
        for id in self.restarted:
            for agent in past.line(past.agents[id]):
                if agent.parent:
                    self.told.setdefault(agent.parent, []).append(f"/findings/{agent.finding}")
        self.waiting: list[str] = []
        """Those that had yet to end anyway, beside one that is redone."""
        for parent in self.told:
            self._keep_order(past.children[parent])

    def in_its_turn(self, id: str) -> AgentState:
        """The agent, with a task that names the siblings whose new findings it must wait for."""
        agent = self._past.agents[id]
        after = self._after[id].union(agent.task.get("after", ()))
        return replace(agent, task=agent.task | {"after": sorted(after)}) if after else agent

    def _with_readers(self, chosen: Sequence[AgentState]) -> dict[str, None]:
        past = self._past
        readers = self.readers
        redone = dict.fromkeys(agent.id for agent in chosen)
        changing = list(redone)
        seen = set(redone)
        for id in changing:
            above = self._above(id)
            found = [each for each in sorted(readers.of(id)) if self.is_needed(each, above)]
            for reader in found:
                self._put_after(reader, id)
            redone |= dict.fromkeys(found)
            below = [each.id for each in past.below(past.agents[id])] if id in redone else []
            for other in (*found, *above, *below):
                if other not in seen:
                    seen.add(other)
                    changing.append(other)
        return redone

    def is_needed(self, reader: str, above_author: list[str]) -> bool:
        agent = self._past.agents[reader]
        is_given_up = agent.result.get("cause") in (NOT_AWAITED, CANCELLED_AGENT)
        return not (reader in (LEAD, *above_author) or is_given_up or self._past.is_outdated(agent))

    def _put_after(self, reader: str, author: str) -> None:
        """Where their lines part, a later sibling waits for an earlier, so none waits for ever."""
        past = self._past
        lines = [[*past.line(past.agents[id])][::-1] for id in (reader, author)]
        self._put_after_in_call(lines[0][0], lines[1][0])
        for ours, theirs in zip(*lines, strict=False):
            if ours.parent and ours.parent == theirs.parent and ours.position > theirs.position:
                self._after[ours.id].add(theirs.id)

    def _put_after_in_call(self, ours: AgentState, theirs: AgentState) -> None:
        """In a workflow's call the author goes first, unless it waits for the reader itself."""
        if ours.task.get("key") != theirs.task.get("key"):
            return
        ahead = [theirs.id]
        seen = {theirs.id}
        for id in ahead:
            more = self._after[id].union(self._past.agents[id].task.get("after", ())) - seen
            seen |= more
            ahead += more
        if ours.id not in seen:
            self._after[ours.id].add(theirs.id)

    def _keep_order(self, siblings: list[AgentState]) -> None:
        """One that was started in a later turn may read what the earlier ones find, this time."""
        touched = {*self.restarted, *self.told}
        open = [agent for agent in siblings if agent.id in touched or not agent.ended]
        redone = [agent for agent in open if agent.id in touched or agent.attempts > 1]
        for agent in open:
            turn = agent.task.get("turn", 0)
            earlier = (each.id for each in redone if each.task.get("turn", 0) < turn)
            self._after[agent.id].update(earlier)
            if agent.id not in touched:
                self.waiting.append(agent.id)

    def _above(self, id: str) -> list[str]:
        return [agent.id for agent in self._past.line(self._past.agents[id])][1:]


def _note_authors(past: Past, reach: _Reach) -> None:
    """Give each of a workflow's agents the attempt of each other call's agent that it rests on."""
    restarted = {*reach.restarted}
    authors: dict[str, dict[str, int]] = defaultdict(dict)
    for agent in past.agents.values():
        *_, theirs = past.line(agent)
        for reader in reach.readers.of(agent.id):
            *_, ours = past.line(past.agents[reader])
            is_apart = ours.task["key"] != theirs.task["key"]
            is_open = restarted.isdisjoint((reader, ours.id, theirs.id))
            if is_apart and is_open and reach.is_needed(reader, []):
                authors[ours.id][theirs.id] = theirs.attempts
    for root in past.record.agents.among([*authors]):
        noted = authors[root.id] | root.task.get("authors", {})
        retries.store_task(past.record, replace(root, task=root.task | {"authors": noted}))


def _begin_again(past: Past, reach: _Reach) -> None:
    record = past.record
    for agent in map(reach.in_its_turn, reach.restarted):
        for child in past.children[agent.id]:
            if not child.ended:
                end_agent(record, child, Verdict("partial", "its parent began again"))
        task = {name: value for name, value in agent.task.items() if name != "authors"}
        retries.restart(record, replace(agent, task=task), [each.id for each in past.below(agent)])
    for id, paths in reach.told.items():
        text = notice("retried", paths=listed(list(dict.fromkeys(paths)), 500, "ls /findings"))
        told = as_next(record.journals, id, events.Noticed(text, RETRIED))
        retries.reopen(record, reach.in_its_turn(id), told)
    for id in reach.waiting:
        retries.store_task(record, reach.in_its_turn(id))
