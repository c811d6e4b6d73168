"""An agent's terms: what a run keeps of its definition, whichever process works on it.

They are its instructions, models, approvals, permissions, draft and check, and the names of its
hooks, with the same for each sub-agent. They hold no code and no secret.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields, replace
from typing import Any
from urllib.parse import urlsplit

from jitney.agents.agent import Agent, narrowed, union
from jitney.agents.hooks import Hooks
from jitney.agents.models.endpoint import connect
from jitney.agents.models.model import Model, ModelLike, as_model, is_storable, stored_model
from jitney.agents.tools.function import name_and_approval
from jitney.errors import UsageError
from jitney.memory_store.run.spec import ModelTerms, Terms

_URL_FIELDS = ("base_url", "openai_api_base", "azure_endpoint", "anthropic_api_url")


class Unserved(UsageError):
    """The error for a run that needs what this process lacks, and is left for one that has it."""


def terms_of(agent: Agent, *, is_open: bool = False) -> Terms:
    """With `is_open`, a model that the agent does not name is left to whoever works on it."""
    models = {role: model_terms(model) if model else None for role, model in _models(agent).items()}
    return Terms(
        instructions=agent.instructions,
        models={role: model for role, model in models.items() if model or not is_open},
        approve=list(agent.approve),
        marked_tools=_marked_tools(agent),
        allow=None if agent.allow is None else list(agent.allow),
        hooks=Hooks(agent.hooks).names,
        sub_agents={each.name: terms_of(each, is_open=is_open) for each in agent.sub_agents},
        draft=agent.draft,
        check=agent.check,
    )


def model_terms(given: ModelLike) -> ModelTerms:
    model = as_model(given)
    holders = (model, model.client, model.source)
    urls = (getattr(holder, name, None) for holder in holders for name in _URL_FIELDS)
    server = urlsplit(str(next(filter(None, urls), ""))).netloc.rpartition("@")[2]
    return ModelTerms(_name(model.source), server, asdict(model) if is_storable(model) else None)


def amended(
    kept: Terms, given: Terms, replaces: Callable[[ModelTerms | None, ModelTerms], bool]
) -> Terms:
    """The kept terms with a caller's instructions, and whatever it makes stricter or fills in.

    `replaces` says whether a model that the caller names takes the place of the one that is kept.
    """
    new_models = {
        role: model
        for role, model in given.models.items()
        if role not in kept.models or (model and replaces(kept.models[role], model))
    }
    sub_agents = {
        name: amended(kept.sub_agents.get(name, Terms()), terms, replaces)
        for name, terms in given.sub_agents.items()
    }
    return Terms(
        instructions=given.instructions,
        models={**kept.models, **new_models},
        approve=union(kept.approve, given.approve),
        marked_tools=union(kept.marked_tools, given.marked_tools),
        allow=narrowed(kept.allow, given.allow),
        hooks=amended_hooks(kept.hooks, given.hooks),
        sub_agents={**kept.sub_agents, **sub_agents},
        draft=kept.draft or given.draft,
        check=given.check or kept.check,
    )


def amended_hooks(kept: Sequence[str], given: Sequence[str]) -> Sequence[str]:
    """A caller may put one hook in place of another, as after renaming it, but may drop none."""
    return given if len(set(given)) >= len(set(kept)) else union(kept, given)


def honoured(
    agent: Agent, terms: Terms, hooks: Sequence[str] = (), spare: Sequence[ModelLike] = ()
) -> Agent:
    """The agent under these terms. Raises Unserved if that takes code which is not at hand.

    `hooks` names those that hold above the agent. `spare` has more models that are at hand.
    """
    hooks = [*hooks, *Hooks(agent.hooks).names]
    check_has_hooks(terms.hooks, hooks)
    models = _models(agent)
    spare = [*filter(None, models.values()), *spare]
    for role, kept in terms.models.items():
        models[role] = kept and _kept_model(kept, [*filter(None, [models[role]]), *spare])
    marked = _marked_tools(agent)
    unmarked = [name for name in terms.marked_tools if name not in marked]
    return replace(
        agent,
        instructions=terms.instructions or agent.instructions,
        model=models["model"],
        sub_model=models["sub_model"],
        compression=replace(agent.compression, summary_model=models["summary_model"]),
        approve=union(agent.approve, [*terms.approve, *unmarked]),
        allow=narrowed(agent.allow, terms.allow),
        draft=terms.draft or agent.draft,
        check=terms.check or agent.check,
        sub_agents=[
            honoured(each, terms.sub_agents.get(each.name, Terms()), hooks, spare)
            for each in agent.sub_agents
        ],
    )


def check_has_hooks(needed: Sequence[str], at_hand: Sequence[str]) -> None:
    if missing := [name for name in needed if name not in at_hand]:
        raise Unserved(f"It was started with the hook {missing[0]}, which this process lacks.")


def models_of(agent: Agent) -> Iterator[ModelLike]:
    """Those that the agent and its sub-agents name."""
    yield from filter(None, _models(agent).values())
    for each in agent.sub_agents:
        yield from models_of(each)


def _models(agent: Agent) -> dict[str, Any]:
    """By role."""
    summary_model = agent.compression.summary_model
    return {"model": agent.model, "sub_model": agent.sub_model, "summary_model": summary_model}


def _marked_tools(agent: Agent) -> list[str]:
    return [name for name, needs_approval in map(name_and_approval, agent.tools) if needs_approval]


def _kept_model(kept: ModelTerms, at_hand: Sequence[ModelLike]) -> ModelLike:
    """This process's own copy serves, as only that has the client, but the kept settings hold."""
    ours = next((model for model in at_hand if kept.is_same(model_terms(model))), None)
    if kept.settings is None or (ours and not is_storable(ours)):
        if ours is None:
            raise Unserved(f"It was started with the model {kept}, which this process lacks.")
        return ours
    model = stored_model(kept.settings)
    if ours is None:
        return model
    chosen = [each.name for each in fields(Model) if getattr(model, each.name) != each.default]
    return replace(as_model(ours), **{name: getattr(model, name) for name in chosen})


def _name(source: Any) -> str:
    return source if isinstance(source, str) else connect(Model(source)).name
