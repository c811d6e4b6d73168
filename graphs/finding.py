"""A sub-agent's result, as code sees it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jitney.agents.evidence.citations import OK, Citation
from jitney.memory_store.run.agents import AgentState
from jitney.memory_store.run.record import Record

if TYPE_CHECKING:
    from pydantic import BaseModel


@dataclass(frozen=True)
class Finding:
    agent: str
    path: str
    """Where agents find it, under /findings."""
    status: str
    """done, partial or failed."""
    text: str = field(repr=False)
    value: Any = None
    """The typed result: an instance of the agent's `output` where that is known, else JSON."""
    cause: str = ""
    """Why it is not done."""
    file: Path | None = None
    """The real file, in a store that is a folder."""
    citations: tuple[Citation, ...] = field(default=(), repr=False)
    reused: bool = False
    """It was kept from an earlier run, as its evidence had not changed."""


def finding_of(
    record: Record, member: AgentState, output: "type[BaseModel] | None" = None
) -> Finding:
    mirror = record.findings.mirror
    return Finding(
        member.id,
        f"/findings/{member.finding}",
        member.status,
        record.findings.read(member.finding) or "",
        value_of(member, output),
        cause_of(member),
        mirror and mirror / member.finding,
        citations_of(member),
        "reused" in member.result,
    )


def citations_of(member: AgentState) -> tuple[Citation, ...]:
    return tuple(Citation(member.id, **stored) for stored in member.result.get("citations", ()))


def tally(citations: Sequence[Citation]) -> str:
    verified = sum(citation.status == OK for citation in citations)
    return f"{verified} of {len(citations)} citations verified"


def value_of(member: AgentState, output: "type[BaseModel] | None") -> Any:
    if (text := member.result.get("value")) is None:
        return None
    return output.model_validate_json(text) if output else json.loads(text)


def cause_of(member: AgentState) -> str:
    return ": ".join(filter(None, (member.result.get("cause"), member.result.get("detail"))))
