"""A fork: choosing what the copy of a run leaves out.

That is the key or the turn, and all that came of it. Work that was under way beside it is copied
as far as it got, so that the copy neither buys it again nor repeats its effects.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from jitney.agents.context import events
from jitney.errors import UsageError
from jitney.graphs.agent.lifecycle import NOT_AWAITED, PARENT_ENDED
from jitney.graphs.redo.past import Past
from jitney.graphs.redo.readers import Readers
from jitney.graphs.workflows.calls.agent_definitions import definition_key
from jitney.graphs.workflows.history import step_origin
from jitney.graphs.workflows.known_children import name_in
from jitney.memory_store.codec import digest
from jitney.memory_store.run.agents import CANCELLED_AGENT, LEAD, AgentState
from jitney.memory_store.run.copying import LEFT_OUT, Copier, Cut
from jitney.memory_store.run.history import Start, begun_key, redone_key
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.retries import SUPERSEDED, spare_the_rest
from jitney.memory_store.run.timeline import Mark, Timeline
from jitney.memory_store.upgrades import keyless_id

_IMPOSED = (NOT_AWAITED, PARENT_ENDED, CANCELLED_AGENT)
"""The causes of an end that another brought about."""


class Point(NamedTuple):
    """The place before which a run is copied. With no field set, it is the run's end."""

    key: str | None = None
    turn: int | None = None
    agent: str | None = None


def copy_until(source: Record, point: Point, create: Callable[[], Record]) -> Record:
    """Fill the run that `create` makes. Raises UsageError first if there is no such point."""
    past = Past(source)
    timeline = Timeline(source.scope)
    cutter = _Cutter(past, timeline)
    if point.key is not None:
        cutter.before_key(point.key)
    elif point != Point():
        cutter.before_turn(point.agent, point.turn)
    target = create()
    with target.scope.write():
        Copier(source, target, timeline, cutter.cut()).copy()
        spare_the_rest(target, [*map(definition_key, past.agents_of)])
        _note_broken_off(past, target)
    return target


def _note_broken_off(past: Past, copy: Record) -> None:
    """A step that did not come to its result may have had its effect, so it keeps its key."""
    source = past.record.state()
    for key in past.keys:
        if not (past.has_value(key) or digest(key) in past.starts):  # a step has no start
            own = Start("", 0, [source.id, source.created])
            copy.history.note(begun_key(key), past.starts.get(digest(begun_key(key)), own))


def awaited_children(record: Record) -> list[str]:
    """The names of the child runs that the history has started, and has no answer of."""
    starts, endings = record.history.read()
    answered = {id for id, ending in endings.items() if ending.outcome == "value"}
    return sorted(name for id in starts.keys() - answered if (name := name_in(starts[id])))


class _Cutter:
    """The maker of one Cut."""

    def __init__(self, past: Past, timeline: Timeline) -> None:
        self._past = past
        self._timeline = timeline
        self._marks = timeline.marks
        self._cuts: dict[str, int] = {}
        self._dropped: set[str] = set()
        self._reopened: set[str] = set()
        self._position = math.inf
        self._time = math.inf

    def before_key(self, name: str) -> None:
        past = self._past
        if not past.record.state().spec.is_workflow:
            raise UsageError(f"Run {past.record.id} is an agent's, which has no keys. Give a turn.")
        named = past.keys_named(name)
        if name not in past.keys:
            meant = past.agents.get(name) if named else past.agent_named(name)
            named = [meant.task["label"]] if meant and not meant.parent else named
        if not named:
            raise past.unknown(name, "key", [*past.keys])
        agents = [agent for key in named for agent in past.agents_of.get(key, ())]
        self._dropped.update(map(digest, named))
        self._reopen({*named, *map(past.key_of, agents)}, agents)

    def before_turn(self, id: str | None, turn: int | None) -> None:
        past = self._past
        agent = self._agent(id)
        turn = past.earlier_turns(agent) + 1 if turn is None else turn
        cursor = self._start_of_turn(agent, turn)
        line = list(past.line(agent))
        root = line[-1]
        if self._turns_before(root, cursor) < root.task.get("earlier_turns", 0):
            raise UsageError(
                f"Turn {turn} of {agent.id} was for a task that a retry has replaced. Fork at a "
                "later turn, or at a key."
            )
        self._cuts.update({each.id: cursor for each in line})
        for each in line:
            self._cut_children(each)
        if root.id != LEAD:
            if author := self._replaced_author():
                raise UsageError(
                    f"Turn {turn} of {agent.id} rests on work of {author}, which a retry has "
                    "replaced. Fork at a turn before that was read, at one after the retry, or at "
                    "a key."
                )
            self._reopen({past.key_of(root)}, [root])

    def cut(self) -> Cut:
        past = self._past
        for agent in past.children[""]:
            if any(digest(agent.task.get(name)) in self._dropped for name in ("key", "label")):
                self._leave_out(agent)
            elif self._reopened and agent.id not in self._cuts:
                self._take_back_end(agent)
        rewound = [self._as_it_was(past.agents[id], at) for id, at in self._cuts.items() if at]
        return Cut(
            agents=self._cuts,
            rewound=rewound,
            dropped=self._dropped | self._notes_of_dropped(),
            reopened=self._reopened,
            position=self._position,
            time=self._time,
            graphs=self._graphs(rewound),
        )

    # Keys

    def _reopen(self, keys: set[str], agents: list[AgentState]) -> None:
        """Leave out the endings of these keys, and all that the workflow came to after one."""
        past = self._past
        timers = {timer for key in keys for timer in past.timeout_of(key)}
        self._dropped.update(map(digest, timers))
        self._reopened = {id for key in keys | timers for id in (digest(key), keyless_id(key))}
        endings = filter(None, map(past.ending, keys))
        self._time = min((ending.time or math.inf for ending in endings), default=math.inf)
        if positions := [*filter(None, map(past.position, keys | timers))]:
            self._position = min(positions)
            later = self._claimed_after(self._position)
        else:
            later = self._announced_after(keys, agents)
        needed = {agent.task[name] for agent in agents for name in ("key", "label")} | keys
        self._dropped |= later - {*map(digest, needed)}

    def _claimed_after(self, position: float) -> set[str]:
        past = self._past
        later = {id for id, ending in past.endings.items() if ending.claimed >= position}
        # The agents of a call go with its key, and notes with theirs.
        own = (digest(key) for key in past.keys if key not in past.agents_of)
        calls = {past.key_of(agent): agent.task["label"] for agent in past.children[""]}
        begun = {id: id for id in own} | {digest(k): digest(label) for k, label in calls.items()}
        for id, start_id in begun.items():
            start = past.starts.get(start_id)
            if id not in past.endings and start and start.position >= position:
                later.add(id)
        for id, ending in past.endings.items():
            if ending.outcome == "cancelled" and ending.position > position:
                self._reopened.add(id)
        return later

    def _announced_after(self, keys: set[str], agents: list[AgentState]) -> set[str]:
        """For keys with no place in the history: they have not ended, or are of format 1."""
        past = self._past
        asked = {event.data.get("key") for event in self._timeline.of_kinds("approval")}
        decided = asked - {approval.key for approval in past.record.approvals.waiting()}
        has_ended = any(past.ending(key) or key in decided for key in keys)
        if not (all(agent.ended for agent in agents) if agents else has_ended):
            return set()
        announced = {event.data["key"]: event.cursor for event in self._timeline.of_kinds("step")}
        ends = [mark.cursor for agent in agents for mark in self._marks[agent.id][-1:]]
        end = max(ends + [announced.get(key, 0) for key in keys])
        later = [key for key, cursor in announced.items() if cursor > end]
        calls = [agent.task["key"] for key in later for agent in past.agents_of.get(key, ())]
        return {*map(digest, later + calls)}

    def _notes_of_dropped(self) -> set[str]:
        """With the labels of the agents that are left out."""
        past = self._past
        labels = [a.task["label"] for a in past.children[""] if self._cuts.get(a.id) == LEFT_OUT]
        owners = {id: digest(key.partition("\0")[0]) for id, key in past.key_by_id.items()}
        return {*map(digest, labels), *(id for id in owners if owners[id] in self._dropped)}

    # Agents

    def _agent(self, id: str | None) -> AgentState:
        past = self._past
        if id is None and past.record.state().spec.is_workflow:
            raise UsageError(
                f"Run {past.record.id} is a workflow, which has no lead. Say whose turn it is with "
                "agent=, or give a key."
            )
        if id is None and LEAD not in past.agents:
            raise UsageError(f"Run {past.record.id} has taken no turn yet. Give no turn.")
        if not (agent := past.agent_named(LEAD if id is None else id)):
            raise past.unknown(id, "agent", [*past.agents])
        return agent

    def _start_of_turn(self, agent: AgentState, turn: int) -> int:
        """The cursor from which all is left out, with any replies to it that were discarded."""
        journal = [mark for mark in self._marks[agent.id] if mark.seq]
        replies = [at for at, mark in enumerate(journal) if mark.kind == events.Replied.kind]
        if turn > len(replies):
            raise UsageError(
                f"{agent.id} has no turn {turn}. It has taken {len(replies)}, counted from 1."
            )
        before = journal[: replies[turn - 1]]
        return next(m.cursor for m in reversed(before) if m.kind != events.Discarded.kind) + 1

    def _cut_children(self, parent: AgentState) -> None:
        """A sub-agent that had been started goes as far as it got before it was told anything."""
        cursor = self._cuts[parent.id]
        turns = self._turns_before(parent, cursor)
        for child in self._past.children[parent.id]:
            if child.id in self._cuts:
                continue
            if child.task.get("turn", 0) > turns:
                self._leave_out(child)
                continue
            later = (mark for mark in self._marks[child.id] if mark.cursor >= cursor)
            if told := next(filter(self._is_from_outside, later), None):
                self._cuts[child.id] = told.cursor
                self._cut_children(child)

    def _replaced_author(self) -> str | None:
        """One whose earlier work a rewound agent has read. The copy would have only its latest."""
        lengths = {
            id: max((m.seq or 0 for m in self._marks[id] if m.cursor < cursor), default=0)
            for id, cursor in self._cuts.items()
            if cursor != LEFT_OUT
        }
        readers = Readers(self._past, lengths)
        for author in sorted(self._past.agents.keys() - self._cuts.keys()):
            marks = self._marks[author]
            begun = [m.cursor for m in marks if m.kind in (events.Tasked.kind, SUPERSEDED)]
            if begun[1:] and any(begun[0] < self._cuts[r] <= begun[-1] for r in readers.of(author)):
                return author
        return None

    def _is_from_outside(self, mark: Mark) -> bool:
        if mark.kind == events.Ended.kind:
            return self._timeline.data(mark)["cause"] in _IMPOSED
        return mark.kind in (SUPERSEDED, events.Messaged.kind)

    def _take_back_end(self, agent: AgentState) -> None:
        """The copy's workflow has yet to end, so it may still want what the source left at work."""
        if agent.result.get("cause") == NOT_AWAITED:
            ends = (mark for mark in reversed(self._marks[agent.id]) if mark.seq)
            self._cuts[agent.id] = next(ends).cursor
            self._cut_children(agent)

    def _leave_out(self, agent: AgentState) -> None:
        self._cuts.update({each.id: LEFT_OUT for each in (agent, *self._past.below(agent))})

    def _turns_before(self, agent: AgentState, cursor: int) -> int:
        return self._count(agent, events.Replied.kind, cursor)

    def _count(self, agent: AgentState, kind: str, cursor: int) -> int:
        return sum(mark.kind == kind and mark.cursor < cursor for mark in self._marks[agent.id])

    def _as_it_was(self, agent: AgentState, cursor: int) -> AgentState:
        marks = self._marks[agent.id]
        for mark in marks:
            if (mark.cursor, mark.kind) == (cursor, SUPERSEDED):
                return AgentState(**self._timeline.data(mark))
        attempts = self._count(agent, events.Tasked.kind, cursor)
        replies = [m for m in marks if m.kind == events.Replied.kind and m.cursor < cursor]
        return replace(
            agent,
            status="running" if attempts else "pending",
            result={},
            ended=None,
            attempts=max(attempts, 1),
            turns=len(replies),
            context=self._timeline.data(replies[-1])["prompt"] if replies else 0,
        )

    def _graphs(self, rewound: list[AgentState]) -> list[str]:
        """The origins of the user's graphs that the copy may have to go on with."""
        past = self._past
        whole = [agent for agent in past.agents.values() if agent.id not in self._cuts]
        origins = [f"agent:{a.id}:{a.attempts}" for a in whole + rewound if not a.ended]
        for key in past.keys - past.agents_of.keys():
            start = past.starts.get(digest(key))
            if start and digest(key) not in self._dropped and not past.has_value(key):
                redone = past.starts.get(digest(redone_key(key)))
                origins.append(step_origin(key, start.arguments, redone))
        return origins
