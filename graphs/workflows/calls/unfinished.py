"""What a workflow is told of agents that ended as failed or partial."""

from typing import Literal, cast

from jitney.errors import JitneyError
from jitney.graphs.agent.finding import Finding
from jitney.memory_store.run.agents import CANCELLED_AGENT

OnFailure = Literal["raise", "keep"]


class _Default(str):
    """A default that can be told from the same word given by the caller."""


RAISE_BY_DEFAULT = cast(OnFailure, _Default("raise"))


class AgentFailed(JitneyError):
    """The error for agents of a workflow that did not finish. `findings` are theirs."""

    def __init__(self, key: str, findings: list[Finding]) -> None:
        first = findings[0]
        how = "failed" if first.status == "failed" else "did not finish"
        more = f" (and {len(findings) - 1:,} more)" if findings[1:] else ""
        super().__init__(
            f"In {key!r}, {first.agent} {how}{more}: {first.cause.rstrip('.')}. Retry the run to "
            'redo what is unfinished, or pass on_failure="keep" to go on without it.'
        )
        self.findings = findings


def raise_if_unfinished(
    key: str, findings: list[Finding], asked: OnFailure, recorded: OnFailure | None
) -> None:
    """Raise AgentFailed, unless the workflow keeps these findings or once went on with them.

    `recorded` is what held when the key ended. An ending that records nothing raised only for
    failed agents, and in a map only if the code said so, which no migration can see.
    """
    if recorded is None:
        raises = asked == "raise" and asked is not RAISE_BY_DEFAULT
        unfinished = [each for each in findings if raises and each.status == "failed"]
    elif "keep" in (asked, recorded):
        return
    else:
        unfinished = [each for each in findings if is_unfinished(each)]
    if unfinished:
        raise AgentFailed(key, unfinished)


def is_unfinished(finding: Finding) -> bool:
    """Whoever cancelled an agent wants the run to go on without it."""
    return finding.status != "done" and finding.cause != CANCELLED_AGENT
