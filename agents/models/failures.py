"""Sort what a provider's SDK raises into the failures that the agent loop knows.

A gateway passes on the words of whichever service is behind it, so these hold for every provider.
"""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from jitney.agents.models.protocol import (
    Denied,
    ModelError,
    Overflow,
    RateLimited,
    StaleThinking,
    TooLarge,
    TooManyTokens,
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
_ABOVE_RATE_LIMIT = re.compile(r"Request too large .*?\(TPM\): Limit (\d+)")
_TRY_AGAIN = re.compile(r"try again in (\d{1,6}(?:\.\d+)?) ?(ms|s)", re.IGNORECASE)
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
_UNANSWERED = re.compile(
    r"Read(Timeout|Error)|RemoteProtocolError|ConnectionClosedError|ServerDisconnected"
    r"|(?<![A-Za-z])TimeoutError"
)
_GATEWAY_TIMEOUTS = (504, 524)
_REQUEST_IDS = ("request-id", "x-request-id", "x-amzn-requestid")
# An error inside a stream has no status of its own: only a type.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "CredentialsError": 401,
}
_ADVICE = {
    401: "the key was rejected, so check it",
    402: "the account cannot pay, so check its credit and spend limit",
    403: "the key may not do this, so check its permissions",
    404: "no such model or address, so check the model's name and the base URL",
}
_NO_FLEX_CAPACITY = re.compile("resource[ _]unavailable", re.IGNORECASE)
_FLEX_ADVICE = (
    "the flex tier has no capacity now, so wait for it with max_wait (--max-wait), or give the "
    "model a fallback at the standard tier"
)
_KEYLESS = (
    "the server wants a key, and the provider's own goes to no other address, so name the "
    "variable that holds it with key_env (--key-env)"
)


def classify(
    error: Exception,
    *,
    begun: bool,
    has_output: bool = False,
    status: int | None = None,
    secrets: Iterable[object] = (),
    is_keyless: bool = False,
) -> ModelError:
    """The failure that `error` stands for.

    `begun` says that the reply had started to arrive, and `has_output` that the model had written
    some of it. `status` is for an error whose provider knows better than the response does.
    """
    said = one_line(_words(error), secrets)
    if id := next(filter(None, map(_headers(error).get, _REQUEST_IDS)), None):
        said += f" [request {one_line(id):.100}]"
    advice = _ADVICE | dict.fromkeys((401, 403), _KEYLESS) if is_keyless else _ADVICE
    failure = _classify(error, said, begun, status, advice)
    is_turned_away = isinstance(failure, RateLimited | TooManyTokens) and not has_output
    failure.billed = (begun and not is_turned_away) or _is_unanswered(error)
    return failure


def _classify(
    error: Exception, said: str, begun: bool, known: int | None, advice: Mapping[int, str]
) -> ModelError:
    from langchain_core.exceptions import ContextOverflowError

    headers = _headers(error)
    evidence = f"{_kinds(error)} {error} {getattr(error, 'body', '')}"
    status = known or _status(error, evidence)

    if limit := _ABOVE_RATE_LIMIT.search(evidence):
        return TooManyTokens(said, int(limit[1]))
    is_too_long = isinstance(error, ContextOverflowError) or _OVERFLOW.search(evidence)
    if status != 429 and (is_too_long or status == 413 or _TOO_LARGE.search(evidence)):
        stated = _WINDOW.search(evidence)
        return (Overflow if is_too_long else TooLarge)(said, int(stated[1]) if stated else None)
    if _STALE_THINKING.search(evidence):
        return StaleThinking(said)
    if _NO_MONEY.search(evidence):
        return Denied(f"{advice[402]} ({said})")

    if status is None:
        retry = begun or getattr(error, "is_retryable", any(map(_is_network, _causes(error))))
    else:
        retry = status in (200, 408, 409, 429) or status >= 500
    if not known:
        retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retry)
    if retry and status == 429:
        if _NO_FLEX_CAPACITY.search(evidence):
            said = f"{_FLEX_ADVICE} ({said})"
        return RateLimited(said, wait=_wait(headers, said), headers=headers)
    if retry:
        return Transient(said, wait=_wait(headers, said))
    if status and status in advice:
        return Denied(f"{advice[status]} ({said})")
    return ModelError(said)


def _headers(error: Exception) -> Mapping[str, str]:
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):  # botocore's
        return dict(response.get("ResponseMetadata", {}).get("HTTPHeaders", {}))
    return getattr(response, "headers", None) or {}


def _status(error: Exception, evidence: str) -> int | None:
    from langchain_core import exceptions

    response = getattr(error, "response", None)
    found = [getattr(holder, "status_code", None) for holder in (error, response)]
    found.append(getattr(error, "code", None))
    if isinstance(response, Mapping):
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    status = next((code for code in found if isinstance(code, int) and code >= 200), None)
    if status not in (None, 200):
        return status
    of_class = {
        exceptions.ModelInvalidRequestError: 400,
        exceptions.ModelAuthenticationError: 401,
        exceptions.ModelPermissionDeniedError: 403,
        exceptions.ModelNotFoundError: 404,
        exceptions.ModelRateLimitError: 429,
    }
    named = [code for kind, code in of_class.items() if isinstance(error, kind)]
    named += [code for name, code in _STATUS_OF_TYPE.items() if name in evidence]
    return named[0] if named else status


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


def _wait(headers: Mapping[str, str], said: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    if stated := _TRY_AGAIN.search(said):  # an error inside a stream has no headers
        return float(stated[1]) / (1000 if stated[2] == "ms" else 1)
    return None
