"""E-mail: eml through the standard library, and Outlook's msg through python-oxmsg."""

from collections.abc import Iterator, Mapping
from typing import Any

from jitney.agents.documents.common import left_out
from jitney.agents.documents.html import html
from jitney.agents.documents.plain import Encoding, declared, detect
from jitney.extras import require

_HEADERS = ("From", "To", "Cc", "Bcc", "Date", "Subject")


def eml(data: bytes) -> Iterator[str]:
    from email import message_from_bytes, policy

    message = message_from_bytes(data.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=policy.default)
    if not message.keys():
        raise ValueError("It has no headers.")
    yield from _part(message)


def _part(part: Any) -> Iterator[str]:
    yield from _headers(part)
    kind = part.get_content_type()
    if kind == "multipart/alternative" and (body := part.get_body(("html", "plain"))) is not None:
        yield from _part(body)  # the plain form is often just "View this in a browser"
    elif part.is_multipart():
        for inner in part.get_payload():
            yield from _part(inner)
    elif kind.startswith("text/"):
        if name := part.get_filename():
            yield f"# Attachment {name}"
        data = part.get_payload(decode=True)
        charset = declared(data, part.get_content_charset())
        text = (Encoding(charset) if charset else detect(data) or Encoding("utf-8")).decode(data)
        yield from html(text.encode()) if kind == "text/html" else [text.rstrip()]
    else:
        yield left_out(f"attachment {part.get_filename() or kind}")


def msg(data: bytes) -> Iterator[str]:
    message = require("oxmsg", "docs").Message.load(data)
    to = ", ".join(f"{person.name} <{person.email_address}>" for person in message.recipients)
    yield from _headers(
        {"From": message.sender, "To": to, "Date": message.sent_date, "Subject": message.subject}
    )
    if message.html_body:
        yield from html(message.html_body.encode())
    else:
        yield (message.body or "").rstrip() or left_out("a body in rich text, if there is one")
    for attachment in message.attachments:
        yield left_out(f"attachment {attachment.file_name or ''}")


def _headers(values: Mapping[str, object]) -> Iterator[str]:
    return (f"{name}: {values[name]}" for name in _HEADERS if values.get(name))
