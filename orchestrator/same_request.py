"""Whether a call with the id of a run asks for what that run was asked."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jitney.agents.agent import Agent
from jitney.agents.hooks import Hooks
from jitney.agents.output import output_type
from jitney.agents.terms import terms_of
from jitney.agents.tools.function import name_and_approval
from jitney.errors import UsageError
from jitney.memory_store.codec import digest
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.spec import Terms
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.options import NewRun

_MODEL = "model"
_OR_NEW_TERMS = "Give the same to resume it, or new_terms=True to change it, or use a new id."


def request_of(lead: Agent, runtime_hooks: Sequence[str]) -> dict[str, str]:
    """A fingerprint of each part of a definition that shapes the answer, by its name in errors."""
    parts = _parts(lead) | {"set of hooks": sorted({*runtime_hooks, *Hooks(lead.hooks).names})}
    return {_MODEL: _models(terms_of(lead))} | {what: digest(part) for what, part in parts.items()}


def check_same_work(new: NewRun, run: RunState) -> None:
    """An id stands for one piece of work, which no later call can change."""
    stored = run.spec
    if new.tenant not in (None, run.tenant):
        raise _taken(new)
    is_same_task = new.spec.fingerprint == stored.fingerprint  # a set's order may differ
    for what, ours, theirs in (
        ("agent or workflow", new.spec.target, stored.target),
        ("task", (stored if is_same_task else new.spec).arguments, stored.arguments),
        ("workspace", new.spec.access.dir, stored.access.dir),
        ("deps", new.spec.deps, stored.deps),
    ):
        if ours != theirs:
            shown = json.dumps(theirs, ensure_ascii=False).strip("[]")
            advice = "Give the same to resume it, or use a new id."
            raise _differs(new, run, f"{what}: {shown:.80}", advice)
    if new.spec.access.uploads != stored.access.uploads:
        advice = (
            "To resume it, give files= as it was first given, or have a worker go on with it. "
            "Otherwise use a new id."
        )
        raise _differs(new, run, "set of uploads", advice)


def check_same_request(new: NewRun, run: RunState) -> None:
    """For a call that cannot shape the answer any more: the run has one, or is left as it is."""
    ours = new.spec.request
    theirs = dict(run.spec.request)
    if theirs and ours[_MODEL] == _models(run.spec.terms):  # a worker may have chosen them
        del theirs[_MODEL]
    differing = [what for what in theirs if ours.get(what) != theirs[what]]
    for name, what in (("allow", "set of permissions"), ("allow_hosts", "set of hosts")):
        given, kept = (set(getattr(each.spec.access, name)) for each in (new, run))
        if name not in new.omitted and given != kept:
            differing.append(what)
    if "memory" not in new.omitted and new.spec.access.memory != run.spec.access.memory:
        differing.append("memory")
    if differing:
        advice = "Give the same for its answer, or use a new id to ask again."
        raise _differs(new, run, differing[0], advice if run.status == "done" else _OR_NEW_TERMS)


def check_same_models(new: NewRun, run: RunState, agent: Agent) -> None:
    """The answer of the model that the run keeps would pass for that of the one that is named."""
    for what in _other_models(run.spec.terms, terms_of(agent)):
        raise _differs(new, run, what, _OR_NEW_TERMS)


def check_same_findings(new: NewRun, run: RunState, record: Record) -> None:
    """Findings that were made under other instructions would pass for answers to the new ones."""
    kept = _instructions(run.spec.terms)
    changed = {
        name for name, text in _instructions(new.spec.terms).items() if kept.get(name, text) != text
    }
    for agent in record.agents.all() if changed else ():
        if agent.parent and agent.status == "done" and (name := agent.task["agent"]) in changed:
            what = f"set of instructions for {name!r}, which has made findings"
            raise _differs(new, run, what, _OR_NEW_TERMS)


def _parts(agent: Agent) -> dict[str, Any]:
    mcp = agent.mcp
    return {
        "set of instructions": agent.instructions,
        "output type": agent.output and json.loads(output_type(agent.output).schema),
        "set of tools": [
            sorted([*agent.builtin_tools, *(name_and_approval(each)[0] for each in agent.tools)]),
            sorted(mcp.get("mcpServers", mcp)) if isinstance(mcp, Mapping) else str(mcp),
        ],
        "set of sub-agents": {each.name: _parts(each) for each in agent.sub_agents},
        "set of preloaded files": sorted(map(str, agent.preload)),
        "set of skills": sorted(map(str, agent.skills)),
        "allow= on its agent": None if agent.allow is None else sorted(agent.allow),
        "draft= or check=": [agent.draft, agent.check],
    }


def _models(terms: Terms) -> str:
    return digest([str(model) for model in terms.all_models()])


def _other_models(kept: Terms, given: Terms) -> Iterator[str]:
    """The roles for which the caller names a model that is not the run's, as errors say them."""
    for role, model in given.models.items():
        old = kept.models.get(role, model)
        if model and not (old and old.is_same(model)):
            yield f"{role}: {old or 'the inherited one'}, not {model}"
    for name, each in given.sub_agents.items():
        for what in _other_models(kept.sub_agents.get(name, Terms()), each):
            yield f"{what}, for {name!r}"


def _instructions(terms: Terms) -> dict[str, str]:
    """Of the sub-agents at every depth, by name."""
    found: dict[str, str] = {}
    for name, each in terms.sub_agents.items():
        found |= {name: each.instructions, **_instructions(each)}
    return found


def _differs(new: NewRun, run: RunState, what: str, advice: str) -> UsageError:
    """One tenant learns nothing of another's run."""
    if new.tenant != run.tenant:
        return _taken(new)
    return UsageError(f"Run {new.id} exists, with another {what}. {advice}")


def _taken(new: NewRun) -> UsageError:
    return UsageError(f"The id {new.id} is taken. Use a new id.")
