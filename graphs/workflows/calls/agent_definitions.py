"""The definition that the agents of one key work by, and what becomes of a change to it."""

from dataclasses import asdict, replace
from typing import NamedTuple

from jitney.agents.agent import Agent
from jitney.agents.terms import Unserved, amended, honoured, terms_of
from jitney.agents.tools.function import name_and_approval
from jitney.errors import UsageError
from jitney.graphs.values.fingerprints import fingerprint
from jitney.graphs.workflows.history import History
from jitney.memory_store.run.history import Start
from jitney.memory_store.run.spec import Terms


class Definition(NamedTuple):
    """The definition that the unfinished agents of a key go on with."""

    agent: Agent
    row: Start | None
    """The row to store before they do, unless it is stored already."""
    since: int
    """The agents that ended in an earlier retry than this one are to work again."""


def definition_key(key: str) -> str:
    """The key of the row that says what the agents of `key` work by."""
    return f"{key}\0definition"


def redone_since(history: History, key: str) -> int:
    """The last retry that had all the agents of a key work again, or 0."""
    noted = history.start(definition_key(key))
    since: int = noted.detail.get("since", 0) if noted else 0
    return since


def note_if_changed(history: History, key: str, agent: Agent) -> None:
    """Have an event say that a key which has ended keeps what other instructions made."""
    noted = history.start(definition_key(key))
    if noted and noted.arguments != (instructions := fingerprint(_instructions(agent))):
        history.note_kept(key, instructions)


def definition_for(
    history: History, key: str, agent: Agent, done: int, hooks: list[str]
) -> Definition:
    """The definition for a key that has work left, and `done` agents that have none.

    The key keeps its models, approvals, permissions and hooks until a retry. Raises UsageError if
    it would mix results of different instructions or tools. `hooks` names the runtime's.
    """
    noted = history.start(definition_key(key))
    instructions = fingerprint(_instructions(agent))
    tools = fingerprint(_tools(agent))
    is_retried = noted is not None and noted.generation < history.generation
    redoes_all = False
    if noted and done and (noted.arguments, noted.detail["tools"]) != (instructions, tools):
        spares = history.keeps or noted.detail.get("spares")  # as a fork or a named retry does
        redoes_all = is_retried and noted.arguments != instructions and not spares
        if not (is_retried or history.keeps):
            raise _changed(
                key, "tools" if noted.arguments == instructions else "instructions", done
            )
        if not redoes_all:
            history.note_kept(key, fingerprint([instructions, tools]))
    terms = _without_instructions(terms_of(agent))
    if noted and not is_retried:
        terms = amended(Terms.from_json(noted.detail["terms"]), terms, replaces=lambda *_: False)
        agent = _honoured(key, agent, terms, hooks)
    since = history.generation if redoes_all else redone_since(history, key)
    row = history.new_start(instructions, {"tools": tools, "terms": asdict(terms), "since": since})
    return Definition(agent, None if row == noted else row, since)


def _honoured(key: str, agent: Agent, terms: Terms, hooks: list[str]) -> Agent:
    try:
        return honoured(agent, terms, hooks)
    except Unserved as error:
        raise UsageError(
            f"The agent of {key!r} has changed. {error} Put that back, or retry the run to go on "
            "with the new definition."
        ) from error


def _changed(key: str, what: str, done: int) -> UsageError:
    retry = "have those agents work again" if what == "instructions" else "go on with the new ones"
    return UsageError(
        f"The {what} of {key!r} have changed, and {done:,} of its agents worked with the old ones. "
        f'Put them back, or retry the run to {retry}. @workflow(on_change="keep") keeps what was '
        "done."
    )


def _instructions(agent: Agent) -> list[object]:
    """What an agent and those below it are told beside their briefs."""
    below = [*map(_instructions, agent.sub_agents)]
    return [agent.instructions, [*map(str, agent.preload)], below]


def _tools(agent: Agent) -> list[object]:
    added = [name_and_approval(tool)[0] for tool in agent.tools]
    return [sorted([*agent.builtin_tools, *added]), [*map(_tools, agent.sub_agents)]]


def _without_instructions(terms: Terms) -> Terms:
    below = {name: _without_instructions(each) for name, each in terms.sub_agents.items()}
    return replace(terms, instructions="", sub_agents=below)
