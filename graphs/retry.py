"""Giving failed agents another attempt."""

from collections import defaultdict

from jitney.agents.context import events
from jitney.agents.context.journal import Journal
from jitney.agents.prompts import notice
from jitney.agents.sizes import listed
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.record import Record

RETRIED = "retried"


def restart(record: Record, member: AgentState, task: Row | None = None) -> None:
    """Have an agent begin again with a fresh view. Its earlier attempt stays in /history."""
    with record.scope.write():
        record.findings.write(member.finding, "")
        record.agents.reset(member, task)


def retry_failed(record: Record) -> list[str]:
    """Restart the failed sub-agents, and have those above them look at the new findings."""
    members = {member.id: member for member in record.agents.all()}
    failed = [member for member in members.values() if member.status == "failed"]
    restarted = {member.id for member in failed} - {LEAD}
    news: dict[str, list[str]] = defaultdict(list)
    if LEAD in members and members[LEAD].status in ("failed", "partial"):
        news[LEAD] = []
    with record.scope.write():
        for member in (members[id] for id in sorted(restarted)):
            restart(record, member)
            while member.parent and member.parent not in restarted:
                news[member.parent].append(f"/findings/{member.finding}")
                member = members[member.parent]
        for id, paths in news.items():
            index = listed(list(dict.fromkeys(paths)), 500, "ls /findings")
            Journal(record.journals, id).append(
                events.Noticed(notice("retried", paths=index), RETRIED)
            )
            record.agents.reopen(id)
        record.next_generation()
    return sorted(restarted)
