"""What can happen to an agent. These are stored, so a field is only ever added, with a default."""

import json
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias, get_args

from jitney.agents.blocks import Json
from jitney.agents.tool_output import Output, output_digest

MAX_RESULT_CHARACTERS = 20_000_000
TOOLS_VERSION = 3
"""Raise it when a built-in tool would show or record something else for an unchanged file."""
GRAPH = "graph"
"""The model of a sub-agent that is a graph of the user's. Its journal has no turns."""


@dataclass(frozen=True)
class Configured:
    """The part of every request that comes before the messages."""

    kind: ClassVar[str] = "setup"
    model: str
    prompt: str
    rules: str
    tools: list[Json]
    builtin: list[str] = field(default_factory=list, compare=False)
    """Which of the tools are jitney's own: a user's tool may have the name of one."""
    hooks: list[str] = field(default_factory=list, kw_only=True)
    """The names of the hooks that what follows has passed."""
    settings: str = field(default="", kw_only=True)
    """A fingerprint of the model's effort and extra fields, if it has any."""
    tools_version: int = field(default=TOOLS_VERSION, kw_only=True, compare=False)
    """Built-in tools of another version may show an unchanged file differently."""
    allow: list[str] | None = field(default=None, kw_only=True)
    """The agent's own limit on the run's permissions."""
    preloaded: dict[str, str] = field(default_factory=dict, kw_only=True, compare=False)
    """The version of each file in `rules`, by path. A file that was only named has none."""
    checks_output: bool | None = field(default=None, kw_only=True, compare=False)
    """Whether a hook has an `on_output`. None if that was not recorded."""

    def is_builtin(self, tool: str) -> bool:
        return tool in self.builtin


@dataclass(frozen=True)
class Tasked:
    """The event with which an agent begins, or begins again.

    `references` are what it starts out with.
    """

    kind: ClassVar[str] = "task"
    text: str
    references: str = ""
    turn: int = 0
    """The turns that earlier attempts took."""
    parts: dict[str, str] = field(default_factory=dict)
    """What `references` were made of, by name, such as the `map` and the path of its `finding`."""


@dataclass(frozen=True)
class Budgeted:
    """The event that sets an agent's context budget, in tokens."""

    kind: ClassVar[str] = "budget"
    tokens: int
    window: int | None = None
    """Set when an overflow has shown the model's window."""


@dataclass(frozen=True)
class Messaged:
    """The event of the run's message `number`, which came after the agent's turn `turn`."""

    kind: ClassVar[str] = "message"
    text: str
    number: int
    turn: int
    files: list[str] = field(default_factory=list)
    """The paths of the uploads that came with it."""


@dataclass(frozen=True)
class Detached:
    """The event that names the sub-agents that work on while the agent takes turns.

    It has yet to be told how they ended. Each such event takes the place of the last.
    """

    kind: ClassVar[str] = "detached"
    agents: list[str]


@dataclass(frozen=True)
class Noticed:
    """The event of a notice that the runtime gave the agent."""

    kind: ClassVar[str] = "notice"
    text: str
    why: str
    lines: list[Any] = field(default_factory=list)
    """The path and the number of each line of a file that `text` holds."""


@dataclass(frozen=True)
class Briefed:
    """The event of an agent's being shown the rules of a subfolder."""

    kind: ClassVar[str] = "rules"
    text: str
    path: str
    version: str = ""
    """Of the whole text, which may have been cut."""


@dataclass(frozen=True)
class Replied:
    """The event of a model's reply, with the sizes of the request that it answers."""

    kind: ClassVar[str] = "reply"
    turn: int
    content: list[Json]
    max_tokens: int
    prompt: int
    output: int
    estimate: int
    """Our estimate of `prompt`, the size of the request by the provider's count."""
    fallback: int = 0
    """Which of its model's fallbacks gave it, from 1."""
    is_shown: bool = field(default=False, kw_only=True)
    """Those who watch the run may see its text."""


@dataclass(frozen=True)
class Discarded:
    """The event of a paid reply that cannot enter the view: it was cut off, empty or refused."""

    kind: ClassVar[str] = "discard"
    text: str
    why: str
    fallback: int = 0
    detail: str = ""
    """Of `why`, in the service's words."""


@dataclass(frozen=True)
class Hooked:
    """The event of a call that has passed the hooks.

    `arguments` are what they made of its own, if they differ.
    """

    kind: ClassVar[str] = "hooked"
    call: str
    arguments: Json | None


@dataclass(frozen=True)
class Began:
    """The event that comes just before a call that may have side effects."""

    kind: ClassVar[str] = "begin"
    call: str


@dataclass(frozen=True)
class Keyed:
    """The event that comes just before an idempotent call, so that a fork keeps the call's key."""

    kind: ClassVar[str] = "key"
    call: str
    key: str


@dataclass(frozen=True)
class Returned:
    """The event of a tool call's result."""

    kind: ClassVar[str] = "result"
    call: str
    text: str
    error: bool = False
    images: list[Any] = field(default_factory=list)
    shown: list[Any] = field(default_factory=list)
    """Each is an `Excerpt`, as a list."""
    digest: str = ""
    """Of what the call gave, leaving out dates."""
    hooked: bool = field(default=False, kw_only=True)
    """A hook changed the call or its result."""
    version: str = field(default="", kw_only=True)
    """Of the file that it read or wrote."""
    headings: list[Any] = field(default_factory=list, kw_only=True)
    """Each is a `Heading`, as a list."""
    wrote: list[Any] = field(default_factory=list, kw_only=True)
    """The path and the line at which the text in the call's arguments now stands."""
    refused: bool = field(default=False, kw_only=True)
    """The call never ran."""

    @classmethod
    def of(cls, call: str, output: Output) -> "Returned":
        text = output.text
        if len(text) > MAX_RESULT_CHARACTERS:
            text = f"{text[:MAX_RESULT_CHARACTERS]}\n[cut: no result is kept past this length]"
        return cls(
            call,
            text,
            output.error,
            [*map(list, output.images)],
            [*map(list, output.shown)],
            output_digest(output),
            hooked=output.hooked,
            version=output.version,
            headings=[*map(list, output.headings)],
            wrote=list(output.wrote or ()),
            refused=output.refused,
        )


@dataclass(frozen=True)
class Called:
    """The event of a `stage` in a program's call that has an effect, or needs approval."""

    kind: ClassVar[str] = "call"
    program: str
    """The id of the call of `python`."""
    number: int
    tool: str
    arguments: Json
    """Long ones are cut."""
    fingerprint: str
    """Of the tool and the whole arguments, as the program gave them."""
    stage: str
    """asked (for approval), began or ended."""
    result: str = ""
    error: bool = False
    is_json: bool = False
    digest: str = ""
    version: str = ""
    """Of the file that it wrote."""
    details: Json = field(default_factory=dict)
    """What a program needs of the result besides its text, such as the types of its values."""


@dataclass(frozen=True)
class Fetched:
    """The event of a program's calls that change nothing."""

    kind: ClassVar[str] = "reads"
    program: str
    reads: list[Json]
    """Each has a `key`, `tool`, `arguments`, `digest`, `error` and `hooked`.

    One that a replay could not make again also has the `text` and the details of its result.
    Some have a `preview` of the result, for people to read.
    """


@dataclass(frozen=True)
class Admitted:
    """The event that lets no piece of the last turn enter the view with over `share` tokens."""

    kind: ClassVar[str] = "admit"
    share: int
    blocks: int | None = None
    """If even that is too much, only the reply's first so many blocks enter, with their results."""


@dataclass(frozen=True)
class Cleared:
    """The event that makes placeholders of large results and arguments.

    It covers the turns up to and including `through`.
    """

    kind: ClassVar[str] = "clear"
    through: int
    spared: list[str]
    plan: str
    index: str


@dataclass(frozen=True)
class Summarised:
    """The event whose `text` stands for all turns up to and including `through`."""

    kind: ClassVar[str] = "summary"
    through: int
    text: str
    by: str
    """model, agent (it folded them) or rule (the model failed to)."""
    resume_at: int
    """Where in the journal the first turn that is kept begins."""
    plan: str
    index: str
    cleared_count: int = 0
    reread_count: int = 0
    """As in the view, for a resume, which reads no earlier events."""


@dataclass(frozen=True)
class Shelved:
    """A summary too long for the view, kept whole for /history."""

    kind: ClassVar[str] = "shelf"
    text: str


@dataclass(frozen=True)
class Stripped:
    """The event that leaves out the thinking so far.

    The service refused it, or another model took over.
    """

    kind: ClassVar[str] = "strip"
    images_through: int = 0
    """So are the images up to and including this turn, as they made the request too large."""


@dataclass(frozen=True)
class Drafted:
    """The event that keeps a result with bad citations while the agent mends them."""

    kind: ClassVar[str] = "draft"
    text: str
    value: str | None
    path: str
    """The file in which to mend it. With none, the agent gives its result again."""


@dataclass(frozen=True)
class SentBack:
    """The event of a result that a hook refused. A notice tells the agent why."""

    kind: ClassVar[str] = "sent back"


@dataclass(frozen=True)
class Checked:
    """The event of a check that ran to its end, after the turn `turn` of its agent."""

    kind: ClassVar[str] = "check"
    turn: int
    failures: int
    """How often it has failed since the agent was last set to work."""
    passed: bool
    text: str
    ran: bool = True
    """False if it was refused, or names a program that is not installed."""


@dataclass(frozen=True)
class Ended:
    """The event of an agent's end, with its status and the cause."""

    kind: ClassVar[str] = "end"
    status: str
    cause: str = ""


Event: TypeAlias = (
    Configured
    | Tasked
    | Budgeted
    | Messaged
    | Detached
    | Noticed
    | Briefed
    | Replied
    | Discarded
    | Hooked
    | Began
    | Keyed
    | Returned
    | Called
    | Fetched
    | Admitted
    | Cleared
    | Summarised
    | Shelved
    | Stripped
    | Drafted
    | SentBack
    | Checked
    | Ended
)
_BY_KIND: dict[str, type[Event]] = {event.kind: event for event in get_args(Event)}


def revive(kind: str, data: Json) -> Event:
    return _BY_KIND[kind](**data)


def file_name(seq: int, kind: str) -> str:
    return f"{seq:05}-{kind}.txt"


def history_path(seq: int, kind: str) -> str:
    return f"/history/{file_name(seq, kind)}"


def as_file(event: Event) -> str:
    """The event's text under /history, verbatim. An event with none has no file."""
    if isinstance(event, Replied):
        return "\n".join(filter(None, map(_block_text, event.content)))
    if isinstance(event, Called) and event.stage == "ended":
        call = _block_text({"type": "tool_use", "name": event.tool, "input": event.arguments})
        return f"{call}\n[{'error' if event.error else 'result'}]\n{event.result}"
    if isinstance(event, Fetched):
        return "\n".join(
            f"{read['tool']} {json.dumps(read['arguments'], ensure_ascii=False)}"
            for read in event.reads
        )
    return str(getattr(event, "text", ""))


def _block_text(block: Json) -> str:
    if block["type"] != "tool_use":
        return str(block.get("text") or block.get("thinking") or "")
    arguments = (
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in block["input"].items()
    )
    return "\n".join([f"[call {block['name']}]", *arguments])
