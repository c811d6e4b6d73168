"""Why a run has no answer, and the commands with which it goes on."""

import shlex

from jitney.agents.agent import DEFAULT_NAME
from jitney.agents.blocks import Json
from jitney.graphs.model_calls.caps import Resumption
from jitney.memory_store.location import DEFAULT_STORE, without_password
from jitney.memory_store.run.state import RunState
from jitney.memory_store.store import Store
from jitney.orchestrator.options import INLINE

_REASONS = {
    "queued": "It is waiting for a worker.",
    "running": "It is at work.",
    "waiting": "It is waiting for an answer.",
}


def advice_on(store: Store, state: RunState, way_on: Resumption, *, is_abandoned: bool) -> Json:
    if state.status == "done":
        return {"reasons": [], "commands": []}
    why = "Its process has died." if is_abandoned else state.reason or _REASONS.get(state.status)
    reasons = [why] if why else []
    commands = []
    if state.status == "failed":
        commands.append(command(store, "retry", state.id))
    elif is_abandoned or state.status in ("stopped", "cancelled"):
        commands.append(command(store, "resume", way_on.id, *way_on.flags))
    is_at_work = state.status == "running" and not is_abandoned
    name = state.root_name or state.name
    if name == INLINE and not is_at_work:
        reasons.append("It needs your code: start the same id from your program again.")
    elif not is_at_work and name not in store.workers.served():
        is_due = is_abandoned or (state.status == "queued" and not state.wake_at)
        is_built_in = name == DEFAULT_NAME  # the commands go on with it themselves
        if is_due or state.wake_at or not is_built_in:
            needs = "It needs a worker" if is_due else "A worker must then go on with it"
            reasons.append(f"{needs}, and none that is running serves {name!r}.")
            commands.append(command(store, "worker", *([] if is_built_in else ["MODULE"])))
    elif state.status == "waiting":
        reasons.append("A worker will then go on with it.")
    return {"reasons": reasons, "commands": commands}


def command(store: Store, *words: str) -> str:
    location = str(store.folder) if store.is_local else without_password(store.location)
    flags = [] if store.location == DEFAULT_STORE else ["--store", location]
    return shlex.join(["jitney", *words, *flags])
