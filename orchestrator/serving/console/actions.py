"""What a person can do to a run from the console. Each is a method of the run's handle."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, Json, TypeAdapter, ValidationError

from jitney.agents.tools.function import validation_problems
from jitney.errors import UsageError
from jitney.orchestrator.handle import Run


class _Action(BaseModel, extra="forbid"):
    """The fields of one of the page's forms. JSON comes as text, so that no digit is lost."""

    def do(self, run: Run) -> Run:
        """Gives the run that the page should then show."""
        raise NotImplementedError


class _Approve(_Action):
    """An approval, with or without an edit."""

    verb: Literal["approve"]
    id: str
    edit: Json[Any] = None

    def do(self, run: Run) -> Run:
        return run.approve(self.id, edit=self.edit)


class _Reject(_Action):
    """The refusal of an approval or a question."""

    verb: Literal["reject"]
    id: str
    reason: str = ""

    def do(self, run: Run) -> Run:
        return run.reject(self.id, reason=self.reason)


class _ReplyToQuestion(_Action):
    """The answer to a question: text for an agent, and any JSON for a graph."""

    verb: Literal["reply"]
    id: str
    text: str | None = None
    value: Json[Any] = None

    def do(self, run: Run) -> Run:
        return run.reply(self.id, self.value if self.text is None else self.text)


class _Signal(_Action):
    """A signal for a workflow."""

    verb: Literal["signal"]
    id: str
    value: Json[Any] = None

    def do(self, run: Run) -> Run:
        return run.signal(self.id, self.value)


class _Send(_Action):
    """A message for the lead, or for one agent."""

    verb: Literal["send"]
    text: str
    agent: str | None = None

    def do(self, run: Run) -> Run:
        return run.send(self.text, agent=self.agent)


class _Cancel(_Action):
    """The cancel of the run, or of one agent."""

    verb: Literal["cancel"]
    agent: str | None = None

    def do(self, run: Run) -> Run:
        return run.cancel(agent=self.agent)


class _Resume(_Action):
    """A resume, with the caps that change."""

    verb: Literal["resume"]
    max_cost: float | None = None
    max_tokens: int | None = None
    deadline: float | None = None

    def do(self, run: Run) -> Run:
        return run.resume(**self.model_dump(exclude={"verb"}, exclude_none=True))


class _Retry(_Action):
    """A retry of what failed, or of the agents and keys that are named, one on each line."""

    verb: Literal["retry"]
    names: str = ""

    def do(self, run: Run) -> Run:
        return run.retry(*filter(None, self.names.splitlines()))


class _Fork(_Action):
    """A fork at a key, or at an agent's turn."""

    verb: Literal["fork"]
    id: str | None = None
    key: str | None = None
    agent: str | None = None
    turn: int | None = None

    def do(self, run: Run) -> Run:
        return run.fork(**self.model_dump(exclude={"verb"}, exclude_none=True))


_ACTIONS: TypeAdapter[_Action] = TypeAdapter(
    Annotated[
        _Approve
        | _Reject
        | _ReplyToQuestion
        | _Signal
        | _Send
        | _Cancel
        | _Resume
        | _Retry
        | _Fork,
        Field(discriminator="verb"),
    ]
)


def act(run: Run, body: bytes) -> Run:
    """Do what a form asks. It blocks."""
    try:
        action = _ACTIONS.validate_json(body)
    except ValidationError as error:
        raise UsageError(f"The form does not fit: {validation_problems(error):.300}") from error
    return action.do(run)
