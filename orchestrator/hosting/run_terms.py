"""A run's terms: set by the call that starts it, and honoured by each process that works on it.

A workflow makes its agents as it goes, so its terms are those of an agent with the default model.
"""

from collections.abc import Sequence
from dataclasses import replace

from jitney.agents.agent import Agent, union
from jitney.agents.models.endpoint import connect
from jitney.agents.models.model import DEFAULT_MODEL, Model, ModelLike, as_model, is_storable
from jitney.agents.preflight import check_approvals
from jitney.agents.terms import (
    Unserved,
    amended,
    amended_hooks,
    check_has_hooks,
    honoured,
    models_of,
    terms_of,
)
from jitney.errors import UsageError
from jitney.log import log
from jitney.memory_store.run.spec import ModelTerms, RunSpec, Terms
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.options import NewRun, Target
from jitney.orchestrator.same_request import request_of

TO_CHANGE = "To change its terms, give its id again with new_terms=True."


class Defaults:
    """The model and hooks, and perhaps embeddings and deps, that a runtime gives to every run."""

    def __init__(
        self,
        model: ModelLike | None,
        hooks: Sequence[str],
        embeddings: object | None,
        *,
        has_deps_factory: bool,
    ) -> None:
        self._model = model
        self._hooks = hooks
        self._embeddings = embeddings if isinstance(embeddings, str) else None  # code is not kept
        self._has_deps_factory = has_deps_factory
        self._usable: list[Model] = []  # a model need not be hashable

    def with_terms(self, target: Target, new: NewRun) -> NewRun:
        """The run with the terms of this call. It leaves open a model that nobody has named."""
        lead = self._lead(target)
        spec = replace(
            new.spec,
            terms=terms_of(lead, is_open=lead.model is None),
            hooks=self._hooks,
            needs_deps_factory=self._needs_deps_factory(new.spec),
            embeddings=self._embeddings,
            request=request_of(_with_a_model(lead), self._hooks),
        )
        return new._replace(spec=spec)

    def settled(self, target: Target, spec: RunSpec) -> RunSpec:
        """The run as this process begins it. Raises Unserved."""
        ours = terms_of(self._honoured(target, spec))
        terms = amended(spec.terms, ours, replaces=lambda *_: False)
        return replace(
            spec,
            terms=terms,
            hooks=union(spec.hooks, self._hooks),
            needs_deps_factory=self._needs_deps_factory(spec),
            embeddings=spec.embeddings or self._embeddings,
            is_settled=True,
        )

    def honoured(self, target: Target, spec: RunSpec) -> Target:
        """The target under the run's terms. Raises Unserved."""
        lead = self._honoured(target, spec)
        return lead if isinstance(target, Agent) else target

    def model_for(self, target: Target, spec: RunSpec) -> ModelLike | None:
        """The model of the run's agents that name none. Raises Unserved."""
        return self._honoured(target, spec).model

    def check_usable(self, target: Target, spec: RunSpec) -> None:
        """Raise Unserved if the target is at fault, or a model's key or package is missing."""
        lead = self._honoured(target, spec)
        if not isinstance(target, Agent) and as_model(lead.model or "") == Model(DEFAULT_MODEL):
            return  # it may be there only for want of another, and never be called
        try:
            if isinstance(target, Agent):
                check_approvals(target)
            for model in map(as_model, models_of(lead)):
                if is_storable(model) and model not in self._usable:
                    connect(model)
                    self._usable.append(model)
        except UsageError as error:
            raise Unserved(str(error)) from error

    def _needs_deps_factory(self, spec: RunSpec) -> bool:
        """Only code can read deps."""
        return spec.needs_deps_factory or (self._has_deps_factory and spec.agent is None)

    def _lead(self, target: Target) -> Agent:
        agent = target if isinstance(target, Agent) else Agent()
        return replace(agent, model=agent.model or self._model)

    def _honoured(self, target: Target, spec: RunSpec) -> Agent:
        lead = _with_a_model(self._lead(target))
        spare = [*filter(None, [self._model]), *models_of(lead)]
        try:
            check_has_hooks(spec.hooks, self._hooks)
            if spec.needs_deps_factory and not self._has_deps_factory:
                raise Unserved("It was started with a deps factory, which this process lacks.")
            return honoured(lead, spec.terms, self._hooks, spare)
        except Unserved as error:
            raise Unserved(f"{error} Serve it from one that has the same. {TO_CHANGE}") from None


def resumed(new: NewRun, run: RunState) -> NewRun:
    """A call on a run that exists, with all that the run keeps."""
    kept = run.spec
    access = replace(new.spec.access, **{name: getattr(kept.access, name) for name in new.omitted})
    spec = replace(new.spec, access=access)
    if new.replaces != "terms":

        def replaces(old: ModelTerms | None, given: ModelTerms) -> bool:
            return new.replaces == "models" or bool(old and old.is_same(given))

        terms = amended(kept.terms, spec.terms, replaces)
        _say_if_ignored(new.id, spec.terms, terms)
        spec = replace(
            spec,
            terms=terms,
            hooks=amended_hooks(kept.hooks, spec.hooks),
            needs_deps_factory=kept.needs_deps_factory or spec.needs_deps_factory,
            embeddings=spec.embeddings or kept.embeddings,
            is_settled=kept.is_settled,
        )
    return new._replace(spec=spec, is_resumed=True)


def _with_a_model(agent: Agent) -> Agent:
    return replace(agent, model=agent.model or DEFAULT_MODEL)


def _say_if_ignored(id: str, given: Terms, kept: Terms) -> None:
    if ignored := {*map(str, given.all_models())} - {*map(str, kept.all_models())}:
        log.warning("the run keeps its model", run=id, ignored=min(ignored), advice=TO_CHANGE)
