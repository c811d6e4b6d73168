"""What a run was asked to do, as it is stored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Access:
    """The files, hosts and permissions that a run's agents have."""

    dir: str | None = None
    """A folder's path, or the URL of a bucket."""
    allow: Sequence[str] = ()
    allow_hosts: Sequence[str] = ()
    memory: str | None = None
    uploads: str = ""
    """The fingerprint of the files that came with the run, if any did."""


@dataclass(frozen=True)
class ModelTerms:
    """The identity of a model, without any secret."""

    name: str
    server: str | None = None
    """The host and port. Empty for the provider's own, and None if it is not known."""
    settings: dict[str, Any] | None = None
    """All of them, if they are only names and numbers, so that any process can rebuild it."""

    def is_same(self, other: "ModelTerms") -> bool:
        return self.name == other.name and self.server in (None, other.server)

    def __str__(self) -> str:
        return f"{self.name} at {self.server}" if self.server else self.name


@dataclass(frozen=True)
class Terms:
    """The part of an agent's definition that a run keeps, whichever process works on it."""

    instructions: str = ""
    models: Mapping[str, ModelTerms | None] = field(default_factory=dict)
    """By role. None inherits, and a role that is absent is still open."""
    approve: Sequence[str] = ()
    marked_tools: Sequence[str] = ()
    """Those that are marked as needing approval."""
    allow: Sequence[str] | None = None
    hooks: Sequence[str] = ()
    sub_agents: Mapping[str, "Terms"] = field(default_factory=dict)
    draft: bool = False
    check: str | None = None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Terms":
        terms = cls(**data)
        models = data.get("models", {})
        sub_agents = data.get("sub_agents", {})
        return replace(
            terms,
            models={role: model and ModelTerms(**model) for role, model in models.items()},
            sub_agents={name: cls.from_json(each) for name, each in sub_agents.items()},
        )

    def all_models(self) -> Iterator[ModelTerms]:
        """With those of the sub-agents, in a fixed order."""
        yield from filter(None, (self.models[role] for role in sorted(self.models)))
        for name in sorted(self.sub_agents):
            yield from self.sub_agents[name].all_models()


@dataclass(frozen=True)
class RunSpec:
    """A run's specification. It is stored, so a field is only ever added, with a default."""

    target: str
    """The name of its agent or workflow."""
    is_workflow: bool
    arguments: list[Any]
    """As JSON. An agent has one: its task."""
    fingerprint: str
    """Of the arguments as they were given."""
    access: Access = field(default_factory=Access)
    deps: Any = None
    reuse: str | None = None
    agent: dict[str, Any] | None = None
    """The agent's settings but for its MCP servers, if they hold no code."""
    has_files: bool = False
    """The workspace was not empty where the run was started."""
    hooks: Sequence[str] = ()
    """The names of the runtime's hooks. A process that lacks one may not work on the run."""
    reuses_latest: bool = False
    """The run to reuse was found by jitney, so this one can do without it."""
    terms: Terms = field(default_factory=Terms)
    needs_deps_factory: bool = False
    embeddings: str | None = None
    """The name of the model that its searches rank with, in a process that has none of its own."""
    has_max_cost: bool = False
    """A caller has given its cap in dollars, which may equal the default."""
    is_settled: bool = False
    """A process has taken the run, and has filled in the terms that were open."""
    request: Mapping[str, str] = field(default_factory=dict)
    """Fingerprints of the parts of its definition that shape the answer."""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "RunSpec":
        terms = Terms.from_json(data.get("terms", {}))
        return replace(cls(**data), access=Access(**data["access"]), terms=terms)

    def under(self, parent: "RunSpec", *, takes_model: bool) -> "RunSpec":
        """A child's spec, with the terms that hold for all of its parent's work."""
        models = dict(self.terms.models)
        if takes_model and "model" in parent.terms.models:
            models["model"] = parent.terms.models["model"]
        return replace(
            self,
            terms=replace(self.terms, models=models),
            hooks=parent.hooks,
            needs_deps_factory=parent.needs_deps_factory and self.agent is None,
            embeddings=parent.embeddings,
            has_max_cost=self.has_max_cost or parent.has_max_cost,
        )

    def following(self, old: "RunSpec", new: "RunSpec") -> "RunSpec":
        """A child's spec, once its parent's has changed from `old` to `new`."""
        had_its_model = self.terms.models.get("model") == old.terms.models.get("model")
        return self.under(new, takes_model=had_its_model)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"access": vars(self.access), "terms": asdict(self.terms)}
