"""Finding a child run's code, from that of its family's root.

A parent may make its child's agent as it goes, so no name could find it. A process that did not see
the call replays the parent. So does one in which such an agent may hold `deps` that were closed
when the parent paused.
"""

import asyncio
from contextlib import AsyncExitStack
from itertools import pairwise

from jitney.agents.agent import Agent
from jitney.agents.redaction import without_secrets
from jitney.errors import StoreError, UsageError
from jitney.graphs.child_runs import ChildCall
from jitney.graphs.execution import Execution
from jitney.memory_store.family import line_of
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.options import Target


async def accept_child(
    resources: Resources, child: RunState, root: Target, stack: AsyncExitStack
) -> tuple[RunState, Target]:
    """As `Resources.accept`, given the target of the root. Raises UsageError.

    The `stack` closes any deps of its ancestors that the child's code may hold.
    """
    store = resources.store
    target = root
    for parent_id, id in pairwise(line_of(child.id)):
        parent = await store.off_loop(store.get, parent_id)
        known = resources.child_targets.of(parent, target)
        has_no_code = id == child.id and child.spec.agent is not None
        is_whole = has_no_code or id in known.lasting or not resources.closes_deps
        if id in known.targets and is_whole:
            target = known.targets[id]
            continue
        async with AsyncExitStack() as opened:
            targets = await _learn(resources, parent, target, id, opened)
            known.add_pass(targets)
            target = targets[id]
            if resources.closes_deps and not (has_no_code or id in known.lasting):
                stack.push_async_callback(opened.pop_all().aclose)
    return await asyncio.to_thread(resources.accept, child, target)


async def _learn(
    resources: Resources, parent: RunState, code: Target, id: str, stack: AsyncExitStack
) -> dict[str, Target]:
    """The targets of all the parent's children. Raises UsageError if `id` is not among them."""
    cause = ""
    calls = {}
    try:
        calls = await _replayed(resources, parent, code, stack)
    except StoreError:
        raise
    except Exception as error:
        cause = f": {type(error).__name__}: {without_secrets(str(error)).rstrip('.')}"
    if id not in calls:
        raise UsageError(
            f"On this worker, {code.name} does not come to its child {id}{cause}. Give all workers "
            "the same code, and keep in steps whatever may differ between them."
        )
    return {child: call.target for child, call in calls.items()}


async def _replayed(
    resources: Resources, parent: RunState, code: Target, stack: AsyncExitStack
) -> dict[str, ChildCall]:
    from jitney.graphs.agent.runner import Runner
    from jitney.graphs.workflows.play import child_calls

    assert not isinstance(code, Agent)
    store = resources.store
    check = resources.checked_equipment
    equipment = await asyncio.to_thread(check, code, parent.id, parent.spec, parent.max_tokens)
    deps = await stack.enter_async_context(resources.opened(equipment, parent))
    execution = Execution(store, store.record(parent.id), parent, equipment, deps)
    return await child_calls(Runner(execution, resources.gateway), code)
