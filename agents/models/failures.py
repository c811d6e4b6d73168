"""Sort what a provider's SDK raises into the failures that the agent loop knows."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from jitney.agents.models.claude import OLD_BEDROCK_VERSION
from jitney.agents.models.protocol import (
    Denied,
    ModelError,
    Overflow,
    RateLimited,
    StaleThinking,
    TooLarge,
    Transient,
)
from jitney.agents.redaction import one_line

_OVERFLOW = re.compile(
    r"(prompt|input) is too long|exceed_context_size|context_length_exceeded"
    r"|maximum (context|prompt) length|context ?(window)?(overflow|exceeded)"
    r"|exceeds? (the |model's |available |maximum )*(context|number of tokens)",
    re.IGNORECASE,
)
_TOO_LARGE = re.compile(
    r"request_too_large|many-image requests|too many images|too much media", re.IGNORECASE
)
_API_VERSION = re.compile(r"invalid api version|anthropic_version", re.IGNORECASE)
_WINDOW = re.compile(
    r"(?:tokens > |context size \(|n_ctx\W+|(?:context|prompt) length (?:is |of |\()"
    r"|tokens allowed \(|limit of )(\d+)"
)
_STALE_THINKING = re.compile(
    r"bound to a different conversation|Invalid `signature`|invalid_encrypted_content"
    r"|Corrupted thought signature|Thought signature is not valid"
)
_NO_MONEY = re.compile(
    r"spend_limit|spend limit|credit balance|usage limits|insufficient_quota|billing_error"
    r"|linked_billing_required|organization_on_hold",
    re.IGNORECASE,
)
_ACCOUNT_FAULT = re.compile(r"\bcmek_\w+")
"""The account's own encryption key cannot be used. It comes as a 400, whatever the request."""
_NO_TOKEN = re.compile(r"(WorkloadIdentity|Credentials)Error .*AnthropicError")
_UNANSWERED = re.compile(
    r"Read(Timeout|Error)|RemoteProtocolError|ConnectionClosedError|ServerDisconnected"
    r"|(?<![A-Za-z])TimeoutError"
)
_GATEWAY_TIMEOUTS = (504, 524)
# An error inside a stream has no status of its own, nor has one of LangChain's: only a name.
_STATUS_OF_NAME = {
    "invalid_request_error": 400,
    "validationException": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "AuthenticationError": 401,
    "CredentialsError": 401,
    "PermissionDeniedError": 403,
    "ModelNotFoundError": 404,
}
_ADVICE = {
    401: "the key was rejected, so check it",
    402: "the account cannot pay, so check its credit and spend limit",
    403: "the key may not do this, so check its permissions",
    404: "no such model or address, so check the model's name and the base URL",
}


def classify(error: Exception, *, begun: bool, secrets: Iterable[object] = ()) -> ModelError:
    """The failure that `error` stands for. `begun` says that the reply had started to arrive."""
    failure = _classify(error, begun, secrets)
    failure.billed = begun or _is_unanswered(error)
    return failure


def _classify(error: Exception, begun: bool, secrets: Iterable[object]) -> ModelError:
    response = getattr(error, "response", None)
    headers = getattr(response, "headers", None) or {}
    evidence = f"{_kinds(error)} {error} {getattr(error, 'body', '')}"
    status = _status(error, evidence)
    said = one_line(_words(error), secrets)

    is_too_long = status != 429 and _OVERFLOW.search(evidence)
    if is_too_long or status == 413 or (status != 429 and _TOO_LARGE.search(evidence)):
        stated = _WINDOW.search(evidence)
        return (Overflow if is_too_long else TooLarge)(said, int(stated[1]) if stated else None)
    if _STALE_THINKING.search(evidence):
        return StaleThinking(said)
    if _NO_MONEY.search(evidence):
        return Denied(f"{_ADVICE[402]} ({said})")
    if fault := _ACCOUNT_FAULT.search(evidence):
        return Denied(f"the account cannot be used, so check its settings: {fault[0]} ({said})")

    if status == 400 and _API_VERSION.search(evidence):
        fix = f"Model(extra={{'anthropic_version': '{OLD_BEDROCK_VERSION}'}})"
        return Denied(
            f"the API version was refused; on Bedrock, an older model needs {fix} ({said})"
        )
    if (
        _NO_TOKEN.search(_kinds(error))
        and status in (None, 400, 401, 403, 404)
        and not _is_network(error)
    ):
        return Denied(f"no token could be had, so check the profile or workload identity ({said})")

    if status is None:
        retry = begun or getattr(error, "is_retryable", any(map(_is_network, _causes(error))))
    else:
        retry = status in (200, 408, 409, 429) or status >= 500
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retry):
        if status == 429:
            return RateLimited(said, wait=_wait(headers), headers=headers)
        return Transient(said, wait=_wait(headers))
    return Denied(f"{_ADVICE[status]} ({said})") if status in _ADVICE else ModelError(said)


def _status(error: Exception, evidence: str) -> int | None:
    response = getattr(error, "response", None)
    found = [getattr(holder, "status_code", None) for holder in (error, response)]
    found.append(getattr(error, "code", None))
    if isinstance(response, Mapping):  # botocore
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    status = next((code for code in found if isinstance(code, int) and code >= 200), None)
    if status in (None, 200):
        return next((code for name, code in _STATUS_OF_NAME.items() if name in evidence), status)
    return status


def _words(error: Exception) -> str:
    """The server's own message if there is one, and not the SDK's dump of the body."""
    body = getattr(error, "body", None)
    if isinstance(body, dict):
        body = body.get("error", body)
    words = body.get("message") if isinstance(body, dict) else body
    status = getattr(error, "status_code", 200)
    if words and isinstance(words, str):
        return words if status == 200 else f"{status}: {words}"
    *_, root = _causes(error)
    if root is error:
        return f"{type(error).__name__}: {error}"
    return f"{error} ({type(root).__name__}: {root})"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _kinds(error: BaseException) -> str:
    """Class names. Each SDK has classes of its own, over either of two HTTP libraries."""
    return " ".join(kind.__name__ for kind in type(error).__mro__)


def _is_network(error: BaseException) -> bool:
    stale = str(error) == "Event loop is closed"  # a connection kept from an earlier run
    return stale or bool(re.search("Connect|Timeout|TransportError", _kinds(error)))


def _is_unanswered(error: BaseException) -> bool:
    """The request went out in full, so the service may have worked on it."""
    if getattr(error, "status_code", None) in _GATEWAY_TIMEOUTS:
        return True
    kinds = " ".join(map(_kinds, _causes(error)))
    is_unsent = re.search("ConnectError|ConnectTimeout|PoolTimeout", kinds)
    return bool(_UNANSWERED.search(kinds)) and not is_unsent


def _wait(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
