"""The definition that a delegated task asks for."""

from dataclasses import replace
from typing import NamedTuple

from jitney.agents.agent import Agent, sub_agent_of
from jitney.agents.blocks import Json
from jitney.agents.output import JsonSchema


class SubAgentKind(NamedTuple):
    """What a task says of its sub-agent. Only a program's task can say more than a name."""

    name: str | None
    schema: str | None = None
    """The JSON Schema of its result, as text."""
    has_tools: bool = True

    @classmethod
    def of(cls, task: Json) -> "SubAgentKind":
        return cls(task.get("agent"), **task.get("form", {}))


def sub_agent_for(parent: Agent, kind: SubAgentKind) -> Agent:
    agent = sub_agent_of(parent, kind.name)
    if kind.schema:
        agent = replace(agent, output=JsonSchema(kind.schema))
    if not kind.has_tools:
        agent = replace(agent, builtin_tools=(), tools=(), mcp=None, allow=())
    return agent
