"""What an agent is given from outside, all through its hooks: its setup and its task."""

import asyncio
from dataclasses import replace
from functools import partial

from jitney.agents import sizes
from jitney.agents.context import events
from jitney.agents.files.tree import Tree
from jitney.agents.hooks import Hooks
from jitney.agents.prompts import prompt
from jitney.agents.tools.toolbox import Toolbox
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.model import AgentModel
from jitney.graphs.agent.steering import take_messages
from jitney.graphs.agent.tools import AgentTools

INDEX_TOKENS = 400


async def admit_task(agent: ActiveAgent) -> None:
    """Pass a new agent's brief and inputs through the hooks, and keep only what they give."""
    record = agent.record
    task = agent.state.task
    if not agent.hooks.has("on_input") or task.get("hooked"):
        return
    texts = {name: await agent.on_input(task[name]) for name in ("brief", "inputs") if name in task}
    given = await record.off_loop(lambda: dict(record.notes(agent.id).scan()))
    notes = {path: await agent.on_input(text) for path, text in given.items()}
    task = task | texts | {"hooked": True}
    runtime_hooks = Hooks(agent.execution.equipment.runtime_hooks).names
    await record.off_loop(record.replace_task, agent.id, task, notes, runtime_hooks)
    agent.state = replace(agent.state, task=task)


async def start(agent: ActiveAgent, model: AgentModel, tools: AgentTools, offer: str) -> None:
    """Bring the journal up to date with the code and the store. `offer` is of reuse."""
    view = agent.view
    if view.budget.window and view.setup.model == model.endpoint.name:
        model.endpoint.narrow(view.budget.window, view.budget.window)
    is_new = agent.state.status == "pending"
    new: list[events.Event] = [*await new_setup(agent, tools.toolbox, is_new=is_new)]
    if is_new:
        new.append(await task_of(agent, tools.tree, offer))
    write = partial(agent.record.agents.start, agent.id) if is_new else None
    await agent.journal.append(*new, *model.new_budget(view), write=write)
    await take_messages(agent)


async def new_setup(
    agent: ActiveAgent, toolbox: Toolbox, *, is_new: bool = False
) -> list[events.Configured]:
    """The event that brings the agent's setup in line with its code, if one is needed."""
    old = agent.view.setup
    setup = agent.execution.equipment.setup(
        agent.definition, toolbox, has_finding=not agent.is_lead
    )
    # Rules edited in the middle of a run would void its cache, so they stay as they were.
    if not is_new and replace(setup, rules=old.rules) == old:
        return []
    rules = await agent.on_input(setup.rules)
    return [replace(setup, rules=rules, checks_output=agent.hooks.has("on_output"))]


async def task_of(agent: ActiveAgent, tree: Tree, offer: str = "") -> events.Tasked:
    state = agent.state
    definition = agent.definition
    map = memories = ""
    if not state.parent and agent.execution.equipment.toolboxes.has_use_for_paths(definition):
        map, memories = await asyncio.to_thread(_overview, agent, tree)
    writes_finding = not agent.is_lead and "write" in definition.builtin_tools
    parts = {
        "map": await agent.on_input(map),
        "memories": await agent.on_input(memories),
        "inputs": state.task.get("inputs", ""),
        "earlier": offer,
        "finding": f"/findings/{state.finding}" if writes_finding else "",
    }
    given = {name: part for name, part in parts.items() if part}
    references = prompt("references", **parts) if given else ""
    return events.Tasked(state.task["brief"], references, agent.view.turn, given)


def _overview(agent: ActiveAgent, tree: Tree) -> tuple[str, str]:
    """The map of the workspace, and the index of the memories."""
    memories = tree.mounts.get("/memories")
    entries = sorted(memories.walk() if memories else [], key=lambda e: -e.mtime_ns)
    lines = [f"/memories/{entry.path} {sizes.human_size(entry.size)}" for entry in entries]
    return agent.execution.equipment.files.map, sizes.listed(lines, INDEX_TOKENS, "ls /memories")
