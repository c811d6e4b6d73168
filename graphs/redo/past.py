"""What a run has done so far, by the names that users give to its parts."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from jitney.agents.context.events import Tasked
from jitney.errors import UsageError
from jitney.graphs.workflows.known_children import name_in
from jitney.memory_store.codec import digest
from jitney.memory_store.family import child_id
from jitney.memory_store.near_names import did_you_mean
from jitney.memory_store.run.agent_names import given_name
from jitney.memory_store.run.agents import AgentState
from jitney.memory_store.run.history import OPENING_ARGUMENTS, Ending, forgotten_key
from jitney.memory_store.run.record import Record
from jitney.memory_store.upgrades import keyless_id


class Past:
    """The agents and the keys of one run, as they stood when it was made. Making it blocks."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.agents = {agent.id: agent for agent in record.agents.all()}
        self.children: dict[str, list[AgentState]] = defaultdict(list)
        self.agents_of: dict[str, list[AgentState]] = defaultdict(list)
        """A workflow's own agents, by the key of their call, and each by its own label too."""
        for agent in self.agents.values():
            self.children[agent.parent].append(agent)
            for key in {agent.task.get("key"), agent.task.get("label")}:
                if key:
                    self.agents_of[key].append(agent)
        self.starts, self.endings = record.history.read()
        self.key_by_id = record.history.keys()
        self._first_turns: dict[str, int] = {}

    # Keys

    @cached_property
    def keys(self) -> set[str]:
        """Those that the workflow has come to, and the labels of the agents of its maps."""
        stored = set(self.key_by_id.values())
        owners = {key.partition("\0")[0] for key in stored}
        known = {key for key in owners if key in stored or forgotten_key(key) in stored}
        return known | self.agents_of.keys() | set(self.record.signals.awaited())

    @cached_property
    def key_of_child(self) -> dict[str, str]:
        """By the id of the latest child run of each key."""
        return {
            child_id(self.record.id, name): self.key_by_id[id]
            for id, start in self.starts.items()
            if (name := name_in(start))
        }

    def keys_named(self, name: str) -> list[str]:
        """The key, or else all those of the inner workflow that has this key."""
        if name in self.keys:
            return [name]
        return sorted(key for key in self.keys if key.startswith(f"{name}/"))

    def ending(self, key: str) -> Ending | None:
        return self.endings.get(digest(key)) or self.endings.get(keyless_id(key))

    def has_value(self, key: str) -> bool:
        ending = self.ending(key)
        return bool(ending and ending.outcome == "value")

    def position(self, key: str) -> int:
        """Where a key ended, even if it is to be done again. 0 if it has no such place."""
        found = self.ending(key) or self.starts.get(digest(forgotten_key(key)))
        return found.position if found else 0

    def key_of(self, agent: AgentState) -> str:
        """The key whose ending gives the workflow this agent's finding, or that of its root."""
        *_, root = self.line(agent)
        key: str = root.task["key"]
        ending = self.ending(key)
        return root.task["label"] if ending and ending.arguments == OPENING_ARGUMENTS else key

    def timeout_of(self, key: str) -> list[str]:
        """The key of the timer that cancelled this key, if one did."""
        ending = self.ending(key)
        if not (ending and ending.outcome == "cancelled"):
            return []
        earlier = [
            id
            for id, each in self.endings.items()
            if each.position < ending.position and each.outcome != "cancelled"
        ]
        timers = (id for id in earlier[-1:] if self.endings[id].kind == "timer")
        return [self.key_by_id[id] for id in timers if id in self.key_by_id]

    # Agents

    def agent_named(self, name: str) -> AgentState | None:
        """By its id, or else by the name that it was given."""
        return self.agents.get(name) or given_name(name, self.agents.values())

    def line(self, agent: AgentState) -> Iterator[AgentState]:
        """The agent, and then each of those above it."""
        yield agent
        if agent.parent:
            yield from self.line(self.agents[agent.parent])

    def below(self, agent: AgentState) -> Iterator[AgentState]:
        for child in self.children[agent.id]:
            yield child
            yield from self.below(child)

    def earlier_turns(self, agent: AgentState) -> int:
        """The turns that an agent took before the attempt that counts now."""
        if agent.status == "pending":
            return agent.turns
        if agent.attempts > 1 and agent.id not in self._first_turns:
            task = self.record.journals.last(agent.id, Tasked.kind)
            self._first_turns[agent.id] = task.data.get("turn", 0) if task else 0
        return self._first_turns.get(agent.id, 0)

    def is_outdated(self, agent: AgentState) -> bool:
        """Whether it worked for an attempt that has since been begun again."""
        if not (parent := self.agents.get(agent.parent)):
            return False
        return agent.task.get("turn", 1) <= self.earlier_turns(parent) or self.is_outdated(parent)

    def unknown(self, name: object, what: str, among: list[str]) -> UsageError:
        run = self.record.id
        advice = did_you_mean(name, among) or f" `jitney show {run}` lists what it has done."
        return UsageError(f"Run {run} has no {what} {name!r:.200}.{advice}")
