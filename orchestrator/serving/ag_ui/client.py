"""Who has made a request, by the word of the app's `authorize`."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from jitney.agents.redaction import without_secrets
from jitney.errors import StoreError, UsageError
from jitney.log import log
from jitney.memory_store.codec import digest
from jitney.memory_store.run.waits import Approval
from jitney.memory_store.store import check_id
from jitney.orchestrator.options import Options

Authorize: TypeAlias = Callable[[Request], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]


@dataclass(frozen=True)
class Client:
    """The maker of a request: whose threads it reaches, what it sees, and its runs' options."""

    user: str | None
    is_trusted: bool
    options: Options

    @classmethod
    def of(cls, given: object) -> "Client":
        """Whatever is unclear is refused, as a guess could give a thread to the wrong person."""
        if not isinstance(given, Mapping):
            raise UsageError(
                f"authorize returned {type(given).__name__}. It must return a dict, such as "
                "{'user': '7'}, or raise to refuse the request."
            )
        options: Any = dict(given)
        user = options.pop("user", None)
        is_trusted = options.pop("trusted", False)
        if "user" in given and (type(user) not in (str, int) or user == ""):
            raise UsageError(f"authorize must give `user` as text or a number, not {user!r:.60}.")
        if "tenant" in given and given["tenant"] is None:
            raise UsageError("authorize gave `tenant` as None. Give a name, or leave the key out.")
        if not isinstance(is_trusted, bool):
            raise UsageError(f"authorize must give `trusted` as a bool, not {is_trusted!r:.60}.")
        # A misspelt `user` or `tenant` would put everybody's threads together.
        if unknown := options.keys() - Options.__annotations__.keys():
            known = ", ".join(["user", "trusted", *Options.__annotations__])
            raise UsageError(f"authorize gave the key {min(unknown)!r}. There are: {known}.")
        return cls(None if user is None else str(user), is_trusted, options)

    def run_id(self, target: str, thread: str) -> str:
        """The run that holds a thread. No thread's id leads to a run of anyone else."""
        owner = [target, self.options.get("tenant"), self.user]
        id = f"{self.options.get('id') or 'chat'}-{digest([*owner, thread])}"
        check_id(id)
        return id

    def may_answer(self, approval: Approval) -> bool:
        """A graph's question may be an approval by another name, so only an agent's is for all."""
        return self.is_trusted or (approval.is_question and approval.tool is not None)


async def authorized(authorize: Authorize, request: Request) -> Client:
    try:
        # A plain function may block. An async one only makes its coroutine on the thread.
        given = await run_in_threadpool(authorize, request)
        if inspect.isawaitable(given):
            given = await given
    except (HTTPException, StoreError):
        raise
    except Exception as error:
        log.warning("request refused", cause=without_secrets(repr(error)))
        raise HTTPException(403, "The request was not authorized.") from error
    return Client.of(given)
