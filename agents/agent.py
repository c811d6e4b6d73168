"""The definition of an agent."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Generic, TypedDict, Unpack, overload

from typing_extensions import TypeForm, TypeVar

from jitney.agents.checks import check_lists, check_permissions
from jitney.agents.compiled import CompiledGraph, is_graph, name_and_description
from jitney.agents.hooks import Hook, check_hooks, each_once
from jitney.agents.models.model import ModelLike, is_storable, stored_model
from jitney.agents.output import output_type
from jitney.agents.settings import Compression, Limits
from jitney.errors import UsageError

DEFAULT_NAME = "agent"
BUILTIN_TOOLS = (
    *("ls", "grep", "search", "outline", "read", "write", "edit"),
    *("fold", "delegate", "python"),
)
MAX_CHECK_CHARACTERS = 20_000
_SENTENCE = re.compile(
    r"""
    (\S+\s+){4}                                      # five words
    | \s.*[.!?]$ | [\u3002\uff01\uff0c\uff1f]        # a sentence's punctuation, or that of CJK
    | ^(?i:you|be|do|don't|always|never|please)['\s]  # an order
    | ^(?i:act|answer|explain|reply|respond|speak|translate|use|write)\s+(as|in|into|to|with)\s
    | \s(a|an|the|is|are|only|this|all|every|you|your)\s
    """,
    re.VERBOSE,
)
T_co = TypeVar("T_co", covariant=True, default=Any)
"""The type of a result. Any by default, so that a bare `Agent`, `Run` or `Finding` takes all."""
T = TypeVar("T")


class AgentKeywords(TypedDict, total=False):
    """An Agent's fields, but for `name` and `output`, for the overloads of its constructor."""

    instructions: str
    description: str
    model: ModelLike | None
    tools: Sequence[object]
    builtin_tools: Sequence[str]
    mcp: str | os.PathLike[str] | Mapping[str, Any] | None
    approve: Sequence[str]
    sub_agents: Sequence["Agent | CompiledGraph"]
    sub_model: ModelLike | None
    preload: Sequence[str]
    skills: Sequence[str]
    compression: Compression
    limits: Limits
    hooks: Sequence[Hook]
    allow: Sequence[str] | None
    draft: bool
    check: str | None


@dataclass(frozen=True)
class Agent(Generic[T_co]):
    """The definition of an agent: what it is told and what it may use.

    It holds no state, so one serves many runs.

    Its type parameter is that of its answer: its `output`, or else `str`.
    """

    name: str = DEFAULT_NAME
    """What a worker finds it by, and a lead picks it by."""
    _: KW_ONLY
    instructions: str = ""
    description: str = ""
    """Tells a lead when to pick it."""
    model: ModelLike | None = None
    """By default its parent's, or else the runtime's."""
    output: Any = None
    """The type of its result: any that pydantic can validate."""
    tools: Sequence[object] = ()
    """Typed functions, LangChain tools or retrievers, beside the built-in tools."""
    builtin_tools: Sequence[str] = BUILTIN_TOOLS
    mcp: str | os.PathLike[str] | Mapping[str, Any] | None = None
    """An `mcpServers` configuration, or the file that holds one."""
    approve: Sequence[str] = ()
    """Names or globs of tools that wait for a person, here and in all its sub-agents."""
    sub_agents: Sequence["Agent"] = ()
    """A compiled LangGraph graph may be given too, and becomes a GraphAgent."""
    sub_model: ModelLike | None = None
    preload: Sequence[str] = ()
    """Files whose text is pinned, here and in all its sub-agents."""
    skills: Sequence[str] = ()
    """Folders that hold skills."""
    compression: Compression = field(default_factory=Compression)
    limits: Limits = field(default_factory=Limits)
    hooks: Sequence[Hook] = ()
    """They hold here and in all its sub-agents."""
    allow: Sequence[str] | None = None
    """Of the run's permissions, the only ones that it and its sub-agents have. By default, all."""
    draft: bool = False
    """It and its sub-agents work on a private view of the workspace, which is applied later."""
    check: str | None = None
    """A shell command that must succeed on its view of the workspace before it is done."""

    if TYPE_CHECKING:

        @overload
        def __init__(
            self: "Agent[str]",
            name: str = ...,
            *,
            output: None = None,
            **rest: Unpack[AgentKeywords],
        ) -> None: ...
        @overload
        def __init__(
            self: "Agent[T]", name: str = ..., *, output: TypeForm[T], **rest: Unpack[AgentKeywords]
        ) -> None: ...
        @overload
        def __init__(
            self: "Agent[Any]", name: str = ..., *, output: object, **rest: Unpack[AgentKeywords]
        ) -> None: ...
        def __init__(self, name: str = DEFAULT_NAME, **rest: Any) -> None: ...

    def __post_init__(self) -> None:
        _check_name(self.name)
        check_lists(self, "tools", "builtin_tools", "approve", "sub_agents", "preload", "skills")
        check_hooks(self.hooks)
        _check_draft_and_check(self)
        if self.allow is not None:
            check_permissions(self)
        if unknown := set(self.builtin_tools) - set(BUILTIN_TOOLS):
            known = ", ".join(BUILTIN_TOOLS)
            raise UsageError(f"There is no built-in tool {min(unknown)!r}. There are: {known}.")
        if self.output is not None:
            output_type(self.output)
        if not all(isinstance(each, Agent) for each in self.sub_agents):
            object.__setattr__(self, "sub_agents", [*map(_as_agent, self.sub_agents)])
        for twice, count in Counter(agent.name for agent in self.sub_agents).items():
            if count > 1:
                raise UsageError(f"Two sub-agents are named {twice!r}. Give each its own name.")


@dataclass(frozen=True)
class GraphAgent(Agent):
    """A sub-agent whose work is done by a graph of the user's, in place of the agent loop."""

    graph: Any = None


@dataclass(frozen=True)
class DefaultSubAgent(Agent):
    """A sub-agent that its task does not name, which has its parent's tools."""

    inherited: str = ""
    """The instructions under which its parent uses those tools."""


def _check_name(name: object) -> None:
    """Other frameworks take the instructions first. Here the model would never see them."""
    is_short = isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) <= 64
    if not is_short or _SENTENCE.search(str(name).strip()):
        raise UsageError(
            f"An agent's name is a short word or two, not {name!r:.60}. "
            "What it should do goes in instructions=."
        )


def _check_draft_and_check(agent: Agent) -> None:
    check = agent.check
    if not isinstance(agent.draft, bool):
        raise UsageError(f"draft is True or False, not {agent.draft!r:.60}.")
    is_command = isinstance(check, str) and check.strip() and "\0" not in check
    if check is not None and not (is_command and len(check) <= MAX_CHECK_CHARACTERS):
        raise UsageError(
            f"check is one shell command of up to {MAX_CHECK_CHARACTERS:,} characters, such as "
            f"'pytest -q', not {check!r:.60}."
        )


def _as_agent(given: object) -> Agent:
    if isinstance(given, Agent):
        return given
    if not is_graph(given):
        raise UsageError(f"A sub-agent is an Agent or a compiled graph, not {given!r:.60}.")
    name, description = name_and_description(given)
    return GraphAgent(name, given, description=description, builtin_tools=())


def sub_agent_of(parent: Agent, name: str | None) -> Agent:
    """The named sub-agent, or else one with the parent's tools. Either inherits its bounds."""
    limits = parent.limits
    inherited = parent.inherited if isinstance(parent, DefaultSubAgent) else parent.instructions
    parts = {each.name: getattr(parent, each.name) for each in fields(Agent)}
    general = replace(
        DefaultSubAgent(**parts, inherited=inherited),
        instructions="",
        output=None,
        model=None,
        draft=False,
        check=None,
        limits=replace(limits, turns=None, timeout=None),
    )
    child = next((agent for agent in parent.sub_agents if agent.name == name), general)
    if name and child is general:
        raise UsageError(
            f"The run has a sub-agent {name!r}, which {parent.name!r} no longer lists."
        )
    return replace(
        child,
        model=child.model or parent.sub_model or parent.model,
        approve=union(parent.approve, child.approve),
        allow=narrowed(parent.allow, child.allow),
        hooks=each_once([*parent.hooks, *child.hooks]),
        preload=union(parent.preload, child.preload),
        compression=parent.compression if child.compression == Compression() else child.compression,
        limits=replace(
            child.limits,
            turns=child.limits.turns or limits.sub_turns,
            timeout=child.limits.timeout or limits.sub_timeout,
            depth=min(child.limits.depth, max(limits.depth - 1, 0)),
            agents=limits.agents,
        ),
    )


def family(agent: Agent) -> Iterator[Agent]:
    """The agent, and each kind of sub-agent that it could start."""
    yield agent
    if agent.limits.depth:
        yield sub_agent_of(agent, None)
        for named in agent.sub_agents:
            yield from family(sub_agent_of(agent, named.name))


def to_data(agent: Agent) -> dict[str, Any] | None:
    """The agent as JSON, if it holds no code and no secret, so that any worker can rebuild it."""
    models = [agent.model, agent.sub_model, agent.compression.summary_model]
    has_code = agent.tools or agent.output or agent.mcp or agent.sub_agents or agent.hooks
    if has_code or not all(is_storable(model) for model in models if model):
        return None
    return asdict(
        replace(agent, preload=[*map(str, agent.preload)], skills=[*map(str, agent.skills)])
    )


def from_data(data: dict[str, Any]) -> Agent:
    def with_models(given: dict[str, Any], *names: str) -> dict[str, Any]:
        return given | {n: stored_model(given[n]) for n in names if isinstance(given[n], dict)}

    compression = Compression(**with_models(data["compression"], "summary_model"))
    settings: dict[str, Any] = {"compression": compression, "limits": Limits(**data["limits"])}
    return Agent(**{**with_models(data, "model", "sub_model"), **settings})


def union(first: Sequence[str], second: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))


def narrowed(outer: Sequence[str] | None, inner: Sequence[str] | None) -> Sequence[str] | None:
    if outer is None or inner is None:
        return inner if outer is None else outer
    return [name for name in outer if name in inner]
