"""A sub-agent's result, as code sees it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, cast

from jitney.agents.agent import T_co
from jitney.agents.evidence.citations import OK, Citation
from jitney.agents.output import output_type
from jitney.memory_store.run.agents import AgentState
from jitney.memory_store.run.files import StoredFolder
from jitney.memory_store.run.record import Record

FindingStatus = Literal["done", "partial", "failed"]


@dataclass(frozen=True)
class Finding(Generic[T_co]):
    """An agent's result: its text, its typed value and its citations."""

    agent: str
    path: str
    """Where agents find it, under /findings."""
    status: FindingStatus
    text: str = field(repr=False)
    value: T_co = None  # type: ignore[assignment]
    """The typed result: an instance of the agent's `output` where that is known, else JSON.

    It is None if the agent has no `output`, or gave no valid value.
    """
    cause: str = ""
    """Why it is not done."""
    file: Path | None = None
    """The real file, in a store that is a folder."""
    citations: tuple[Citation, ...] = field(default=(), repr=False)
    reused: bool = False
    """It was kept from an earlier run, as its evidence had not changed."""
    cost: float = 0.0
    """The dollars that the agent and its sub-agents have cost, in all their attempts."""
    diff: str = field(default="", repr=False)
    """What its draft changes, if it has one."""


def read_findings(record: Record, agents: Sequence[AgentState]) -> dict[str, str]:
    """The text of each agent's finding, by its id. A deleted real file is written again."""
    paths = [agent.finding for agent in agents]
    record.findings.restore_copies(paths)
    texts = dict(record.findings.scan(paths))
    return {agent.id: texts.get(agent.finding, "") for agent in agents}


def finding_of(
    files: StoredFolder, agent: AgentState, text: str, output: Any = None, diff: str = ""
) -> Finding:
    return Finding(
        agent.id,
        f"/findings/{agent.finding}",
        cast(FindingStatus, agent.status),
        text,
        value_of(agent, output),
        agent.cause,
        files.real_file(agent.finding),
        citations_of(agent),
        "reused" in agent.result,
        agent.cost,
        diff,
    )


def citations_of(agent: AgentState) -> tuple[Citation, ...]:
    return tuple(Citation(agent.id, **stored) for stored in agent.result.get("citations", ()))


def tally(citations: Sequence[Citation]) -> str:
    verified = sum(citation.status == OK for citation in citations)
    return f"{verified} of {len(citations)} citations verified"


def value_of(agent: AgentState, output: Any) -> Any:
    if (text := agent.result.get("value")) is None:
        return None
    return output_type(output).parse(text) if output else json.loads(text)
