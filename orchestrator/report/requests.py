"""What a run needs from outside, as the page shows it."""

from jitney.agents.blocks import Json
from jitney.memory_store.run.family_approvals import waiting_in_family
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.waits import Approval
from jitney.memory_store.store import Store
from jitney.orchestrator.report.advice import command
from jitney.orchestrator.report.excerpts import Share, as_text


def requests_of(store: Store, record: Record, share: Share) -> list[Json]:
    """Each has the command that answers it."""
    signals = [
        {
            "id": key,
            "run": record.id,
            "verb": "signal",
            "title": f"The signal {key}",
            "command": command(store, "signal", record.id, key, "JSON"),
        }
        for key in record.signals.awaited()
    ]
    asked = waiting_in_family(record.scope)
    return [*(request_of(store, record.id, each, share) for each in asked), *signals]


def request_of(store: Store, run: str, asked: Approval, share: Share) -> Json:
    verb, more = ("reply", ["TEXT"]) if asked.is_question else ("approve", [])
    arguments = share.of(as_text(asked.arguments) if asked.tool and not asked.is_question else "")
    child = "" if asked.run_id == run else asked.run_id
    return (share.of(asked.diff) if asked.diff else arguments) | {
        "id": asked.id,
        "run": run,
        "verb": verb,
        "title": ": ".join(filter(None, [child, asked.agent, asked.question])),
        "isDiff": bool(asked.diff),
        "isCall": bool(asked.tool),
        "arguments": "" if "cut" in arguments else arguments["text"],
        "command": command(store, verb, run, asked.id, *more),
    }
