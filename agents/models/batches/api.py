"""What jitney asks of a provider's batches, which answer many requests later, at half the price."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple, Protocol

from jitney.agents.blocks import Json
from jitney.agents.models.protocol import Denied, ModelError, Reply, Request, Transient
from jitney.agents.models.tariff import Tariff
from jitney.errors import UsageError

TIER = "batch"
CLOCK_SKEW_SECONDS = 3_600
"""How far this machine's clock may be ahead of the provider's, for a lost batch to be found."""
Create = Callable[[], Awaitable[str]]
"""It makes a batch, and gives its id. After an error that is `billed`, the batch may exist."""


class RemoteBatch(NamedTuple):
    """A batch as its provider describes it."""

    id: str
    has_ended: bool
    succeeded: int = 0
    """The requests that were answered, and so billed."""
    refusal: ModelError | None = None
    """Why the provider would not begin it."""
    results: Sequence[str] = ()
    """The ids under which its results are kept."""
    input: str | None = None
    """The id under which its requests are kept, if that is not its own."""


class BatchResult(NamedTuple):
    """What became of one request of a batch. Only a reply was billed."""

    id: str
    outcome: Reply | ModelError


class Candidate(NamedTuple):
    """A batch that may be the one whose id was lost."""

    batch: RemoteBatch
    is_certain: bool
    """Otherwise only its results can tell."""


class BatchApi(Protocol):
    """The interface to one model's batches. Each method makes one attempt, or raises ModelError."""

    async def line(self, id: str, request: Request) -> bytes:
        """A request as it stands in a batch. Nothing is sent."""

    async def prepare(self, tag: str, lines: Sequence[bytes]) -> Create:
        """Do all that comes before the request that makes a batch. Nothing is billed."""

    async def candidates(self, tag: str, size: int, since: float) -> list[Candidate]:
        """The batches that a `Create` at the Unix time `since` may have made."""

    async def look(self, id: str) -> RemoteBatch:
        """How a batch stands. Raises Gone."""

    def results(self, batch: RemoteBatch) -> AsyncGenerator[BatchResult, None]:
        """The results of a batch that has ended, in any order. Raises Gone."""

    async def cancel(self, id: str) -> None:
        """Ask that no more of a batch's requests be begun."""

    async def delete(self, batch: RemoteBatch) -> None:
        """Have the provider forget the requests and results of a batch that has ended."""


class Gone(Denied):
    """The error for a batch, or for results, that the provider does not have."""


class CreationFailed(Transient):
    """The error of a provider that has finished with a request, and may have made its batch."""


class QueueFull(Transient):
    """The error for a batch that is more than the account may have queued, alone or with others."""


class Unanswered(Transient):
    """The error for a request that its batch did not come to, as it expired or was cancelled."""


class ResultError(Exception):
    """An error among a batch's results, in the shape of an SDK's, so that it can be classified."""

    def __init__(self, body: object, status_code: int = 200) -> None:
        super().__init__(body)
        self.body = body
        self.status_code = status_code


def batch_tariff(name: str, asked: Tariff) -> Tariff:
    """The tariff of a model's batches. Raises UsageError if its requests ask for another."""
    if asked.tier not in (None, "standard") or asked.speed not in (None, "standard"):
        raise UsageError(
            f"A batch is a tier of its own, so {name} cannot also be asked for "
            f"{asked.speed or asked.tier:.40} service. Leave out one of the two."
        )
    return asked._replace(tier=TIER)


def no_batches(what: str) -> UsageError:
    return UsageError(
        f"{what} has no batches: only anthropic: and openai: models have, on their makers' own "
        "APIs. Leave out batch=True (--batch), or choose such a model."
    )


def creation_failure(failure: ModelError, status: int | None) -> ModelError:
    """The failure of a `Create`, from what it would be for a live call."""
    if status in (404, 405, 501):
        return Denied(f"its server has no batches, so leave out batch=True, or --batch ({status})")
    if status == 500:  # the others of its kind come from a gateway that has given up waiting
        return CreationFailed(str(failure), billed=True)
    # The server may have failed after it made the batch. Only 529 says that it never began.
    failure.billed |= status is not None and status >= 500 and status != 529
    return failure


def json_lines(file: IO[bytes]) -> Iterator[Json]:
    """The objects in a file of results. A line that is none counts as a missing result."""
    file.seek(0)
    for line in file:
        try:
            value: Any = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(value, dict):
            yield value
