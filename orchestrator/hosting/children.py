"""Starting and resuming the child runs of a workflow that this process works on."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias, cast

from jitney.agents.agent import Agent
from jitney.errors import RunBusy, UsageError
from jitney.graphs.child_runs import ChildCall
from jitney.graphs.redo.retry import retry
from jitney.graphs.reuse.previous_run import check_reusable
from jitney.memory_store.family import MAX_DEPTH, child_id, line_of
from jitney.memory_store.run.family_caps import CAPS
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState
from jitney.memory_store.threads import to_completion
from jitney.orchestrator.control import owned
from jitney.orchestrator.hosting.replaced_children import take_back_last_child
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.workspace import with_workspace_noted, workspace_under
from jitney.orchestrator.options import NewRun, Options, Target, new_run, stored_caps

Dispatch: TypeAlias = Callable[[str], Awaitable[None]]
"""Tells whoever is to work on a run that it has been queued."""
_NOT_FOR_A_CHILD = {
    "id": "Its id is made of its parent's and its key.",
    "new_terms": "Give it to the parent.",
}


class Children:
    """A `ChildHost`, for one owner of a parent. `record` holds the parent's lease."""

    def __init__(
        self,
        resources: Resources,
        record: Record,
        parent: RunState,
        target: Target,
        dispatch: Dispatch | None,
    ) -> None:
        self._resources = resources
        self._store = resources.store
        self._record = record
        self._parent = parent
        self._target = target
        self._dispatch = dispatch
        self._in_order = asyncio.Lock()

    async def start(self, call: ChildCall, along_with: Callable[[str], None]) -> None:
        if self._parent.generation:
            await take_back_last_child(self._store, self._record, call.key)
        async with self._in_order:
            id = await to_completion(asyncio.to_thread(self._create, call, along_with))
        if self._dispatch:
            await self._dispatch(id)

    async def resume(self, call: ChildCall, child: RunState, *, retries: bool) -> None:
        await to_completion(asyncio.to_thread(self._resume, call, child.id, retries=retries))
        self.remember(child.id, call)
        if self._dispatch:
            await self._dispatch(child.id)

    def remember(self, id: str, call: ChildCall) -> None:
        self._resources.child_targets.of(self._parent, self._target).targets[id] = call.target

    def _create(self, call: ChildCall, along_with: Callable[[str], None]) -> str:
        new = self._described(call)
        record = self._record
        with record.scope.write():
            name = record.children.free_name(call.key)
            id = child_id(record.id, name)
            columns = record.children.add(new.caps)
            self._store.create(id, new.name, new.spec, columns, uploads=new.uploads)
            along_with(name)
            self.remember(id, call)
        return id

    def _resume(self, call: ChildCall, id: str, *, retries: bool) -> None:
        """New code may raise the child's own caps. What a person has raised them to stays."""
        own = self._record.children.own_caps(id)
        given = stored_caps(cast(Any, {k: v for k, v in call.options.items() if k in CAPS}))
        if retries:
            # If it is busy, somebody else has it going again.
            with suppress(RunBusy), owned(self._store, id) as child:
                retry(child, [])
        raised = {name: value for name, value in given.items() if value > own.get(name, 0)}
        self._store.record(id).status.resume(raised)

    def _described(self, call: ChildCall) -> NewRun:
        """The child as it is to be stored, but for its id. Raises UsageError."""
        parent = self._parent
        target = call.target
        if len(line_of(parent.id)) > MAX_DEPTH:
            raise UsageError(
                f"Child runs nest up to {MAX_DEPTH} deep, and {call.key!r} would go deeper. Start "
                "it from higher up, or call the workflow with ctx.step."
            )
        for name in _NOT_FOR_A_CHILD.keys() & call.options.keys():
            raise UsageError(f"A child takes no {name}=. {_NOT_FOR_A_CHILD[name]}")
        if call.options.get("tenant") not in (None, parent.tenant):
            raise UsageError("A child belongs to its parent's tenant. Leave out tenant=.")
        dir = parent.spec.access.dir
        options = {"deps": parent.spec.deps, **call.options}
        options["dir"] = workspace_under(dir, call.options.get("dir", dir))
        new = new_run(target, call.arguments, cast(Options, options))
        spec = self._resources.defaults.with_terms(target, new).spec
        spec = spec.under(parent.spec, takes_model=not (isinstance(target, Agent) and target.model))
        if spec.reuses_latest:
            latest = self._store.latest_at_rest(new.name, parent.tenant)
            spec = replace(spec, reuse=latest.id if latest else None)
        else:
            check_reusable(self._store, spec.reuse, parent.tenant)
        return new._replace(spec=with_workspace_noted(spec))
