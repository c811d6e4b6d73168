"""What a request says. Of all that a client sends, only its new messages and answers are read."""

import base64
import json
import mimetypes
import re
from collections.abc import Set
from contextlib import suppress
from itertools import takewhile
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from ag_ui.core import DataSource, TextPart, UserMessage
from pydantic import BaseModel, Field, StringConstraints, ValidationError
from starlette.exceptions import HTTPException

from jitney.agents.files.uploads import checked_uploads
from jitney.errors import UsageError
from jitney.memory_store.codec import encode

MAX_BODY_BYTES = 25 * 2**20
MAX_TEXT_BYTES = 40_000
"""It leaves room, in what `send` takes, for the names of the attachments."""
MAX_PARTS = 30
MAX_UNREAD = 20
MAX_NAME_CHARACTERS = 60
M = TypeVar("M", bound=BaseModel)
_Id = Annotated[str, StringConstraints(min_length=1, max_length=1_000)]


class ListedMessage(BaseModel):
    """A message of the client's copy of the conversation, which it may have made up."""

    id: _Id
    role: str
    content: Any = None


class InterruptAnswer(BaseModel):
    """The client's answer to an interrupt."""

    id: _Id = Field(alias="interruptId")
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class ApprovalPayload(BaseModel, strict=True, extra="forbid"):
    """A decision on an approval."""

    approved: bool
    edit: Any = Field(None, alias="editedArgs")
    reason: str = ""


class Said(NamedTuple):
    """A user's message, with the name and content of each attachment."""

    id: str
    text: str
    attachments: list[tuple[str, bytes]]


class RunInput(BaseModel):
    """The part of a `RunAgentInput` that is used. Its tools, context, state and props are not."""

    thread_id: _Id = Field(alias="threadId")
    run_id: _Id = Field(alias="runId")
    messages: list[ListedMessage] = Field(fail_fast=True)
    resume: Annotated[list[InterruptAnswer], Field(fail_fast=True, max_length=10_000)] | None = None

    def new_messages(self, known: Set[str]) -> list[Said]:
        """The user's messages at the end of the conversation, after all that are `known`."""
        last = takewhile(lambda m: m.role == "user" and m.id not in known, reversed(self.messages))
        new = [*{message.id: message for message in last}.values()][::-1]
        if len(new) > MAX_UNREAD:
            raise HTTPException(413, f"A request may bring up to {MAX_UNREAD} new messages.")
        messages = []
        for listed in new[:-1]:
            # One that was refused stays with the client, and must block no later one.
            with suppress(HTTPException):
                messages.append(_read_message(listed))
        return [*messages, *map(_read_message, new[-1:])]


def read_input(body: bytes) -> RunInput:
    try:
        data = json.loads(body)
    except (ValueError, RecursionError):
        raise HTTPException(400, "The body is not JSON. Send AG-UI's RunAgentInput.") from None
    return validated(RunInput, data, "The request")


def validated(model: type[M], data: object, what: str) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"])) or "the top"
        raise HTTPException(400, f"{what} is wrong at {where!a:.100}: {first['msg']}.") from None


def check_size(text: str) -> None:
    if len(encode(text)) > MAX_TEXT_BYTES:
        raise HTTPException(413, "A message may take up to 40 KB. Attach the rest as a file.")


def _read_message(listed: ListedMessage) -> Said:
    if isinstance(listed.content, list) and len(listed.content) > MAX_PARTS:
        raise HTTPException(413, f"A message may have up to {MAX_PARTS} parts. Send the rest next.")
    content = validated(UserMessage, vars(listed), "The message").content
    texts = []
    attachments = []
    for part in [TextPart(text=content)] if isinstance(content, str) else content:
        if isinstance(part, TextPart):
            texts.append(part.text)
        elif isinstance(part.source, DataSource):
            attachments.append(_attachment(part.source, part.metadata))
        else:
            # To fetch it would let a client reach whatever this server can.
            raise HTTPException(400, "An attachment is never fetched. Send its data, in base64.")
    text = "\n\n".join(texts)
    if not text.strip() and not attachments:
        raise HTTPException(400, "The message is empty.")
    check_size(text)
    return Said(listed.id, text, attachments)


def _attachment(source: DataSource, metadata: object) -> tuple[str, bytes]:
    try:
        data = base64.b64decode("".join(source.value.split()), validate=True)
    except ValueError:
        raise HTTPException(400, "An attachment's data is not base64.") from None
    given = metadata.get("filename") if isinstance(metadata, dict) else None
    # A browser may send a whole path, and the end of a long name has its suffix.
    name = re.split(r"[/\\]", given)[-1][-MAX_NAME_CHARACTERS:] if isinstance(given, str) else ""
    suffix = mimetypes.guess_extension(source.mime_type.partition(";")[0]) or ""
    try:
        [named] = checked_uploads({name or f"attachment{suffix}": data}).items()
    except UsageError as error:
        raise HTTPException(400, str(error)) from None
    return named
